"""Running a program on a random sample of its indices."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from hpcmix.core.arrays import Array, ceil_div
from hpcmix.core.devices import require_cupy
from hpcmix.core.split import Split
from hpcmix.kernels.arguments import HOST
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.cuda.variant import Tiling
from hpcmix.kernels.ir import WARP
from hpcmix.kernels.moving import zeros
from hpcmix.kernels.program import Program
from hpcmix.kernels.ready import Stage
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


class Draw:
    """Samples of `count` runs, one from every `stride`, for the `wanted` outputs of `program`."""

    def __init__(
        self,
        program: Program,
        wanted: tuple[int, ...],
        where: tuple[int, Split, Tiling],
        count: int,
        stride: int,
        run: int = 1,
        *,
        fuse: tuple[int, ...] = (),
        long_sums: bool = False,
    ) -> None:
        self._program, self._rowed, self._indices = program, rowed(program, wanted), count * run
        self._shape, self._lanes = (stride, np.broadcast_to(False, (count, run))), []
        drawing = sampled(program, wanted, fuse)
        if long_sums and can_spread(drawing):
            drawing, where = spread(drawing), (where[0], Split(), _SPREAD)
            self._lanes = [np.broadcast_to(False, (count, run, WARP))]
        self.stage = Stage.of(drawing, *where)

    def rows(self, values: Sequence[Any], samples: int) -> list[Array]:
        """Room for the results of so many."""
        shapes = {at: row_shape(self._program, at, values[at].shape) for at in self._rowed}
        return [zeros(values[at], (samples, self._indices, *shapes[at])) for at in shapes]

    def __call__(self, values: Sequence[Any], seeds: Array, rows: Sequence[Array]) -> None:
        """One sample for each seed."""
        self.stage([*values, seeds, *self._shape, *rows, *self._lanes])
