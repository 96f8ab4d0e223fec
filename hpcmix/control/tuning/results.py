"""Checking stored results: a sample of the indices is computed as the variant does, and in FP64."""

import math
from collections.abc import Sequence
from typing import Any

from hpcmix.control.metrics import GROUPS, Metric, bound_from, rows_needed
from hpcmix.control.tuning.approximation import Approximation
from hpcmix.control.tuning.draws import Draw, strata
from hpcmix.core.arrays import ceil_div
from hpcmix.core.split import BLOCK, Split
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.cuda.variant import Tiling
from hpcmix.kernels.program import Program

_UNIT = 2 * BLOCK  # so that half of a sample's blocks stand for half of the call's
_COUNTS, _MOST = (
    {0: _UNIT, 1 << 16: 2 * _UNIT, 1 << 26: 8 * _UNIT, 1 << 29: 32 * _UNIT},
    1 << 20,
)  # by a call's indices

LEAST_INDICES = 4 * _UNIT

_TILING = Tiling(threads=32, width=1)  # few indices, spread widely


def _count(binding: Binding, metric: Metric, tolerance: float) -> int:
    dtypes = (binding.values[at].dtype for at in binding.program.results)
    needed = max(rows_needed(metric, dtype, tolerance) for dtype in dtypes)
    usual = max(count for least, count in _COUNTS.items() if binding.total >= least)
    wanted = min(max(needed, usual), _MOST)
    return min(math.ceil(wanted / _UNIT), binding.total // LEAST_INDICES) * _UNIT


class ResultCheck:
    """A result does not depend on the shape of launch, so the sample has the variant's own bits."""

    def __init__(
        self,
        binding: Binding,
        program: Program,
        device: int,
        variant: Approximation,
        metric: Metric,
        tolerance: float,
    ) -> None:
        """`program` is the binding's, with its inputs packed."""
        count, wanted = _count(binding, metric, tolerance), tuple(program.results)
        stride, self._metric = ceil_div(binding.total, count), metric
        self._drawn = ceil_div(strata(binding, stride), GROUPS) * GROUPS
        self._exact = Draw(binding.program, wanted, (device, Split(), _TILING), count, stride)
        where = device, variant.split, _TILING
        self._rough = Draw(program, wanted, where, count, stride, fuse=variant.fuse)
        self.stages = [self._exact.stage, self._rough.stage]

    def bound(self, values: Sequence[Any], packings: Sequence[Any], seed: int) -> float:
        """`values` are as they were before the call."""
        pairs = self._exact.rows(values, 2)
        self._exact(values, seed, [pair[1:] for pair in pairs])
        self._rough([*values, *packings], seed, [pair[:1] for pair in pairs])
        return max(bound_from(self._metric, pair, self._drawn) for pair in pairs)
