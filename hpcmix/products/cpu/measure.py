"""The stages that measure operands for the certificates."""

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


def _knee(bits: npt.NDArray[np.int64]) -> Floats:
    """From sizes as [row, run, lane]."""
    levels = bits[:, np.arange(scan.SAMPLES) * bits.shape[1] // scan.SAMPLES] >> scan.LEVEL_SHIFT
    mean = levels.sum(axis=(1, 2)) // np.maximum(np.count_nonzero(levels, axis=(1, 2)), 1)
    level = (mean + scan.KNEE_LEVELS).clip(scan.LEAST_LEVEL, scan.GREATEST_LEVEL)
    return _from_bits(level << scan.LEVEL_SHIFT)


def _scan(rows: Array) -> Floats:
    m, k = rows.shape
    size = np.pad(sizes(rows), ((0, 0), (0, -k % scan.LANES)))
    bits, whole = size.reshape(m, -1, scan.LANES).view(np.int64), 2.0 ** scan.scan_bits(k)
    exponent, knee = bits.max(axis=(1, 2)) >> 52, _knee(bits)
    ceiling = _from_bits(exponent + 1 << 52)
    grain = np.min([_grain(part) for part in parts(rows)], axis=0)
    cut = _from_bits(np.maximum(bits >> 32, scan.LEAST_WORD) << 32)

    def counted(terms: Floats, unit: Floats, rounded: np.ufunc) -> Floats:
        lanes = np.add.accumulate(terms, axis=1)[:, -1]  # NumPy promises no order for a sum
        return np.asarray(rounded(lanes / unit[:, None] * whole).sum(axis=1) / whole)

    norm = np.sqrt(counted(cut * cut, ceiling * ceiling, np.ceil)) * ceiling * scan.SLACK
    total = counted(cut, ceiling, np.ceil) * ceiling * scan.SLACK
    fill = counted(np.fmin(cut, knee[:, None, None]), knee, np.floor) / k
    stand_ins = np.ones((scan.FIELDS, m))
    stand_ins[0], stand_ins[2] = np.where((exponent == 0) & (grain == np.inf), 0, -1), np.inf
    ordinary = (exponent >= scan.LOWEST) & (exponent <= scan.HIGHEST)
    return np.where(ordinary, [np.ones(m), ceiling, grain, norm, total, knee, fill], stand_ins)


class Measuring:
    @np.errstate(all="ignore")  # rows with Inf or NaN are scanned too
    def scan(self, rows: Array) -> Floats:
        sampled = scan.SAMPLES * scan.LANES
        return np.concatenate([_scan(rows[chunk]) for chunk in chunks(rows, sampled)], axis=1)

    def least_sums(self, sums: Array, keys: Array, m: int) -> Array:
        total = sums[0, 0]
        total[total == 0] = np.inf
        blame_row = keys[:m, None] <= keys[None, m:]
        by_row = total.min(axis=1, where=blame_row, initial=np.inf)
        return np.concatenate([by_row, total.min(axis=0, where=~blame_row, initial=np.inf)])

    @np.errstate(all="ignore")
    def exponents(self, rows: Array, size: int) -> Array:
        starts, entries = np.arange(0, rows.shape[1], size), sizes(rows).T
        ends = np.stack([pick.reduceat(entries, starts) for pick in (np.maximum, np.minimum)])
        found = np.where(ends < np.inf, np.frexp(ends)[1] - 1, 1024)  # a complex size may overflow
        return np.where(ends == 0, scan.NO_EXPONENT, found).astype(np.int32)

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
