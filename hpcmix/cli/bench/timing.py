"""Timing contenders side by side."""

import statistics
import time
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple, TypeAlias

import numpy as np

Run: TypeAlias = Callable[[], object]

_TURNS = 3


class Race(NamedTuple):
    ours: Run
    peers: dict[str, Run]
    note: str
    flops: float | None = None
    emulation: Run | None = None
    """cuBLAS's own. It is slow, so it takes one turn."""


class Entry(NamedTuple):
    """A line of the table. Its data is made only if it is to run."""

    work: str
    set_up: Callable[[], Race]


def sustained(xp: ModuleType, call: Run, seconds: float) -> float:
    """The mean time of a call in a turn, once half as long again has let the clocks settle."""
    mean = 0.0
    for window in (seconds / _TURNS / 2, seconds / _TURNS):
        start, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() - start < window:
            call()
            if xp is not np:
                xp.cuda.get_current_stream().synchronize()
            calls += 1
        mean = (time.perf_counter() - start) / calls
    return mean


def in_turn(xp: ModuleType, calls: list[Run], seconds: float) -> list[float]:
    """The median of each call's turns."""
    turns = [[sustained(xp, call, seconds) for call in calls] for _ in range(_TURNS)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]
