"""The record: what each product really did."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal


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
    seconds: float
    reason: str


_logs: ContextVar[tuple[list[Call], ...]] = ContextVar("hpcmix.logs", default=())


def open_logs() -> tuple[list[Call], ...]:
    return _logs.get()


@contextmanager
def record() -> Iterator[list[Call]]:
    """Collect a `Call` for each product inside the block. Outer records see them too.

    To time it, a recorded product waits for its GPU stream before it returns.
    """
    log: list[Call] = []
    token = _logs.set((*_logs.get(), log))
    try:
        yield log
    finally:
        _logs.reset(token)
