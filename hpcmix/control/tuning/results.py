"""Checking stored results: a sample of the indices is computed as the variant does, and in FP64."""

from dataclasses import replace
from typing import Any

from hpcmix.control.metrics import Metric
from hpcmix.control.tuning.approximation import Approximation
from hpcmix.control.tuning.draws import Cut, Draw, strata
from hpcmix.control.tuning.estimate import GROUPS, Estimate, is_abrupt, rows_needed
from hpcmix.core.arrays import Array, ceil_div
from hpcmix.kernels.arguments import HOST
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.cuda.launch import Launch
from hpcmix.kernels.cuda.streams import side_by_side
from hpcmix.kernels.cuda.variant import Tiling
from hpcmix.kernels.program import Program

_COUNTS = {0: 2**11, 2**16: 2**12, 2**26: 2**14, 2**29: 2**16}  # by a call's indices
_MOST, _LEAST_STRIDE = 2**18, 4
_LONG = 1024  # operations for each index

LEAST_INDICES = _LEAST_STRIDE * _COUNTS[0]

_TILING = Tiling(threads=32, width=1)  # few indices, spread widely


def _stride(binding: Binding, metric: Metric, tolerance: float, fused: bool) -> int:
    count = float(max(count for least, count in _COUNTS.items() if binding.total >= least))
    if any(is_abrupt(metric, binding.values[at].dtype, fused) for at in binding.program.results):
        count = max(count, min(rows_needed(metric, tolerance), _MOST))
    return max(int(binding.total / count), _LEAST_STRIDE)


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
        stride, self._metric = _stride(binding, metric, tolerance, variant.fused), metric
        self._drawn, self._fused = binding.total // stride, variant.fused
        cut = Cut(ceil_div(strata(binding, stride), GROUPS) * GROUPS, stride)
        self._estimates: list[Estimate] = []
        self._apart = device if program.loops and device != HOST else None
        self._own = len(binding.values)
        long_sums = binding.flops >= _LONG * binding.total and program.loops
        wanted, roughly = tuple(program.results), replace(variant, tiling=_TILING)
        exactly = Approximation(tiling=_TILING)
        self._exact = Draw(binding, binding.program, wanted, device, exactly, cut, long_sums)
        self._rough = Draw(binding, program, wanted, device, roughly, cut)
        self.stages = self._exact.stages + self._rough.stages

    def queue(self, values: list[Any], seeds: Array) -> list[tuple[Array, ...]]:
        """`values` are as they were before the call, and are followed by the packed arrays."""
        pairs, seed = self._exact.rows(values, 2), seeds[:1]
        launches: list[Launch] = [
            lambda given: self._rough(given, seed, [pair[:1] for pair in pairs]),
            lambda given: self._exact(given[: self._own], seed, [pair[1:] for pair in pairs]),
        ]
        for launch in launches if self._apart is None else [side_by_side(launches, self._apart)]:
            launch(values)
        self._estimates = self._estimates or [
            Estimate(self._metric, p, self._drawn, self._fused) for p in pairs
        ]
        return list(map(Estimate.queue, self._estimates, pairs))

    def bound(self, queued: list[tuple[Array, ...]]) -> float:
        return max(map(Estimate.bound, self._estimates, queued))
