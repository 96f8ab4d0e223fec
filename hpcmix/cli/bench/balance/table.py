"""The tables of `hpcmix bench --balance`."""

import statistics
from collections.abc import Iterator
from itertools import islice
from typing import Any

from threadpoolctl import threadpool_limits

from hpcmix.cli.bench.balance.ranks import Rank
from hpcmix.cli.bench.balance.simulation import unequal
from hpcmix.cluster.world import World

_SETTLED, _ROUNDS = 5, 20
_SLOWDOWN = 2
_MEANING = "a step over the best fixed plan's, before and after a rank slows"


def _figures(best: float, alike: float, ours: float) -> str:
    return f"{best * 1e3:>12.1f}{alike / best:>12.3f}{ours / best:>12.3f}"


def _simulated(ranks: int, kind: str) -> str:
    cluster = unequal(ranks, kind)
    rounds, figures, deciding = cluster.rounds(), "", list[float]()
    for _ in range(2):
        run, plans = list(islice(rounds, _ROUNDS)), cluster.fixed_plans()
        best, worst = plans.best()[0], max(one.seconds for one in run[_SETTLED - 1 :])
        figures += _figures(best, plans.best_alike(), worst)
        deciding += [one.deciding for one in run]
        cluster.slowness[int(cluster.slowness.argmin())] *= _SLOWDOWN
    return f"{ranks:>6}  {kind:<8}{figures}{statistics.median(deciding) * 1e3:>12.2f}"


def _real(communicator: Any, kind: str) -> str:
    """The last rank is the slow one, or has the data that matters most. Then the first slows."""
    first, last = communicator.rank == 0, communicator.rank == communicator.size - 1
    weight = 1e3 if last and kind == "data" else 1.0
    times = 1 + (last and kind == "speed")
    rank = Rank(communicator, {"large": weight, "small": 100 * weight}, times)
    slowed = {0: times, 2 * _SETTLED: 3 if first else times}
    plans, figures = rank.controlled(slowed, 4 * _SETTLED), ""
    for start, rank.times in slowed.items():
        contenders = [rank.best_plan(), rank.even_plan(), plans[start + _SETTLED - 1]]
        figures += _figures(*rank.timed(contenders))
    return f"{communicator.size:>6}  {kind:<8}{figures}"


def _heading(*columns: str) -> str:
    return " ranks  unequal " + "".join(f"{column:>12}" for column in columns)


def balance_tables() -> Iterator[str]:
    """Real ranks under a launcher, and otherwise the simulation."""
    if World.launched().size == 1:
        yield f"Simulated from an H100's times, with 3% noise: {_MEANING}"
        yield _heading(*("best ms", "all alike", "rounds 5-20") * 2, "decision ms")
        for ranks in (2, 8, 64, 512, 4096):
            yield from (_simulated(ranks, kind) for kind in ("speed", "data"))
        return
    from mpi4py import MPI

    yield f"Real ranks on CPUs: {_MEANING}"
    yield _heading(*("best ms", "one rtol", "round 5") * 2)
    with threadpool_limits(1, "blas"):
        yield from (_real(MPI.COMM_WORLD, kind) for kind in ("speed", "data"))
