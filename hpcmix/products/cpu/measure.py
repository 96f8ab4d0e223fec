"""The stages that measure operands for the certificates."""

from typing import Any

import numpy as np
import numpy.typing as npt

from hpcmix.core.arrays import Array, Floats
from hpcmix.products import scan
from hpcmix.products.cpu.exact import chunks, parts


def _from_bits(bits: npt.NDArray[np.int64]) -> Floats:
    return bits.view(np.float64)


def sizes(rows: Array) -> Floats:
    if rows.dtype.kind != "c":
        return np.asarray(np.abs(rows))
    real, imaginary = np.abs(rows.real), np.abs(rows.imag)
    return np.asarray(
        np.abs(np.maximum(np.maximum(real, imaginary), (real + imaginary) * scan.DIAGONAL))
    )


def _grain(part: Floats) -> Floats:
    size = np.abs(part)
    bits = size.view(np.int64)
    lowest = size - _from_bits(bits & (bits - 1))
    return np.asarray(np.fmin.reduce(np.where(bits == 0, np.inf, lowest), 1, initial=np.inf))


def _scan(rows: Array) -> list[npt.NDArray[Any]]:
    size = sizes(rows)
    bits = size.view(np.int64)
    kept = scan.scan_bits(rows.shape[1])
    exponent = bits.max(axis=1) >> 52
    grain = np.min([_grain(part) for part in parts(rows)], axis=0)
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


class Measuring:
    @np.errstate(all="ignore")  # rows with Inf or NaN are scanned too
    def scan(self, rows: Array) -> Floats:
        return np.concatenate([_scan(rows[chunk]) for chunk in chunks(rows)], axis=1)

    def least_sums(self, sums: Array, keys: Array, m: int) -> Array:
        total = sums[0].sum(axis=0)
        total[total == 0] = np.inf
        blame_row = keys[:m, None] <= keys[None, m:]
        by_row = total.min(axis=1, where=blame_row, initial=np.inf)
        return np.concatenate([by_row, total.min(axis=0, where=~blame_row, initial=np.inf)])

    @np.errstate(all="ignore")
    def exponents(self, rows: Array, size: int) -> Array:
        starts, entries = np.arange(0, rows.shape[1], size), sizes(rows).T
        ends = np.stack([pick.reduceat(entries, starts) for pick in (np.maximum, np.minimum)])
        return np.where(ends == 0, scan.NO_EXPONENT, np.frexp(ends)[1] - 1).astype(np.int32)

    def span(self, left: Array, right: Array) -> Array:
        worst = np.int32(0)
        for chunk in chunks(np.broadcast_to(0, (left.shape[2], right.shape[2]))):
            surely = possibly = np.int32(scan.NO_EXPONENT)
            for a_largest, a_least, b_largest, b_least in zip(
                *left[:, :, chunk, None], *right, strict=True
            ):
                surely = np.maximum(surely, np.maximum(a_largest + b_least, a_least + b_largest))
                possibly = np.maximum(possibly, a_largest + b_largest)
            worst = max(worst, np.where(possibly > scan.NO_EXPONENT // 2, -surely, 0).max())
        return np.array(worst)
