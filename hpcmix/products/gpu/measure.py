"""Kernels that measure operands for the certificates: the scan, exponent spans, least shares."""

import triton
import triton.language as tl

from hpcmix.products import scan
from hpcmix.products.gpu.access import (
    BLOCK,
    MAGNITUDE,
    corner,
    from_bits,
    load_parts,
    size_bits,
    to_bits,
    within,
)

LOWEST = tl.constexpr(scan.LOWEST)
HIGHEST = tl.constexpr(scan.HIGHEST)
LEVEL_SHIFT = tl.constexpr(scan.LEVEL_SHIFT)
KNEE_LEVEL = tl.constexpr(scan.KNEE_LEVEL)
LEAST_LEVEL = tl.constexpr(scan.LEAST_LEVEL)
GREATEST_LEVEL = tl.constexpr(scan.GREATEST_LEVEL)
NO_EXPONENT = tl.constexpr(scan.NO_EXPONENT)
INFINITY = tl.constexpr(float("inf"))


@triton.jit
def scan_rows(
    x,
    out,
    m,
    k,
    stride,
    kept_bits,
    PARTS: tl.constexpr,
    ALONG_ROWS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
):
    """Write float64[FIELDS, m], as `hpcmix.products.scan` defines it, in two passes."""
    top = tl.program_id(0).to(tl.int64) * ROWS
    row = top + tl.arange(0, ROWS)
    rounds = tl.cdiv(k, UNROLL * COLUMNS)

    highest = tl.zeros((ROWS, COLUMNS), tl.int32)
    counted = tl.zeros((ROWS, COLUMNS), tl.int32)
    levels = tl.zeros((ROWS, COLUMNS), tl.int64)
    grain = tl.full((ROWS, COLUMNS), INFINITY, tl.float64)
    for turn in range(rounds):
        for run in tl.static_range(UNROLL):
            first = (turn * UNROLL + run) * COLUMNS
            parts = load_parts(x, top, first, m, k, stride, PARTS, ALONG_ROWS, ROWS, COLUMNS)
            level = (size_bits(parts) >> LEVEL_SHIFT).to(tl.int32)
            highest = tl.maximum(highest, level)
            counted += tl.minimum(level, 1)
            levels += level
            for part in tl.static_range(PARTS):
                bits = to_bits(parts[part]) & MAGNITUDE
                lowest_bit = from_bits(bits) - from_bits(bits & (bits - 1))
                grain = tl.where((bits != 0) & (lowest_bit < grain), lowest_bit, grain)
    exponent = tl.max(highest, 1) >> (52 - LEVEL_SHIFT)
    mean_level = tl.sum(levels, 1) // tl.maximum(tl.sum(counted, 1), 1)
    mean_level = tl.minimum(tl.maximum(mean_level, LEAST_LEVEL), GREATEST_LEVEL)
    weight = from_bits((-mean_level + KNEE_LEVEL) << LEVEL_SHIFT)
    tl.store(out + row, exponent.to(tl.float64), row < m)
    tl.store(out + m + row, tl.min(grain, 1), row < m)
    tl.store(out + 4 * m + row, weight, row < m)

    clamped = tl.minimum(tl.maximum(exponent, LOWEST), HIGHEST).to(tl.int64)
    scale = from_bits((1023 + kept_bits + 1022 - clamped) << 52)
    full = from_bits((1023 + kept_bits.to(tl.int64)) << 52)
    squares = tl.zeros((ROWS, COLUMNS), tl.float64)
    total = tl.zeros((ROWS, COLUMNS), tl.float64)
    clipped = tl.zeros((ROWS, COLUMNS), tl.float64)
    for turn in range(rounds):
        for run in tl.static_range(UNROLL):
            # Backwards, to begin with what the first pass left in the cache.
            first = ((rounds - 1 - turn) * UNROLL + run) * COLUMNS
            parts = load_parts(x, top, first, m, k, stride, PARTS, ALONG_ROWS, ROWS, COLUMNS)
            size = from_bits(size_bits(parts))
            whole = tl.ceil(size * scale[:, None])
            squares += whole * whole
            total += whole
            over_knee = size * (weight * full)[:, None]
            clipped += tl.floor(tl.where(over_knee < full, over_knee, full))
    norm = tl.where(exponent == clamped, tl.sqrt(tl.sum(squares, 1)) / scale, 1.0)
    tl.store(out + 2 * m + row, norm, row < m)
    tl.store(out + 3 * m + row, tl.sum(total, 1), row < m)
    tl.store(out + 5 * m + row, tl.sum(clipped, 1), row < m)


@triton.jit
def _exponent(bits):
    subnormal = bits < (1 << 52)
    normal = to_bits(from_bits(bits) * tl.where(subnormal, 2.0**64, 1.0))
    exponent = (normal >> 52).to(tl.int32) - tl.where(subnormal, 1023 + 64, 1023)
    return tl.where(bits == 0, NO_EXPONENT, exponent)


@triton.jit
def block_exponents(
    x,
    out,
    m,
    k,
    stride,
    size,
    PARTS: tl.constexpr,
    ALONG_ROWS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Write int32[2, block, m]: the largest and least exponent in each run of `size` entries."""
    blocks = tl.cdiv(k, size)
    top, block = corner(tl.program_id(0), blocks, ROWS, 1)
    row, end = top + tl.arange(0, ROWS), tl.minimum(k, (block + 1) * size)
    largest = tl.zeros((ROWS, COLUMNS), tl.int64)
    least = tl.full((ROWS, COLUMNS), MAGNITUDE, tl.int64)
    for first in range(block * size, end, COLUMNS):
        column = tl.arange(0, COLUMNS).to(tl.int64) + first
        parts = load_parts(x, top, first, m, end, stride, PARTS, ALONG_ROWS, ROWS, COLUMNS)
        bits = size_bits(parts)
        largest = tl.maximum(largest, bits)
        least = tl.where((column < end)[None, :], tl.minimum(least, bits), least)
    tl.store(out + block * m + row, _exponent(tl.max(largest, 1)), row < m)
    tl.store(out + (blocks + block) * m + row, _exponent(tl.min(least, 1)), row < m)


@triton.jit
def tile_spans(left, right, out, m, n, blocks, SIZE: tl.constexpr):
    """Write each tile's largest span, as `Backend.span` defines it."""
    top, first = corner(tl.program_id(0), n, SIZE, SIZE)
    row, column = top + tl.arange(0, SIZE), first + tl.arange(0, SIZE)
    surely = tl.full((SIZE, SIZE), NO_EXPONENT, tl.int32)
    possibly = surely
    for block in range(blocks):
        a_largest = tl.load(left + block * m + row, row < m, NO_EXPONENT)[:, None]
        a_least = tl.load(left + (blocks + block) * m + row, row < m, NO_EXPONENT)[:, None]
        b_largest = tl.load(right + block * n + column, column < n, NO_EXPONENT)[None, :]
        b_least = tl.load(right + (blocks + block) * n + column, column < n, NO_EXPONENT)[None, :]
        surely = tl.maximum(tl.maximum(surely, a_largest + b_least), a_least + b_largest)
        possibly = tl.maximum(possibly, a_largest + b_largest)
    tl.store(out + tl.program_id(0), tl.max(tl.where(possibly > NO_EXPONENT // 2, -surely, 0)))


@triton.jit
def least_sums(sums, keys, least, m, n, chunks, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Lower least[m + n], the bits of positive floats, as `Backend.least_sums` defines it."""
    top, first = corner(tl.program_id(0), n, ROWS, COLUMNS)
    row, column = top + tl.arange(0, ROWS), first + tl.arange(0, COLUMNS)
    height, width = tl.cdiv(m, BLOCK) * BLOCK, tl.cdiv(n, BLOCK) * BLOCK
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for chunk in range(chunks):
        total += tl.load(sums + (chunk * height + row[:, None]) * width + column[None, :])
    total = tl.where(within(row, column, m, n) & (total > 0), total, INFINITY)
    row_keys, column_keys = tl.load(keys + row, row < m), tl.load(keys + m + column, column < n)
    blame_row = row_keys[:, None] <= column_keys[None, :]
    by_row = tl.min(tl.where(blame_row, total, INFINITY), 1)
    by_column = tl.min(tl.where(blame_row, INFINITY, total), 0)
    tl.atomic_min(least + row, by_row.to(tl.int32, bitcast=True), row < m, sem="relaxed")
    by_column = by_column.to(tl.int32, bitcast=True)
    tl.atomic_min(least + m + column, by_column, column < n, sem="relaxed")
