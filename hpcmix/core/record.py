"""The record: what each product really did."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Literal, SupportsFloat

import numpy as np


@dataclass(frozen=True)
class Call:
    name: str | None
    """The caller's label for the call site."""
    device: Literal["cpu", "gpu"]
    method: Literal["native", "crt"]
    planes: int
    """The number of moduli; 0 for a native product."""
    bound: float
    """The rtol proved for every entry."""
    native_share: float
    """The fraction of the entries that were computed natively."""
    symmetric: bool
    """Whether only one triangle was computed, and mirrored."""
    flops: float
    """2mnk, however the product was computed."""
    reason: str
    elapsed: SupportsFloat = field(repr=False, compare=False)

    @property
    def seconds(self) -> float:
        """On a GPU this is the time in its stream, and reading it waits for the product."""
        return float(self.elapsed)


class _BetweenEvents:
    def __init__(self, cuda: ModuleType, start: Any) -> None:
        self._cuda, self._start, self._stop = cuda, start, cuda.Event()
        self._stop.record()

    def __float__(self) -> float:
        self._stop.synchronize()
        return float(self._cuda.get_elapsed_time(self._start, self._stop)) / 1e3

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        return float, (float(self),)


def stopwatch(xp: ModuleType) -> Callable[[], SupportsFloat]:
    """Start timing work on NumPy or CuPy arrays. Stopping never waits for a GPU."""
    if xp is np:
        start = time.perf_counter()
        return lambda: time.perf_counter() - start
    event = xp.cuda.Event()
    event.record()
    return lambda: _BetweenEvents(xp.cuda, event)


_logs: ContextVar[tuple[list[Call], ...]] = ContextVar("hpcmix.logs", default=())


def open_logs() -> tuple[list[Call], ...]:
    return _logs.get()


@contextmanager
def record() -> Iterator[list[Call]]:
    """Collect a `Call` for each product inside the block. Outer records see them too."""
    log: list[Call] = []
    token = _logs.set((*_logs.get(), log))
    try:
        yield log
    finally:
        _logs.reset(token)
