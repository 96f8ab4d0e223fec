"""Running a program on a random sample of its indices."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hpcmix.control.tuning.approximation import Approximation
from hpcmix.core.arrays import Array, ceil_div
from hpcmix.core.devices import require_cupy
from hpcmix.core.split import BLOCK, Split
from hpcmix.kernels.arguments import HOST
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.blocks import blocks_by_format
from hpcmix.kernels.cuda.variant import Tiling
from hpcmix.kernels.ir import WARP
from hpcmix.kernels.moving import zeros
from hpcmix.kernels.program import Program
from hpcmix.kernels.ready import Stage
from hpcmix.kernels.rewrites.fusion import fused
from hpcmix.kernels.rewrites.sampling import row_shape, rowed, sampled
from hpcmix.kernels.rewrites.spreading import can_spread, spread

_CALLS, _SEEDS_A_CALL = 1021, 8
_SPREAD = Tiling(threads=512, width=1)


@cache
def _seed_table(device: int) -> list[Array]:
    seeds = np.random.default_rng(0).integers(2**63, size=(_CALLS, _SEEDS_A_CALL))
    return list(seeds if device == HOST else require_cupy().asarray(seeds, blocking=True))


def seeds_for(device: int, call: int) -> Array:
    """They lie in memory, since a new scalar would have to be bound afresh."""
    return _seed_table(device)[call % _CALLS]


def strata(binding: Binding, stride: int, run: int = 1) -> int:
    *outer, last = binding.extents
    return ceil_div(math.prod(outer) * ceil_div(last, run), stride)


class Cut(NamedTuple):
    """Indices in strata of `stride` runs. A sample has as many runs as there are strata."""

    strata: int
    stride: int
    run: int = 1
    stratified: bool = True


def _ranges(binding: Binding, variant: Approximation) -> dict[Split, tuple[int, ...]]:
    """The flat indices that each format takes in the variant's own launch, if there are several."""
    total = math.prod(
        fused(binding.program, variant.fuse).extents(binding.values[binding.program.over].shape)
    )
    ranges: dict[Split, tuple[int, ...]] = {}
    for each in (found := blocks_by_format(variant.split, ceil_div(total, BLOCK))):
        ends = int(each.listed[0]) * BLOCK, int(each.listed[-1] + 1) * BLOCK
        ranges[Split.whole(each.format, variant.split.math)] = ends if len(found) > 1 else ()
    return ranges


class Draw:
    """Samples of the `wanted` outputs of `program`, which is the binding's, perhaps packed."""

    def __init__(
        self,
        binding: Binding,
        program: Program,
        wanted: tuple[int, ...],
        device: int,
        variant: Approximation,
        cut: Cut,
        long_sums: bool = False,
    ) -> None:
        ranges, tiling, shape = _ranges(binding, variant), variant.tiling, (cut.strata, cut.run)
        self._program, self._rowed = program, rowed(program, wanted)
        self._indices = math.prod(shape)
        self._shape, self._lanes = (cut.stride, np.broadcast_to(False, shape)), []
        drawing = sampled(program, wanted, variant.fuse, cut.stratified, len(ranges) > 1)
        if long_sums and can_spread(drawing):
            drawing, tiling = spread(drawing), _SPREAD
            self._lanes = [np.broadcast_to(False, (*shape, WARP))]
        self.stages = [Stage.of(drawing, device, split, tiling) for split in ranges]
        self._ranges = list(ranges.values())

    def rows(self, values: Sequence[Any], samples: int) -> list[Array]:
        """Room for the results of so many."""
        shapes = {at: row_shape(self._program, at, values[at].shape) for at in self._rowed}
        return [zeros(values[at], (samples, self._indices, *shapes[at])) for at in shapes]

    def __call__(self, values: Sequence[Any], seeds: Array, rows: Sequence[Array]) -> None:
        """One sample for each seed."""
        for stage, ends in zip(self.stages, self._ranges, strict=True):
            stage([*values, seeds, *self._shape, *rows, *ends, *self._lanes])
