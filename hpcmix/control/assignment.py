"""A format for each block, from the error that the block was seen to have in each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from hpcmix.control.metrics import Metric
from hpcmix.control.rehearsal import Rehearsal, check_request
from hpcmix.core.arrays import Floats
from hpcmix.core.errors import InputError
from hpcmix.core.formats import DTYPES
from hpcmix.core.split import COMPUTE, Compute, Math, Split
from hpcmix.kernels.kernel import Kernel

_BUDGET = 1 - 1e-9  # leaves room for the rounding of its own sums


@np.errstate(invalid="ignore")
def cheapest(costs: dict[Compute, Floats], blocks: int) -> npt.NDArray[np.str_]:
    """Narrow first the blocks that spend least of the budget for each byte of format they shed."""
    sizes = sorted({DTYPES[name].itemsize for name in costs}, reverse=True)
    names, levels = [np.full(blocks, "fp64")], [np.zeros(blocks)]
    for size in sizes:
        rivals = [name for name in costs if DTYPES[name].itemsize == size]
        table = np.array([costs[name] for name in rivals])
        names.append(np.array(rivals)[table.argmin(axis=0)])
        levels.append(table.min(axis=0))
    steps = np.nan_to_num(np.diff(np.maximum.accumulate(levels), axis=0), nan=np.inf, posinf=np.inf)
    prices = np.maximum.accumulate(steps / -np.diff([8, *sizes])[:, None])
    order = np.argsort(prices, axis=None, kind="stable")
    taken = order[np.cumsum(steps.ravel()[order]) <= _BUDGET]
    return np.choose(np.bincount(taken % max(blocks, 1), minlength=blocks), names)


def assign(
    kernel: Kernel,
    *args: Any,
    tolerance: float,
    formats: Sequence[Compute] = ("fp32", "fp16"),
    math: Math = "accurate",
    metric: Metric = "l2",
) -> Split:
    """A split that meets `tolerance` on `args`, which are not changed, block by block.

    Blocks that overflow a format stay wider.
    """
    check_request(kernel, tolerance, metric)
    if not (formats and set(formats) <= set(COMPUTE[1:])):
        raise InputError(f"formats = {formats!r}, but it must be a list of some of {COMPUTE[1:]}")
    rehearsal = Rehearsal(kernel, args, metric)
    costs = {
        name: rehearsal.block_costs(kernel.using(Split.whole(name, math)), tolerance)
        for name in formats
    }
    return Split.of_blocks(cheapest(costs, rehearsal.binding.blocks), math)
