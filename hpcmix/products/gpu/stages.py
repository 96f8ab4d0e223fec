"""The stages of an emulated product as kernel launches, for any array module and launcher."""

from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from hpcmix.core.arrays import Array, by_columns, ceil_div, runs
from hpcmix.products import scan
from hpcmix.products.choice import BLOCK
from hpcmix.products.gpu import combine, convert, hopper, layout, portable
from hpcmix.products.gpu.launch import Launcher
from hpcmix.products.moduli import MODULI, basis

HOPPER = 90

# Tile shapes, tuned on Hopper: by whether the operand is contiguous along its rows...
_SCAN: dict[bool, dict[str, Any]] = {
    True: {"ROWS": 1, "COLUMNS": 256, "UNROLL": 8, "num_warps": 4},
    False: {"ROWS": 16, "COLUMNS": 32, "UNROLL": 4, "num_warps": 8},
}
_SPLIT: dict[bool, dict[str, Any]] = {
    True: {"ROWS": 8, "COLUMNS": 128, "num_warps": 4},
    False: {"ROWS": 16, "COLUMNS": 64, "num_warps": 4},
}
# ...and by whether the result is symmetric.
_COMBINE: dict[bool, dict[str, Any]] = {
    False: {"ROWS": 2, "COLUMNS": 256, "num_warps": 4},
    True: {"ROWS": 32, "COLUMNS": 32, "num_warps": 4},
}
_MIRROR = 32
_HOPPER = {"num_warps": 8, "maxnreg": 168}


def _laid_out(rows: Array) -> tuple[Array, int, bool]:
    """`rows` or a copy, the stride of its other axis, and whether it is contiguous along rows."""
    if rows.itemsize not in rows.strides:
        rows = rows.copy()
    along_rows = not by_columns(rows)
    return rows, rows.strides[0 if along_rows else 1] // rows.itemsize, along_rows


class Stages:
    def __init__(self, xp: ModuleType, launch: Launcher) -> None:
        self.xp = xp
        self._launch = launch
        self._reductions = self._upload(layout.reduction_table())
        self._tiles = lru_cache(256)(lambda *shape: self._upload(layout.tile_order(*shape)))

    def _upload(self, table: Array) -> Array:
        """A table that any stream may read from now on."""
        uploaded = self.xp.asarray(table)
        self.synchronize()
        return uploaded

    def synchronize(self) -> None:
        """Wait for the current stream. Launchers that run at once have nothing to wait for."""

    def scan(self, rows: Array) -> Array:
        (m, k), (rows, stride, along_rows) = rows.shape, _laid_out(rows)
        out, tile = self.xp.empty((scan.FIELDS, m)), _SCAN[along_rows]
        self._launch(
            convert.scan_rows,
            ceil_div(m, tile["ROWS"]),
            *(rows, out, m, k, stride, scan.scan_bits(k)),
            ALONG_ROWS=along_rows,
            **tile,
        )
        return out

    def split(self, rows: Array, scales: Array, planes: int) -> Array:
        (m, k), (rows, stride, along_rows) = rows.shape, _laid_out(rows)
        blocks, steps = ceil_div(m, BLOCK), ceil_div(k, layout.DEPTH)
        out = self.xp.empty((planes, blocks, steps, BLOCK, layout.DEPTH), np.int8)
        table, tile = basis(planes), _SPLIT[along_rows]
        self._launch(
            convert.split_rows,
            out.size // (planes * tile["ROWS"] * tile["COLUMNS"]),
            *(rows, scales, out, m, k, stride, np.int32(blocks), np.int32(steps)),
            MODULI=table.moduli,
            LIMB_WEIGHTS=table.limb_weights,
            ALONG_ROWS=along_rows,
            **tile,
        )
        return out

    def _multiply_steps(
        self, left: Array, right: Array, planes: slice, steps: slice, out: Array
    ) -> None:
        (_, left_blocks, all_steps), right_blocks = left.shape[:3], right.shape[1]
        count = planes.stop - planes.start
        tiles = self._tiles(left_blocks, right_blocks, left is right)
        arrays = left[planes], right[planes], out[planes], self._reductions[planes], tiles
        sizes = len(tiles), left_blocks, right_blocks, all_steps, steps.start, steps.stop
        arguments, work = (*arrays, *map(np.int32, sizes)), count * len(tiles)
        if self._launch.capability == HOPPER:
            programs = min(work, self._launch.processors)
            self._launch(hopper.multiply_planes, programs, *arguments, np.int32(count), **_HOPPER)
        else:
            self._launch(portable.multiply_planes, work, *arguments, num_warps=8, num_stages=3)

    def multiply(
        self, left: Array, right: Array, planes: slice = slice(None), out: Array | None = None
    ) -> Array:
        if out is None:
            out = self.xp.empty(
                (len(left), left.shape[1] * BLOCK, right.shape[1] * BLOCK), np.uint8
            )
        if not (chosen := range(len(left))[planes]):
            return out
        planes = slice(chosen.start, chosen.stop)
        first, *rest = runs(left.shape[2], layout.MOST_STEPS)
        self._multiply_steps(left, right, planes, first, out)
        for steps in rest:
            more = self.xp.empty_like(out)
            self._multiply_steps(left, right, planes, steps, more)
            for plane in chosen:
                out[plane] = (out[plane].astype(np.uint16) + more[plane]) % MODULI[plane]
        return out

    def combine(
        self, residues: Array, left_scales: Array, right_scales: Array, out: Array, symmetric: bool
    ) -> None:
        (m, n), table, tile = out.shape, basis(len(residues)), _COMBINE[symmetric]
        self._launch(
            combine.combine_residues,
            ceil_div(m, tile["ROWS"]) * ceil_div(n, tile["COLUMNS"]),
            *(residues, left_scales, right_scales, out, m, n, out.strides[0] // out.itemsize),
            CRT_DIGITS=table.crt_digits,
            PRODUCT_DIGITS=table.product_digits,
            QUOTIENT_WEIGHTS=table.quotient_weights,
            SYMMETRIC=symmetric,
            **tile,
        )

    def mirror(self, out: Array) -> None:
        programs = ceil_div(len(out), _MIRROR) ** 2
        self._launch(combine.mirror_lower, programs, out, len(out), SIZE=_MIRROR)
