"""The record: what each product and kernel really did."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Literal, SupportsFloat

import numpy as np

from hpcmix.core.plan import Arithmetic
from hpcmix.core.split import Compute, Math


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a product was computed."""

    method: Arithmetic | Compute
    bound: float
    """The rtol proved for every entry."""
    reason: str
    planes: int
    """The number of moduli or slices; 0 for a product in floating point."""
    levels: int
    """Of Strassen's algorithm."""
    certificate: str | None
    """The tier that proved the bound; None if it holds for any data."""
    native_share: float
    """The fraction of the entries that were computed natively."""
    symmetric: bool
    """Whether one triangle is the mirror of the other."""

    @classmethod
    def floating(
        cls, bound: float, reason: str, symmetric: bool = False, method: Arithmetic = "native"
    ) -> "Outcome":
        """Of a product that BLAS did whole."""
        return Outcome(
            method=method,
            bound=bound,
            reason=reason,
            planes=0,
            levels=0,
            certificate=None,
            native_share=float(method == "native"),
            symmetric=symmetric,
        )


@dataclass(frozen=True, kw_only=True)
class Call(Outcome):
    name: str | None
    """The caller's label for the call site."""
    device: Literal["cpu", "gpu"]
    flops: float
    """2mnk, or 8mnk if complex, however the product was computed."""
    elapsed: SupportsFloat = field(repr=False, compare=False)

    @property
    def seconds(self) -> float:
        """On a GPU this is the time in its stream, and reading it waits for the product."""
        return float(self.elapsed)


@dataclass(frozen=True, kw_only=True)
class KernelCall(Call):
    """`method` is the commonest narrow format. Nothing is proved, so `bound` is infinite."""

    shares: dict[str, float]
    """Of the blocks, by format."""
    math: Math


@dataclass(frozen=True, kw_only=True)
class TunedCall(KernelCall):
    """Of the variant whose result was returned. `seconds` includes checking and redoing."""

    variant: str
    check: Literal["sample", "full"] | None
    error: float
    """The sample's bound on the result's error, or 0 if the result is exact."""
    redone: bool


class PendingCall(Call):
    """A call whose outcome lies on the GPU. Reading a field waits for it."""

    def __init__(self, resolve: Callable[[], Call]) -> None:
        object.__setattr__(self, "_resolve", resolve)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_resolve"](), name)

    def __reduce__(self) -> tuple[Callable[[Call], Call], tuple[Call]]:
        return copy.copy, (self._resolve(),)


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
    if xp.cuda.get_current_stream().is_capturing():
        return lambda: math.nan
    event = xp.cuda.Event()
    event.record()
    return lambda: _BetweenEvents(xp.cuda, event)


_logs: ContextVar[tuple[list[Call], ...]] = ContextVar("hpcmix.logs", default=())


def open_logs() -> tuple[list[Call], ...]:
    return _logs.get()


@contextmanager
def unrecorded() -> Iterator[None]:
    """For work that is not the caller's own."""
    token = _logs.set(())
    try:
        yield
    finally:
        _logs.reset(token)


@contextmanager
def record() -> Iterator[list[Call]]:
    """Collect a `Call` for each product and kernel inside the block. Outer records see them too."""
    log: list[Call] = []
    token = _logs.set((*_logs.get(), log))
    try:
        yield log
    finally:
        _logs.reset(token)
