"""The stages of Ozaki scheme II. Strassen's levels change no bit, so they are left out."""

import numpy as np

from hpcmix.core.arrays import Array, Floats
from hpcmix.products.backend import Role
from hpcmix.products.cpu.exact import chunks, parts, plane_product
from hpcmix.products.moduli import Basis, balanced
from hpcmix.products.scan import scales_under
from hpcmix.products.shape import Shape, Symmetry

_HALF = 1 << 39  # splits a scaled entry into two parts that reduce exactly in FP64


def _rebuild(residues: Floats, weights: Floats, basis: Basis) -> Floats:
    """The integers with these residues. Every sum is exact until the digits are joined."""
    digits = np.tensordot(weights.T, residues, 1)
    quotient = np.rint(np.tensordot(basis.quotient_weights, digits, 1))
    digits -= np.multiply.outer(basis.product_digits, quotient)
    for place in range(len(digits) - 1):
        carry = np.floor(digits[place] / basis.radix)
        digits[place] -= carry * basis.radix
        digits[place + 1] += carry
    value, lost = digits[-1], 0.0
    for digit in digits[-2::-1]:
        joined = value * basis.radix + digit
        value, lost = joined, lost * basis.radix + ((value * basis.radix - joined) + digit)
    return np.asarray(value + lost)


class Residues:
    """Planes are [modulus, complex plane, row, column]."""

    @np.errstate(all="ignore")  # rows with Inf or NaN are split too
    def residues(
        self, rows: Array, norms: Array, limit: float, basis: Basis, levels: int, role: Role
    ) -> tuple[Array, Array]:
        scales = scales_under(limit, norms)
        planes = np.empty((len(basis.moduli), len(parts(rows)), *rows.shape), np.int8)
        for chunk in chunks(rows):
            whole = [np.rint(part * scales[chunk, None]) for part in parts(rows[chunk])]
            high = [np.rint(part / _HALF) for part in whole]
            low = [part - above * _HALF for part, above in zip(whole, high, strict=True)]
            for at, (p, mixes) in enumerate(zip(basis.moduli, basis.mixes, strict=True)):
                for plane, mix in enumerate(mixes):
                    folded = sum(
                        above * balanced(factor * _HALF, p) + below * factor
                        for above, below, factor in zip(high, low, mix, strict=True)
                    )
                    planes[at, plane, chunk] = folded - p * np.floor(folded / p + 0.5)
        return planes, scales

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
            out = np.empty((*left.shape[:3], shape.n), np.uint8)
        swap = shape.symmetry == Symmetry.HERMITIAN
        for at, p in enumerate(basis.moduli[moduli], moduli.start):
            for plane, a in enumerate(left[at]):
                b = a if shape.symmetry == Symmetry.SYMMETRIC else right[at, plane ^ swap]
                for tile, total in plane_product(a, b):
                    out[at, plane][tile] = total - p * np.floor(total / p)
        return out

    @np.errstate(all="ignore")
    def combine_residues(
        self,
        planes: Array,
        basis: Basis,
        levels: int,
        scales: tuple[Array, Array],
        out: Array,
        symmetry: Symmetry,
    ) -> None:
        weights = np.array(basis.crt_digits)
        for chunk in chunks(out):
            first, *others = np.moveaxis(planes[:, :, chunk].astype(np.float64), 1, 0)
            mixed = [first + others[0], first - others[0]] if others else [first]
            for at, part in enumerate(parts(out[chunk])):
                whole = _rebuild(mixed[at], weights[:, at], basis)
                part[...] = whole / scales[0][chunk, None] / scales[1]
