"""The rows of `hpcmix bench --growth`: time and memory, when the input is ten times as large."""

import math
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import ModuleType

import numpy as np

import hpcmix
from hpcmix.cli.bench.calls.kernels import decay
from hpcmix.cli.bench.calls.plain import normal
from hpcmix.cli.bench.calls.solvers import hermitian, lattice, simulation
from hpcmix.cli.bench.output import Row
from hpcmix.cli.bench.peak import DevicePeak
from hpcmix.cli.bench.races import chosen, release
from hpcmix.cli.bench.timing import Run, once

_TITLE = "Ten times the input: how many times the work, the time and the extra memory"
_PAIRS = 100


def _kernel(xp: ModuleType, n: int) -> Run:
    x, out = normal(xp, (n, n), (n, n))
    return partial(decay, x.ravel(), 0.3, out.ravel())


# Each makes a call from the side of its input. Its work grows as this power of the side.
_CALLS: dict[str, tuple[Callable[[ModuleType, int], Run], int]] = {
    "matmul": (lambda xp, n: partial(hpcmix.matmul, *normal(xp, (n, n), (n, n))), 3),
    "solve": (lambda xp, n: partial(hpcmix.solve, *normal(xp, (n, n), (n,))), 3),
    "density": (lambda xp, n: partial(hpcmix.density, lattice(xp, n), occupied=n // 2), 3),
    "eigs": (lambda xp, n: partial(hpcmix.eigs, hermitian(xp, n), min(n, _PAIRS)), 2),
    "kernel": (_kernel, 2),
    "nbody": (lambda xp, n: simulation(xp, "nbody", n * n // 2000 + 2), 4),
}


def _cost(xp: ModuleType, call: Run) -> tuple[float, int]:
    """The seconds of a second call, and the most bytes that the first allocated."""
    if xp is np:
        tracemalloc.start()
        call()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    else:
        with xp.cuda.using_allocator(peak := DevicePeak()):
            once(xp, call)
        most = peak.most
    return once(xp, call), most


def growth_rows(xp: ModuleType, sizes: Sequence[int], only: Sequence[str]) -> Iterator[Row]:
    usual = [*sizes, 800 if xp is np else 8000][0]
    sides = usual, round(usual * math.sqrt(10))
    for name, (make, power) in chosen(_CALLS, only).items():
        (short, little), (long, much) = (_cost(xp, make(xp, side)) for side in sides)
        release(xp)
        cells = {"work": 10 ** (power / 2), "time": long / short, "memory": much / max(little, 1)}
        details = {"side": sides[1], "ms": 1e3 * long, "MB": much / 1e6}
        yield Row(_TITLE, {"call": name, **cells}, details)
