"""Kernel Float's tuning: formats, policies, thread counts and vector widths, searched together."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hpcmix.control.metrics import Metric
from hpcmix.control.rehearsal import Rehearsal, check_request
from hpcmix.control.timing import best_tiling, compile_all, device_seconds
from hpcmix.core.arrays import on_gpu
from hpcmix.core.checks import check_choice
from hpcmix.core.errors import DeviceError
from hpcmix.core.formats import DTYPES, FORMATS, Storage
from hpcmix.core.split import Compute, Math, Split
from hpcmix.kernels.convert import convert
from hpcmix.kernels.cuda.variant import Tiling
from hpcmix.kernels.kernel import Kernel

_COMPUTES: dict[Storage, tuple[Compute, ...]] = {
    "fp64": ("fp64", "fp32", "fp16"),
    "fp32": ("fp32",),
    "fp16": ("fp32", "fp16"),
    "bf16": ("fp32", "bf16"),
    "e4m3": ("fp16",),
    "e5m2": ("fp16",),
}
_POLICIES: dict[int, tuple[Math, ...]] = {
    8: ("accurate",),
    4: ("accurate", "fast"),
    2: ("fast", "approximate"),
}
_HOPEFUL = 1.25  # a variant so much slower than one as accurate, in its storage, is left untuned


@dataclass(frozen=True)
class Trial:
    kernel: Kernel
    """With its split and its shape of launch."""
    storage: Storage
    """Of every array of floats, but for one that is added into, which is at least FP32."""
    error: float
    seconds: float
    """On a GPU. The CPU says nothing of speed, so there it is NaN."""


def stored_as(rehearsal: Rehearsal, storage: Storage) -> list[Any]:
    program, values = rehearsal.binding.program, rehearsal.values
    totals = {node.data for node in program.accesses if node.op == "atomic_add"}
    copies = {}
    for at in program.used:
        wanted = "fp32" if at in totals and storage != "fp64" else storage
        if FORMATS.get(values[at].dtype, wanted) != wanted:
            copies[at] = convert(values[at], wanted)
    return program.replaced(values, copies)


def shaped(trial: Trial, values: list[Any]) -> Trial:
    """With its best shape of launch. `values` are overwritten."""

    def with_tiling(tiling: Tiling) -> Kernel:
        return Kernel(trial.kernel.definition, trial.kernel.split, tiling)

    def seconds_with(tilings: list[Tiling]) -> Iterator[float]:
        compile_all(calls := [partial(with_tiling(each), *values) for each in tilings])
        return map(device_seconds, calls)

    best, seconds = best_tiling(trial.seconds, seconds_with)
    return replace(trial, kernel=with_tiling(best), seconds=seconds) if any(best) else trial


def _trials(
    kernel: Kernel, rehearsal: Rehearsal, storage: Storage, tolerance: float
) -> Iterator[Trial]:
    values = stored_as(rehearsal, storage)
    gpu, scratch, found = any(map(on_gpu, values)), rehearsal.scratch(values), []
    for compute in _COMPUTES[storage]:
        for policy in _POLICIES[DTYPES[compute].itemsize]:
            variant = kernel.using(Split.whole(compute, policy))
            if (error := rehearsal.error(variant, values)) <= tolerance:
                seconds = device_seconds(partial(variant, *scratch)) if gpu else math.nan
                found.append(Trial(variant, storage, error, seconds))
    for trial in found:
        rivals = [other.seconds for other in found if other.error <= 2 * trial.error]
        yield shaped(trial, scratch) if trial.seconds <= _HOPEFUL * min(rivals) else trial


def sweep(
    kernel: Kernel,
    *args: Any,
    tolerance: float,
    storages: Sequence[Storage] = ("fp64", "fp32", "fp16", "bf16", "e4m3"),
    metric: Metric = "l2",
) -> list[Trial]:
    """The variants that meet `tolerance` on `args`, which are not changed, the fastest first.

    The error is against FP64 on the arrays as they are given.
    """
    check_request(kernel, tolerance, metric)
    for storage in storages:
        check_choice("each of storages", storage, tuple(DTYPES))
    rehearsal, found = Rehearsal(kernel, args, metric), list[Trial]()
    for storage in storages:
        try:
            found += _trials(kernel, rehearsal, storage, tolerance)
        except DeviceError:
            if DTYPES[storage].itemsize > 1:  # Ampere has no FP8
                raise
    return sorted(found, key=lambda trial: trial.seconds)
