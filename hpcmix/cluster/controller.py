"""The controller's loop. Every rank runs it, on the same reports, to the same plans.

step under a plan -> reports -> gather -> rebalance -> next plan
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from hpcmix.cluster.job import Answer, Outlook
from hpcmix.cluster.team import Team
from hpcmix.cluster.world import World
from hpcmix.control.budget import Budget, Report, rebalance, tightened
from hpcmix.core.errors import AccuracyError


@dataclass
class Ledger:
    """All that the controller knows. Checkpoints hold it."""

    budget: Budget
    rounds: list[dict[str, Any]] = field(default_factory=list)
    steps: int = 0
    seconds: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[activity] = self.seconds.get(activity, 0.0) + time.perf_counter() - start


@dataclass(frozen=True)
class Progress:
    """The state of a run after a round."""

    attempt: int
    phase: str
    steps: int
    residual: float | None
    planes: int
    """The most moduli or slices that the round's products took; 0 for floating point."""
    method: str
    """Of that product, or else of any that was not native."""
    flops_per_second: float


def _step_to_the_end(
    world: World,
    team: Team,
    ledger: Ledger,
    outlook: Outlook,
    after_round: Callable[[Progress], None],
) -> None:
    reports: tuple[Report, ...] = ()
    seconds = 0.0
    while outlook.steps_left:
        with ledger.timing("solve"):
            plan = rebalance(ledger.budget, outlook.steps_left, reports, seconds)
            start, phase = time.perf_counter(), outlook.phase
            reports, (outlook, *_) = zip(*team.call("advance", plan), strict=True)
            # Clocks differ among ranks, and their plans must not.
            seconds = max(world.all_gather(time.perf_counter() - start))
            ledger.budget = ledger.budget.after(reports)
            ledger.steps += reports[0].steps
            ledger.rounds.append(
                {
                    "attempt": ledger.budget.attempt,
                    "phase": phase,
                    "plan": vars(plan),
                    "reports": [vars(report) for report in reports],
                }
            )
        most = max(reports, key=lambda report: (report.planes, report.emulated_flops))
        after_round(
            Progress(
                attempt=ledger.budget.attempt,
                phase=phase,
                steps=ledger.steps,
                residual=outlook.residual,
                planes=most.planes,
                method=most.method,
                flops_per_second=sum(report.flops for report in reports) / seconds,
            )
        )


def solve(
    world: World,
    team: Team,
    tolerance: float,
    ledger: Ledger,
    resumed: Outlook | None = None,
    after_round: Callable[[Progress], None] = lambda _: None,
) -> Answer:
    """Step the team's solver until its answer passes its check, starting again if it does not."""
    while True:
        with ledger.timing("solve"):
            outlook = resumed or team.call("begin")[0]
        _step_to_the_end(world, team, ledger, outlook, after_round)
        with ledger.timing("check"):
            answers: list[Answer] = team.call("finish")
        answer = max(answers, key=lambda one: (math.isnan(one.error), one.error))
        if answer.error <= tolerance:
            return answer
        if (budget := tightened(ledger.budget, tolerance, answer.error)) is None:
            raise AccuracyError(answer.obstacle)
        ledger.budget, resumed = budget, None
