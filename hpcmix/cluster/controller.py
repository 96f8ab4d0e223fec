"""The controller's loop. Every rank runs it, on the same reports, to the same plans.

step under a plan -> reports -> gather -> rebalance -> next plan
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing

from hpcmix.cluster.job import Answer
from hpcmix.cluster.jobfile import Order
from hpcmix.cluster.ledger import Ledger, Progress
from hpcmix.cluster.team import Solo, Team
from hpcmix.cluster.world import World
from hpcmix.control.balance.outlook import Outlook
from hpcmix.core.errors import AccuracyError


def _step_to_the_end(
    world: World,
    team: Team,
    ledger: Ledger,
    outlooks: Sequence[Outlook],
    after_round: Callable[[Progress], None],
) -> None:
    while (before := outlooks[0]).steps_left:
        with ledger.timing("solve"):
            start, plan = time.perf_counter(), ledger.plan(outlooks)
            reports, outlooks = zip(*team.call("advance", plan), strict=True)
            # Clocks differ among ranks, and their plans must not.
            seconds = max(world.all_gather(time.perf_counter() - start))
            progress = ledger.enter(plan, reports, (before, outlooks[0]), seconds)
            if progress.verdict == "rolled back":
                outlooks = team.call("roll_back")
        after_round(progress)


def solve(
    world: World,
    team: Team,
    tolerance: float,
    ledger: Ledger,
    resumed: Sequence[Outlook] | None = None,
    after_round: Callable[[Progress], None] = lambda _: None,
) -> Answer:
    """Step the team's solver until its answer passes its check, or no precision would help."""
    with ledger.timing("setup"):
        outlooks = resumed or team.call("begin")
    while True:
        _step_to_the_end(world, team, ledger, outlooks, after_round)
        with ledger.timing("check"):
            answers: list[Answer] = team.call("finish")
        answer = max(answers, key=lambda one: (math.isnan(one.error), one.error))
        if answer.error <= tolerance or not ledger.try_again(tolerance, answer.error):
            return answer
        with ledger.timing("setup"):
            outlooks = team.call("again")


def solve_alone(order: Order, gpu: bool) -> tuple[Answer, Ledger]:
    """In this thread and with no files. The answer has its values, and has passed its check."""
    team, settings = Solo(), order.settings
    ledger = Ledger.opened(settings.tolerance, settings.method)
    with closing(team):
        with ledger.timing("load"):
            team.call("connect", team.size, gpu, None)
            team.call("load", order, False)
        answer = solve(World(), team, settings.tolerance, ledger)
        if not answer.error <= settings.tolerance:
            raise AccuracyError(answer.obstacle)
        return team.call("answer")[0], ledger
