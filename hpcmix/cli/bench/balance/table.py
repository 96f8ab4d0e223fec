"""The tables of `hpcmix bench --balance`."""

import statistics
from collections.abc import Iterator
from itertools import islice
from typing import Any

from threadpoolctl import threadpool_limits

from hpcmix.cli.bench.balance.ranks import Rank
from hpcmix.cli.bench.balance.simulation import unequal
from hpcmix.cli.bench.output import Cells, Row
from hpcmix.cluster.world import World

_SETTLED, _ROUNDS = 5, 20
_SLOWDOWN = 2
_MEANING = "a step over the best fixed plan's, before and after a rank slows"
_STAGES = "", "after: "


def _figures(stage: str, best: float, alike: float, ours: float) -> dict[str, float]:
    figures = {"best ms": best * 1e3, "alike": alike / best, "hpcmix": ours / best}
    return {stage + heading: figure for heading, figure in figures.items()}


def _simulated(ranks: int, kind: str) -> Cells:
    cluster = unequal(ranks, kind)
    rounds, figures, deciding = cluster.rounds(), dict[str, float](), list[float]()
    for stage in _STAGES:
        run, plans = list(islice(rounds, _ROUNDS)), cluster.fixed_plans()
        best, worst = plans.best()[0], max(one.seconds for one in run[_SETTLED - 1 :])
        figures |= _figures(stage, best, plans.best_alike(), worst)
        deciding += [one.deciding for one in run]
        cluster.slowness[int(cluster.slowness.argmin())] *= _SLOWDOWN
    figures["decision ms"] = statistics.median(deciding) * 1e3
    return {"unequal": kind, "ranks": ranks, **figures}


def _real(communicator: Any, kind: str) -> Cells:
    """The last rank is the slow one, or has the data that matters most. Then the first slows."""
    first, last = communicator.rank == 0, communicator.rank == communicator.size - 1
    weight = 1e3 if last and kind == "data" else 1.0
    times = 1 + (last and kind == "speed")
    rank = Rank(communicator, {"large": weight, "small": 100 * weight}, times)
    slowed = {0: times, 2 * _SETTLED: 3 if first else times}
    plans, figures = rank.controlled(slowed, 4 * _SETTLED), dict[str, float]()
    for stage, (start, rank.times) in zip(_STAGES, slowed.items(), strict=True):
        contenders = [rank.best_plan(), rank.even_plan(), plans[start + _SETTLED - 1]]
        figures |= _figures(stage, *rank.timed(contenders))
    return {"unequal": kind, "ranks": communicator.size, **figures}


def balance_rows() -> Iterator[Row]:
    """Real ranks under a launcher, and otherwise the simulation."""
    if World.launched().size == 1:
        title = f"Simulated from an H100's times, with 3% noise: {_MEANING}"
        for ranks in (2, 8, 64, 512, 4096):
            yield from (Row(title, _simulated(ranks, kind)) for kind in ("speed", "data"))
        return
    from mpi4py import MPI

    with threadpool_limits(1, "blas"):
        for kind in "speed", "data":
            yield Row(f"Real ranks on CPUs: {_MEANING}", _real(MPI.COMM_WORLD, kind))
