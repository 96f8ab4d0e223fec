"""A run's progress: one live line on a terminal, and plain lines in a log file."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from hpcmix.cluster.ledger import Progress

_LOG_SECONDS = 5.0
UNCOUNTED = "diagonalise"
"""The phase whose flops are LAPACK's, and so are in no record."""


def rate(flops_per_second: float) -> str:
    if flops_per_second >= 1e12:
        return f"{flops_per_second / 1e12:.1f} TFLOPS"
    return f"{flops_per_second / 1e9:.{1 if flops_per_second >= 1e8 else 3}f} GFLOPS"


def arithmetic(method: str, planes: int | str) -> str:
    names = {"native": "FP64", "crt": f"{planes} moduli", "slices": f"{planes} slices"}
    return names.get(method, method.upper())


def describe(state: Progress) -> str:
    parts = [f"step {state.steps}", state.phase]
    if state.attempt > 1:
        parts[-1] += f" (attempt {state.attempt}, tighter)"
    if state.residual is not None:
        parts.append(f"residual {state.residual:.1e}")
    parts.append(arithmetic(state.method, state.planes))
    if state.phase != UNCOUNTED:
        parts.append(rate(state.flops_per_second))
    return "  ".join(parts + [state.verdict] * (state.verdict != "kept"))


class _Log:
    """Writes a line for each new phase, and otherwise one every few seconds."""

    def __init__(self) -> None:
        self._stage: tuple[int, str] | None = None
        self._written = 0.0

    def __call__(self, state: Progress) -> None:
        stage, now = (state.attempt, state.phase), time.monotonic()
        if stage != self._stage or now - self._written >= _LOG_SECONDS:
            self._stage, self._written = stage, now
            print(describe(state), file=sys.stderr, flush=True)


@contextmanager
def progress_display(shown: bool) -> Iterator[Callable[[Progress], None]]:
    if not (shown and sys.stderr.isatty()):
        yield _Log()
        return
    with Console(stderr=True).status("starting") as status:
        yield lambda state: status.update(Text(describe(state)))
