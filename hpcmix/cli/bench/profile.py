"""The rows of `hpcmix bench --profile`: where the GPU's time goes in one call."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from types import ModuleType

import hpcmix
from hpcmix.cli.bench.calls.plain import normal
from hpcmix.cli.bench.calls.solvers import lattice
from hpcmix.cli.bench.jobs import density, eigs
from hpcmix.cli.bench.output import Row
from hpcmix.cli.bench.races import chosen, release
from hpcmix.cli.bench.timing import Run, once
from hpcmix.core.devices import require_cupy
from hpcmix.core.errors import DeviceError

type Event = tuple[float, float, str]
"""A kernel's start and end in µs, and its name."""

_TITLE = "One call on the GPU, and the ms of its longest kernels"
_LISTED = 8
_PREFIX = re.compile(r"^void |^std::enable_if<.*?>::type |\(anonymous namespace\)::")
_VARIANT = re.compile(r" ?[<(]|_[nt]{2}_")
_NEEDS = "--profile needs PyTorch, built for CUDA"


def summary(work: str, events: list[Event]) -> Row:
    """Kernels that differ only in their types or tiles count as one."""
    times, idle = defaultdict[str, float](float), 0.0
    first = reached = min(events)[0]
    for start, end, name in sorted(events):
        times[_VARIANT.split(_PREFIX.sub("", name))[0]] += (end - start) / 1e3
        idle, reached = idle + max(start - reached, 0), max(reached, end)
    cells = {"ms": (reached - first) / 1e3, "% idle": 100 * idle / (reached - first)}
    longest = dict(sorted(times.items(), key=lambda item: -item[1])[:_LISTED])
    return Row(_TITLE, {"work": work, **cells}, longest)


def _events(xp: ModuleType, call: Run) -> list[Event]:
    try:
        profiler = import_module("torch.profiler")
    except ImportError as error:
        raise DeviceError(f"{_NEEDS}: {error}") from error
    for _ in range(3):  # compiles, and learns which scheme to begin with
        once(xp, call)
    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as taken:
        once(xp, call)
    kernels = [event for event in taken.events() if event.device_type.name == "CUDA"]
    if not kernels:
        raise DeviceError(f"{_NEEDS}, but its profiler saw no kernel")
    return [(each.time_range.start, each.time_range.end, each.name) for each in kernels]


def profile_rows(sizes: Sequence[int], only: Sequence[str]) -> Iterator[Row]:
    xp, n = require_cupy(), [*sizes, 16384][0]
    half = max(n // 2, 1)
    calls: dict[str, Callable[[], Run]] = {
        f"matmul, n = {n}": lambda: partial(hpcmix.matmul, *normal(xp, (n, n), (n, n))),
        f"complex, n = {half}": lambda: partial(
            hpcmix.matmul, *normal(xp, (2, half, 2 * half))[0].view(complex)
        ),
        f"solve, n = {2 * n}": lambda: partial(hpcmix.solve, *normal(xp, (2 * n, 2 * n), (2 * n,))),
        f"density, n = {n}": lambda: partial(
            hpcmix.density, lattice(xp, n), occupied=half, tolerance=density.TOLERANCE
        ),
        f"eigs, n = {2 * n}": lambda: partial(
            hpcmix.eigs, lattice(xp, 2 * n), max(n // 32, 1), tolerance=eigs.TOLERANCE
        ),
    }
    for work, make in chosen(calls, only).items():
        yield summary(work, _events(xp, make()))
        release(xp)
