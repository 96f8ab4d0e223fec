"""The NumPy back end: the same bits as the GPU, for laptops and CI."""

from types import ModuleType
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from hpcmix.core.arrays import Array, Floats, runs
from hpcmix.products import scan
from hpcmix.products.moduli import DIGIT_BITS, MODULI, basis

_CHUNK = 1 << 15  # entries at a time, so that temporaries stay in cache
_HALF = 2.0**39  # splits a scaled entry into two parts that reduce exactly in FP64
_FP32_DEPTH = 1 << 10  # products of two residues that FP32 sums exactly


def _chunks(array: npt.NDArray[Any]) -> list[slice]:
    return runs(len(array), max(1, _CHUNK // array.shape[1]))


def _from_bits(bits: npt.NDArray[np.int64]) -> Floats:
    return bits.view(np.float64)


def _scan(rows: Floats) -> list[npt.NDArray[Any]]:
    size = np.abs(rows)
    bits = size.view(np.int64)
    kept = scan.scan_bits(rows.shape[1])
    exponent = bits.max(axis=1) >> 52
    grain = np.where(bits == 0, np.inf, size - _from_bits(bits & (bits - 1))).min(axis=1)
    levels = bits >> scan.LEVEL_SHIFT
    level = levels.sum(axis=1) // np.maximum(np.count_nonzero(levels, axis=1), 1)
    level = level.clip(scan.LEAST_LEVEL, scan.GREATEST_LEVEL)
    weight = _from_bits((scan.KNEE_LEVEL - level) << scan.LEVEL_SHIFT)
    scale = np.ldexp(1.0, kept + 1022 - exponent.clip(scan.LOWEST, scan.HIGHEST))
    whole = np.ceil(size * scale[:, None])
    clipped = np.floor(np.fmin(size * weight[:, None], 1.0) * 2.0**kept)
    in_range = (exponent >= scan.LOWEST) & (exponent <= scan.HIGHEST)
    norm = np.where(in_range, np.sqrt((whole**2).sum(axis=1)) / scale, 1.0)
    return [exponent, grain, norm, whole.sum(axis=1), weight, clipped.sum(axis=1)]


def _rebuild(residues: npt.NDArray[np.uint8]) -> Floats:
    """The integers with these residues. Every sum is exact until the digits are joined."""
    table, radix = basis(len(residues)), 2.0**DIGIT_BITS
    digits = np.tensordot(np.transpose(table.crt_digits), residues.astype(np.float64), 1)
    quotient = np.rint(np.tensordot(table.quotient_weights, digits, 1))
    digits -= np.multiply.outer(table.product_digits, quotient)
    for place in range(len(digits) - 1):
        carry = np.floor(digits[place] / radix)
        digits[place] -= carry * radix
        digits[place + 1] += carry
    value: Floats = digits[-1]
    for digit in digits[-2::-1]:
        value = value * radix + digit
    return value


class CpuBackend:
    name: Literal["cpu", "gpu"] = "cpu"
    xp: ModuleType = np
    workspace = 1 << 30
    rates = None

    @np.errstate(all="ignore")  # rows with Inf or NaN are scanned too
    def scan(self, rows: Floats) -> Floats:
        return np.concatenate([_scan(rows[chunk]) for chunk in _chunks(rows)], axis=1)

    @np.errstate(all="ignore")
    def split(self, rows: Floats, scales: Floats, planes: int) -> npt.NDArray[np.int8]:
        residues = np.empty((planes, *rows.shape), np.int8)
        for chunk in _chunks(rows):
            whole = np.rint(rows[chunk] * scales[chunk, None])
            high = np.rint(whole / _HALF)
            low = whole - high * _HALF
            for plane, p in enumerate(MODULI[:planes]):
                folded = high * (_HALF % p) + low
                residues[plane, chunk] = folded - p * np.floor(folded / p + 0.5)
        return residues

    def multiply(
        self, left: Array, right: Array, planes: slice = slice(None), out: Array | None = None
    ) -> Array:
        count, m, k = left.shape
        residues = np.empty((count, m, right.shape[1]), np.uint8) if out is None else out
        for plane, p in list(enumerate(MODULI[:count]))[planes]:
            total = np.zeros(residues.shape[1:])
            for depth in runs(k, _FP32_DEPTH):
                a = left[plane, :, depth].astype(np.float32)
                b = a if right is left else right[plane, :, depth].astype(np.float32)
                total += a @ b.T
            residues[plane] = total - p * np.floor(total / p)
        return residues

    def combine(
        self,
        residues: npt.NDArray[np.uint8],
        left_scales: Floats,
        right_scales: Floats,
        out: Floats,
        symmetric: bool,
    ) -> None:
        for chunk in _chunks(out):
            out[chunk] = _rebuild(residues[:, chunk]) / left_scales[chunk, None] / right_scales

    def native(self, left: Floats, right: Floats, out: Floats) -> None:
        if left is right:
            # NumPy calls syrk, and mirrors, for a contiguous array and its own transpose.
            left = right = left if left.flags.forc else np.ascontiguousarray(left)
        np.matmul(left, right.T, out=out)
