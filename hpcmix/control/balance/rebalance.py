"""The controller's decision: from one round's reports to the next round's plan."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hpcmix.control.balance.budget import Budget, Verdict
from hpcmix.control.balance.choices import Blocks, Choice, Planes
from hpcmix.control.balance.experience import Experience, learn
from hpcmix.control.balance.outlook import Corrected, Kept, Narrowed, Outlook
from hpcmix.control.balance.rounds import Report, RoundPlan
from hpcmix.control.balance.sharing import Offers, share_out
from hpcmix.core.arrays import Floats

_WORTH = 0.03  # the least gain for which a plan changes
_OVERHEAD_SHARE = 0.03
_SHORTEST_ROUND, _LONGEST_ROUND = 0.2, 5.0  # seconds; a GPU runs dry at the end of each
_SHARE_OF_RUN = 0.02  # longer runs take longer rounds, which keeps their logs short
_GROWTH = 16
_MOST_STEPS = 4096


@dataclass(frozen=True)
class Standing:
    """All that a decision depends on, but for the outlooks."""

    budget: Budget
    known: Experience | None = None
    steps: int = 1
    """The length of round that suits the shards' pace."""
    elapsed: float = 0.0

    def after(
        self,
        plan: RoundPlan,
        reports: Sequence[Report],
        before: Outlook,
        after: Outlook,
        seconds: float,
    ) -> tuple["Standing", Verdict]:
        """Take in a round that lasted so many seconds."""
        budget, verdict = self.budget.after(plan, reports, before, after)
        undone, sites = verdict == "rolled back", before.sites_among(len(reports))
        kernels = {name: isinstance(site, Narrowed) for name, site in sites.items()}
        known = learn(self.known, before.phase, kernels, reports, undone)
        # Enough steps to hide the round trip to the shards. The slowest of them sets the pace.
        slowest, steps = max([report.seconds for report in reports]), reports[0].steps
        overhead, elapsed = max(seconds - slowest, 0.0), self.elapsed + seconds
        length = max(overhead / _OVERHEAD_SHARE, _SHORTEST_ROUND, _SHARE_OF_RUN * elapsed)
        wanted = math.ceil(min(length, _LONGEST_ROUND) * steps / slowest)
        steps = 1 if undone else min(wanted, _GROWTH * steps, _MOST_STEPS)
        return replace(self, budget=budget, known=known, steps=steps, elapsed=elapsed), verdict


def _shared(choices: Sequence[Choice], fixed: Floats, steady: bool) -> list[Floats]:
    """What to take of each choice's offers. If `steady`, a change must be worth making."""

    def pace(takings: Sequence[Floats]) -> Floats:
        return sum((c.seconds(taken) for c, taken in zip(choices, takings, strict=True)), fixed)

    def spent(takings: Sequence[Floats]) -> float:
        pairs = zip(choices, takings, strict=True)
        return float(sum(np.square(choice.error(taken)).sum() for choice, taken in pairs))

    nothing, last = [np.zeros_like(c.last) for c in choices], [c.last for c in choices]
    offers = Offers(*map(np.concatenate, zip(*(c.offers for c in choices), strict=True)))
    taken = share_out(pace(nothing), offers, max(1 - spent(nothing), 0.0))
    best = np.split(taken, np.cumsum([len(each) for each in last])[:-1])
    if steady and spent(last) <= 1 and pace(last).max() <= (1 + _WORTH) * pace(best).max():
        return last
    return best


def _steps(standing: Standing, outlook: Outlook) -> int:
    # What a round leaves unspent is of use only if others follow.
    steps = min(standing.steps, max(outlook.steps_left // 4, 1 if outlook.errors == "sum" else 8))
    return min(steps, outlook.patience) if outlook.has(Corrected) else steps


def rebalance(standing: Standing, outlooks: Sequence[Outlook]) -> RoundPlan:
    """The next round's plan, given every shard's outlook. It depends on nothing else."""
    outlook, shards, budget = outlooks[0], len(outlooks), standing.budget
    sites, steps = outlook.sites_among(shards), _steps(standing, outlook)
    allowance, known = budget.allowance(outlook), standing.known
    if known and not known.concerns(outlook.phase, tuple(sites), shards):
        known = None
    caution = budget.caution * (budget.total > 0)
    settings = {name: [caution * isinstance(sites[name], Corrected)] * shards for name in sites}
    budgeted = sum(not isinstance(site, Corrected) for site in sites.values())
    if not (allowance and budgeted):
        return RoundPlan(steps, allowance, settings)

    choices: dict[str, Planes | Blocks] = {}
    fixed = np.zeros(shards)
    for row, (name, site) in enumerate(sites.items()):
        if isinstance(site, Kept):
            choices[name] = Planes(known, row, shards, (shards * budgeted) ** -0.5, allowance)
        elif isinstance(site, Narrowed):
            each = [(one.sites or {})[name] for one in outlooks]
            choices[name] = Blocks(known, row, each, allowance)
        elif known:
            fixed += known.product_seconds(row)
    takings = _shared(list(choices.values()), fixed, steady=bool(known and not known.strikes))

    left, errors = 1.0, {}
    for (name, choice), taken in zip(choices.items(), takings, strict=True):
        if isinstance(choice, Planes):
            errors[name] = choice.error(taken)
            continue
        settings[name] = taken[0].tolist()
        left -= float(np.square(choice.error(taken)).sum())
        if (taken > choice.last).any() and not (known and known.waited):
            steps = 1  # a trial, which may well be rolled back
    # Products get all that is left, since their data may ask more of the same planes next time.
    if errors:
        scale = allowance * math.sqrt(max(left, 0) / np.square(list(errors.values())).sum())
        settings |= {name: (error * scale).tolist() for name, error in errors.items()}
    return RoundPlan(steps, allowance, settings)
