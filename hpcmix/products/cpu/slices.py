"""The stages of the formats whose products are plain sums. Here each sum is one chunk of FP64."""

import numpy as np

from hpcmix.core.arrays import Array
from hpcmix.products.backend import Form
from hpcmix.products.cpu.exact import chunks, plane_product
from hpcmix.products.cpu.measure import sizes
from hpcmix.products.scan import LEAST_MAGNITUDE
from hpcmix.products.shape import Shape


def _magnitudes(rows: Array, scales: Array) -> Array:
    size = sizes(rows)
    scaled = np.maximum((size * scales).astype(np.float32), np.float32(LEAST_MAGNITUDE))
    return np.where((size > 0) & (scales > 0), scaled.view(np.int32) >> 16 << 16, 0).view("f4")


class Slicing:
    @np.errstate(all="ignore")  # rows with Inf or NaN are split too
    def slices(self, rows: Array, scales: Array, form: Form, most: int, count: Array) -> Array:
        planes = np.empty((most, *rows.shape), np.int8 if form == "digits" else np.float32)
        for chunk in chunks(rows):
            scale = scales[chunk, None]
            if form == "magnitudes":
                planes[0, chunk] = _magnitudes(rows[chunk], scale)
            elif form == "halves":
                planes[0, chunk] = (rows[chunk] * scale).astype(np.float32).astype(np.float16)
            else:
                value = np.rint(rows[chunk] * scale * 256.0 ** (count[0] - 1))
                for place in reversed(range(count[0])):
                    above = np.floor(value / 256)
                    unsigned = value - above * 256
                    carry = unsigned >= 128
                    planes[place, chunk], value = unsigned - 256 * carry, above + carry
        return planes

    @np.errstate(all="ignore")
    def multiply_slices(self, left: Array, right: Array, count: Array, shape: Shape) -> Array:
        sums = np.zeros((count[0], 1, left.shape[1], right.shape[1]))
        for diagonal, (total,) in enumerate(sums):
            for a, b in zip(left[: diagonal + 1], right[diagonal::-1], strict=True):
                for tile, more in plane_product(a, b):
                    total[tile] += more
        return sums

    @np.errstate(all="ignore")
    def combine_slices(
        self, sums: Array, count: Array, scales: tuple[Array, Array], out: Array
    ) -> None:
        for chunk in chunks(out):
            value = lost = 0.0
            for diagonal in sums[::-1, 0, chunk]:
                lower = value / 256
                value = diagonal + lower
                kept = value - diagonal
                lost = lost / 256 + ((diagonal - (value - kept)) + (lower - kept))
            out[chunk] = (value + lost) / scales[0][chunk, None] / scales[1]
