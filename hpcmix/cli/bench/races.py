"""The table that `hpcmix bench` prints."""

import platform
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from types import ModuleType
from typing import Literal

import numpy as np

import hpcmix
from hpcmix.cli.bench.jobs.table import density_entry, job_entries
from hpcmix.cli.bench.libraries import library_entries
from hpcmix.cli.bench.products import product_entries
from hpcmix.cli.bench.timing import Entry, in_turn, sustained, whole_runs
from hpcmix.core.devices import require_cupy, visible_gpus
from hpcmix.core.errors import InputError

_ROW = "{:<30}{:>9}{:>10}{:>9}  {:<12}{:>7}{:>11}  {}"
_HEADINGS = "work", "ms", "TFLOPS", "peer ms", "peer", "speedup", "cuBLAS ADP", ""


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:{'.4g' if seconds < 1 else '.0f'}}"


def _line(xp: ModuleType, entry: Entry, seconds: float, whole: bool) -> str:
    """hpcmix, and cuBLAS's emulation, against the fastest peer."""
    race = entry.set_up()
    calls = [race.ours, *race.peers.values()]
    ours, *others = whole_runs(xp, calls) if whole else in_turn(xp, calls, seconds)
    note = race.note if isinstance(race.note, str) else race.note()
    (best, name), *slower = sorted(zip(others, race.peers, strict=True))
    if xp is not np:
        xp.get_default_memory_pool().free_all_blocks()
    return _ROW.format(
        entry.work,
        _ms(ours),
        f"{race.flops / ours / 1e12:.3g}" if race.flops else "",
        _ms(best),
        name,
        f"{best / ours:.2f}x",
        f"{best / sustained(xp, race.emulation, seconds):.2f}x" if race.emulation else "",
        note + "".join(f"; {name} {_ms(time)} ms, {time / ours:.2f}x" for time, name in slower),
    )


def _machine(xp: ModuleType) -> str:
    if xp is np:
        return f"CPU ({platform.machine()}), NumPy {np.__version__}: only the GPU path is tuned"
    name = xp.cuda.runtime.getDeviceProperties(xp.cuda.runtime.getDevice())["name"].decode()
    return f"{name}, CuPy {xp.__version__}, Triton {version('triton')}"


def benchmark(
    sizes: Sequence[int] | None,
    only: Sequence[str],
    hamiltonian: str | None,
    occupied: int | None,
    seconds: float,
    kind: Literal["products", "jobs", "libraries"],
) -> Iterator[str]:
    """The table's lines, each as soon as it is measured."""
    xp = require_cupy() if visible_gpus() else np
    if kind == "libraries":
        entries = list(library_entries(xp, sizes))
    elif kind == "jobs":
        entries = job_entries(xp, hamiltonian, occupied)
    else:
        density = density_entry(xp, 512 if xp is np else 6144, hamiltonian, occupied)
        entries = [*product_entries(xp, sizes), density]
    for text in only:
        if not any(text in entry.work for entry in entries):
            known = "; ".join(entry.work for entry in entries)
            raise InputError(f"--only {text!r} is in none of the rows: {known}")
    yield f"hpcmix {hpcmix.__version__} on {_machine(xp)}"
    yield _ROW.format(*_HEADINGS).rstrip()
    for entry in entries:
        if not only or any(text in entry.work for text in only):
            try:
                yield _line(xp, entry, seconds, kind == "jobs" or entry.whole)
            except MemoryError:
                yield f"{entry.work:<30}too large for this device's memory"
