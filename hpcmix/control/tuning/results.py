"""Checking stored results: a sample of the indices is computed as the variant does, and in FP64."""

import math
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
_LONG = 1024  # operations for each index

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
        self._own = len(binding.values)
        long_sums = binding.flops >= _LONG * binding.total and program.loops
        exactly, roughly = (device, Split(), _TILING), (device, variant.split, _TILING)
        self._exact = Draw(binding.program, wanted, exactly, count, stride, long_sums=long_sums)
        self._rough = Draw(program, wanted, roughly, count, stride, fuse=variant.fuse)
        self.stages = [self._exact.stage, self._rough.stage]

    def queue(self, values: list[Any], seeds: Array) -> list[tuple[Array, ...]]:
        """`values` are as they were before the call, and are followed by the packed arrays."""
        pairs, seed = self._exact.rows(values, 2), seeds[:1]
        launches: list[Launch] = [
            lambda given: self._rough(given, seed, [pair[:1] for pair in pairs]),
            lambda given: self._exact(given[: self._own], seed, [pair[1:] for pair in pairs]),
        ]
        for launch in launches if self._apart is None else [side_by_side(launches, self._apart)]:
            launch(values)
        self._estimates = self._estimates or [Estimate(self._metric, p, self._drawn) for p in pairs]
        return list(map(Estimate.queue, self._estimates, pairs))

    def bound(self, queued: list[tuple[Array, ...]]) -> float:
        return max(map(Estimate.bound, self._estimates, queued))
