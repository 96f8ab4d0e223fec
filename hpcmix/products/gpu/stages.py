"""The stages of a product as kernel launches, for any array module and launcher."""

from collections.abc import Callable, Hashable
from types import ModuleType
from typing import Any

import numpy as np

from hpcmix.core.arrays import Array, ceil_div, oriented, parts_of, runs
from hpcmix.products import scan
from hpcmix.products.backend import Form, Role
from hpcmix.products.gpu import (
    combine,
    fp64,
    hopper,
    layout,
    measure,
    portable,
    split,
    strassen,
    tables,
    tiles,
)
from hpcmix.products.gpu.launch import Launcher
from hpcmix.products.moduli import Basis
from hpcmix.products.shape import BLOCK, CHUNK, DEPTH, Shape, Symmetry, piece

HOPPER = 90

_PLANE_TYPES = {"digits": np.int8, "halves": np.float16, "magnitudes": np.uint16}


def _reading(rows: Array) -> tuple[tuple[int, int, int], dict[str, Any]]:
    """The arguments and constants by which a kernel reads a matrix."""
    along_rows, stride = oriented(rows)
    return (len(rows), rows.shape[1], stride), {"PARTS": parts_of(rows), "ALONG_ROWS": along_rows}


def _reading_both(left: Array, right: Array) -> tuple[tuple[int, int], dict[str, Any]]:
    (left_along, left_stride), (right_along, right_stride) = oriented(left), oriented(right)
    constants = {"PARTS": parts_of(left), "LEFT_ALONG": left_along, "RIGHT_ALONG": right_along}
    return (left_stride, right_stride), constants


def _count_tiles(m: int, n: int, tile: dict[str, Any]) -> int:
    return ceil_div(m, tile["ROWS"]) * ceil_div(n, tile["COLUMNS"])


def _narrow(*sizes: int) -> tuple[np.int32, ...]:
    return tuple(map(np.int32, sizes))


class KernelStages:
    def __init__(self, xp: ModuleType, launch: Launcher) -> None:
        self.xp = xp
        self._launch = launch

    @property
    def _hopper(self) -> bool:
        return self._launch.capability == HOPPER

    def table(self, make: Callable[..., Array], *key: Hashable) -> Array:
        return self.xp.asarray(make(*key))

    def scan(self, rows: Array) -> Array:
        (m, k, stride), reading = _reading(rows)
        out, tile = self.xp.empty((scan.FIELDS, m)), tiles.scan(*reading.values())
        arguments = rows, out, m, k, stride, scan.scan_bits(k)
        self._launch(measure.scan_rows, ceil_div(m, tile["ROWS"]), *arguments, **reading, **tile)
        return out

    def residues(
        self, rows: Array, norms: Array, limit: float, basis: Basis, levels: int, role: Role
    ) -> tuple[Array, Array]:
        (m, k, stride), reading = _reading(rows)
        height, planes = piece(m, levels), len(basis.moduli) * reading["PARTS"]
        blocks, steps = ceil_div(height, BLOCK), ceil_div(k, DEPTH << levels)
        out = self.xp.empty((planes * 7**levels, blocks, steps, BLOCK, DEPTH), np.int8)
        scales, words = self.xp.empty(m), tables.words(basis)
        folding = self.table(tables.folding, basis, self._hopper)
        tile = tiles.residues(reading["PARTS"], reading["ALONG_ROWS"], words, levels)
        self._launch(
            split.split_residues,
            _count_tiles(blocks * BLOCK, steps * DEPTH, tile),
            *(rows, norms, scales, out, folding, scan.limit_bits(limit), m, k, stride, height),
            *_narrow(blocks, steps, planes),
            SUMS=strassen.sums(role, levels),
            CUTS=1 << levels,
            WORDS=words,
            **reading,
            **tile,
        )
        return out, scales

    def _multiply_steps(self, arrays: tuple[Array, ...], steps: slice, symmetry: Symmetry) -> None:
        (planes, left_blocks, all_steps), right_blocks = arrays[0].shape[:3], arrays[1].shape[1]
        order = self.table(layout.tile_order, left_blocks, right_blocks, bool(symmetry))
        sizes = len(order), left_blocks, right_blocks, all_steps, steps.start, steps.stop
        arguments = *arrays, order, *_narrow(*sizes, symmetry == Symmetry.HERMITIAN)
        work = planes * len(order)
        if self._hopper:
            programs = min(work, self._launch.processors // 2 * 2)
            extras = np.int32(planes), self.xp.zeros(1, np.uint32)
            self._launch(hopper.multiply_planes, programs, *arguments, *extras)
        else:
            self._launch(portable.multiply_planes, work, *arguments, **tiles.product(False, 1))

    def multiply_residues(
        self,
        left: Array,
        right: Array,
        basis: Basis,
        shape: Shape,
        moduli: slice,
        out: Array | None,
    ) -> Array:
        if out is None:
            size = len(left), left.shape[1] * BLOCK, right.shape[1] * BLOCK
            out = self.xp.empty(size, np.uint8)
        if moduli.start == moduli.stop:
            return out
        each = len(left) // len(basis.moduli)
        planes = slice(moduli.start * each, moduli.stop * each)
        reductions = self.table(tables.reductions, basis, each)
        for steps in runs(left.shape[2], layout.MOST_STEPS):
            sums = self.xp.empty_like(out) if steps.start else out
            arrays = left[planes], right[planes], sums[planes], reductions[planes]
            self._multiply_steps(arrays, steps, shape.symmetry)
            for plane in range(planes.start, planes.stop) if steps.start else ():
                total = out[plane].astype(np.uint16) + sums[plane]
                out[plane] = total % basis.moduli[plane // each]
            del sums, arrays
        return out

    def combine_residues(
        self,
        planes: Array,
        basis: Basis,
        levels: int,
        scales: tuple[Array, Array],
        out: Array,
        symmetry: Symmetry,
    ) -> None:
        (m, n), parts, digits = out.shape, parts_of(out), len(basis.product_digits)
        height, width, each = piece(m, levels), piece(n, levels), parts * 7**levels
        tile = tiles.combine(parts, digits, levels, bool(symmetry))
        constants = self.table(tables.rebuilding, basis), self.table(tables.reductions, basis, each)
        self._launch(
            combine.combine_residues,
            _count_tiles(height, width, tile),
            *(planes, *scales, out, *constants, m, n, oriented(out)[1], height, width),
            np.int32(len(basis.moduli)),
            SUMS=strassen.sums("result", levels, parts),
            EACH=each,
            CUTS=1 << levels,
            DIGITS=digits,
            RADIX=basis.radix,
            PARTS=parts,
            SYMMETRY=int(symmetry),
            **tile,
        )

    def slices(self, rows: Array, scales: Array, form: Form, most: int, count: Array) -> Array:
        (m, k, stride), reading = _reading(rows)
        blocks, steps = ceil_div(m, BLOCK), ceil_div(k, DEPTH)
        out = self.xp.empty((most, blocks, steps, BLOCK, DEPTH), _PLANE_TYPES[form])
        tile = tiles.SLICES[reading["ALONG_ROWS"]]
        self._launch(
            split.split_slices,
            _count_tiles(blocks * BLOCK, steps * DEPTH, tile),
            *(rows, scales, out, count, m, k, stride, *_narrow(blocks, steps)),
            FORM=form,
            **reading,
            **tile,
        )
        return out

    def multiply_slices(self, left: Array, right: Array, count: Array, shape: Shape) -> Array:
        (most, left_blocks, steps), right_blocks = left.shape[:3], right.shape[1]
        chunks = ceil_div(most * steps * DEPTH, CHUNK)
        size = most, chunks, left_blocks * BLOCK, right_blocks * BLOCK
        out = self.xp.empty(size, np.int32 if left.dtype == np.int8 else np.float32)
        order = self.table(layout.tile_order, left_blocks, right_blocks, False)
        self._launch(
            portable.multiply_slices,
            most * chunks * len(order),
            *(left, right, out, count, order),
            *_narrow(len(order), left_blocks, right_blocks, steps, chunks),
            **tiles.product(self._hopper, left.itemsize),
        )
        return out

    def combine_slices(
        self, sums: Array, count: Array, scales: tuple[Array, Array], out: Array
    ) -> None:
        arguments = sums, *scales, out, count, *out.shape, oriented(out)[1], sums.shape[1]
        programs = _count_tiles(len(out), out.shape[1], tiles.SUMS)
        self._launch(combine.combine_sums, programs, *arguments, **tiles.SUMS)

    def least_sums(self, sums: Array, keys: Array, m: int) -> Array:
        least, n = self.xp.full(len(keys), np.inf, np.float32), len(keys) - m
        arguments = sums, keys, least.view(np.int32), m, n, sums.shape[1]
        self._launch(measure.least_sums, _count_tiles(m, n, tiles.LEAST), *arguments, **tiles.LEAST)
        return least

    def exponents(self, rows: Array, size: int) -> Array:
        (m, k, stride), reading = _reading(rows)
        out, tile = self.xp.empty((2, ceil_div(k, size), m), np.int32), tiles.exponents(size)
        programs = ceil_div(m, tile["ROWS"]) * out.shape[1]
        arguments = rows, out, m, k, stride, size
        self._launch(measure.block_exponents, programs, *arguments, **reading, **tile)
        return out

    def span(self, left: Array, right: Array) -> Array:
        (_, blocks, m), n, size = left.shape, right.shape[2], tiles.SPAN["SIZE"]
        out = self.xp.empty(ceil_div(m, size) * ceil_div(n, size), np.int32)
        self._launch(measure.tile_spans, len(out), left, right, out, m, n, blocks, **tiles.SPAN)
        return out.max()

    def multiply_fp64(
        self, left: Array, right: Array, out: Array, symmetry: Symmetry, unless: Array
    ) -> None:
        (m, n), (strides, reading) = out.shape, _reading_both(left, right)
        tile = tiles.FP64[parts_of(out)]
        self._launch(
            fp64.multiply_fp64,
            ceil_div(m, tile["SIZE"]) * ceil_div(n, tile["SIZE"]),
            *(left, right, out, unless, m, n, left.shape[1], *strides, oriented(out)[1]),
            SYMMETRY=int(symmetry),
            **reading,
            **tile,
        )

    def differences(self, left: Array, right: Array) -> Array:
        flags, (strides, reading) = self.xp.empty(fp64.FLAGS.value, "i"), _reading_both(left, right)
        arguments = left, right, flags, *left.shape, *strides
        self._launch(fp64.compare_rows, len(flags), *arguments, **reading, SIZE=tiles.SQUARE)
        return flags

    def mirror(self, out: Array, symmetry: Symmetry, unless: Array | None = None) -> None:
        flags = self.table(np.zeros, fp64.FLAGS.value, "i") if unless is None else unless
        self._launch(
            fp64.mirror_lower,
            min(ceil_div(len(out), tiles.SQUARE) ** 2, tiles.MIRRORS),
            *(out, flags, len(out), oriented(out)[1]),
            PARTS=parts_of(out),
            SYMMETRY=int(symmetry),
            SIZE=tiles.SQUARE,
        )
