"""Timing contenders side by side."""

import statistics
import time
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import numpy as np

from hpcmix.cli.bench.output import Cells

type Run = Callable[[], object]

_TURNS = 3
_LONG = 8.0  # seconds


class Race(NamedTuple):
    ours: Run
    peers: dict[str, Run]
    details: Cells | Callable[[], Cells]
    """Or what gives them, once the contenders have run."""
    flops: float | None = None
    emulation: Run | None = None
    """cuBLAS's own. It is slow, so it takes one turn."""


class Entry(NamedTuple):
    """A line of the table. Its data is made only if it is to run."""

    work: str
    set_up: Callable[[], Race]
    whole: bool = False
    """Whether a call is long enough to be timed by itself."""


def once(xp: ModuleType, call: Run) -> float:
    start = time.perf_counter()
    call()
    if xp is not np:
        xp.cuda.get_current_stream().synchronize()
    return time.perf_counter() - start


def sustained(xp: ModuleType, call: Run, seconds: float) -> float:
    """The mean time of a call in a turn, once half as long again has let the clocks settle."""
    mean = 0.0
    for window in (seconds / _TURNS / 2, seconds / _TURNS):
        start, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() - start < window:
            once(xp, call)
            calls += 1
        mean = (time.perf_counter() - start) / calls
    return mean


def in_turn(xp: ModuleType, calls: list[Run], seconds: float) -> list[float]:
    """The median of each call's turns."""
    turns = [[sustained(xp, call, seconds) for call in calls] for _ in range(_TURNS)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def _wants_another(taken: list[float]) -> bool:
    """A long call is timed once, and one that takes twice as long is not even warmed."""
    return not taken or taken[-1] < (2 * _LONG if len(taken) == 1 else _LONG)


def whole_runs(xp: ModuleType, calls: list[Run]) -> list[float]:
    """For calls of a second or so: the median of each one's turns, after a first that compiles."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(1 + _TURNS):
        for call, taken in zip(calls, times, strict=True):
            if _wants_another(taken):
                taken.append(once(xp, call))
    return [statistics.median(taken[1:] or taken) for taken in times]
