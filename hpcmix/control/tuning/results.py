"""Checking stored results: a sample of the indices is computed as the variant does, and in FP64."""

import math
from collections.abc import Sequence
from typing import Any

from hpcmix.control.metrics import Metric
from hpcmix.control.tuning.approximation import Approximation
from hpcmix.control.tuning.draws import Draw, strata
from hpcmix.control.tuning.estimate import Estimate, rows_needed
from hpcmix.core.arrays import Array, ceil_div
from hpcmix.core.split import BLOCK, Split
from hpcmix.kernels.arguments import HOST
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.cuda.launch import Launch, side_by_side
from hpcmix.kernels.cuda.variant import Tiling
from hpcmix.kernels.program import Program

_UNIT = 2 * BLOCK  # so that half of a sample's blocks stand for half of the call's
_COUNTS = {0: _UNIT, 2**16: 2 * _UNIT, 2**26: 8 * _UNIT, 2**29: 32 * _UNIT}  # by a call's indices
_MOST = 2**20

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
        self._drawn = strata(binding, stride)
        self._estimates: list[Estimate] = []
        self._apart = device if program.loops and device != HOST else None
        self._exact = Draw(binding.program, wanted, (device, Split(), _TILING), count, stride)
        where = device, variant.split, _TILING
        self._rough = Draw(program, wanted, where, count, stride, fuse=variant.fuse)
        self.stages = [self._exact.stage, self._rough.stage]

    def draw(self, values: Sequence[Any], packings: Sequence[Any], seed: int) -> list[Array]:
        """Queue the sample of each result. `values` are as they were before the call."""
        pairs = self._exact.rows(values, 2)
        launches: list[Launch] = [
            lambda given: self._rough([*given, *packings], seed, [pair[:1] for pair in pairs]),
            lambda given: self._exact(given, seed, [pair[1:] for pair in pairs]),
        ]
        for launch in launches if self._apart is None else [side_by_side(launches, self._apart)]:
            launch(values)
        return pairs

    def bound(self, pairs: list[Array]) -> float:
        self._estimates = self._estimates or [Estimate(self._metric, p, self._drawn) for p in pairs]
        return max(estimate(pair) for estimate, pair in zip(self._estimates, pairs, strict=True))
