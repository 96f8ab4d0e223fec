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
from hpcmix.kernels.moving import zeros
from hpcmix.kernels.program import Program
from hpcmix.kernels.ready import Stage
from hpcmix.kernels.rewrites.sampling import row_shape, rowed, sampled

SEEDS_A_CALL = 8

_SEEDS = 1021


@cache
def _seeds(device: int, samples: int) -> list[Array]:
    """Runs of one table. They lie in memory, since a new scalar would have to be bound afresh."""
    seeds = np.random.default_rng(0).integers(2**63, size=_SEEDS + SEEDS_A_CALL)
    seeds[_SEEDS:] = seeds[:SEEDS_A_CALL]
    table = seeds if device == HOST else require_cupy().asarray(seeds, blocking=True)
    return [table[at : at + samples] for at in range(_SEEDS)]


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
        samples: int = 1,
        fuse: tuple[int, ...] = (),
    ) -> None:
        self.stage, self.samples = Stage.of(sampled(program, wanted, fuse), *where), samples
        self._program, self._rowed, self._seeds = (
            program,
            rowed(program, wanted),
            _seeds(where[0], samples),
        )
        self._shape, self._indices = (stride, np.broadcast_to(False, (count, run))), count * run

    def rows(self, values: Sequence[Any], samples: int) -> list[Array]:
        """Room for the results of so many."""
        shapes = {at: row_shape(self._program, at, values[at].shape) for at in self._rowed}
        return [zeros(values[at], (samples, self._indices, *shapes[at])) for at in shapes]

    def __call__(self, values: Sequence[Any], seed: int, rows: Sequence[Array]) -> None:
        self.stage([*values, self._seeds[seed % _SEEDS], *self._shape, *rows])
