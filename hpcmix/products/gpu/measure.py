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
LANES = tl.constexpr(scan.LANES)
SAMPLES = tl.constexpr(scan.SAMPLES)
LEAST_WORD = tl.constexpr(scan.LEAST_WORD)
SLACK = tl.constexpr(scan.SLACK)
KNEE_LEVELS = tl.constexpr(scan.KNEE_LEVELS)
LEAST_LEVEL = tl.constexpr(scan.LEAST_LEVEL)
GREATEST_LEVEL = tl.constexpr(scan.GREATEST_LEVEL)
NO_EXPONENT = tl.constexpr(scan.NO_EXPONENT)
INFINITY = tl.constexpr(float("inf"))


@triton.jit
def _knee(x, top, m, k, stride, PARTS: tl.constexpr, ALONG_ROWS: tl.constexpr, ROWS: tl.constexpr):
    levels, counted = tl.zeros((ROWS, LANES), tl.int32), tl.zeros((ROWS, LANES), tl.int32)
    for sample in tl.range(SAMPLES, loop_unroll_factor=8 // PARTS):
        first = tl.cdiv(k, LANES) * sample // SAMPLES * LANES
        parts = load_parts(x, top, first, m, k, stride, PARTS, ALONG_ROWS, ROWS, LANES)
        level = (size_bits(parts) >> LEVEL_SHIFT).to(tl.int32)
        levels += level
        counted += tl.minimum(level, 1)
    level = tl.sum(levels, 1) // tl.maximum(tl.sum(counted, 1), 1) + KNEE_LEVELS
    level = tl.minimum(tl.maximum(level, LEAST_LEVEL), GREATEST_LEVEL)
    return from_bits(level.to(tl.int64) << LEVEL_SHIFT)


@triton.jit
def _from_word(word):
    return from_bits(word.to(tl.int64) << 32)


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
    UNROLL: tl.constexpr,
):
    """Write float64[FIELDS, m], as `hpcmix.products.scan` defines it."""
    top = tl.program_id(0).to(tl.int64) * ROWS
    knee = _knee(x, top, m, k, stride, PARTS, ALONG_ROWS, ROWS)
    knee_word = (to_bits(knee) >> 32).to(tl.int32)[:, None]

    highest = tl.zeros((ROWS, LANES), tl.int32)
    grain = tl.full((ROWS, LANES), INFINITY, tl.float64)
    squares = tl.zeros((ROWS, LANES), tl.float64)
    total, clipped = squares, squares
    for turn in range(tl.cdiv(k, UNROLL * LANES)):
        for run in tl.static_range(UNROLL):
            first = (turn * UNROLL + run) * LANES
            parts = load_parts(x, top, first, m, k, stride, PARTS, ALONG_ROWS, ROWS, LANES)
            word = (size_bits(parts) >> 32).to(tl.int32)
            highest = tl.maximum(highest, word)
            word = tl.maximum(word, LEAST_WORD)
            squares += _from_word(word) * _from_word(word)
            total += _from_word(word)
            clipped += _from_word(tl.minimum(word, knee_word))
            for part in tl.static_range(PARTS):
                bits = to_bits(parts[part]) & MAGNITUDE
                lowest_bit = from_bits(bits) - from_bits(bits & (bits - 1))
                grain = tl.where((bits != 0) & (lowest_bit < grain), lowest_bit, grain)

    exponent, least = tl.max(highest, 1) >> 20, tl.min(grain, 1)
    ceiling, whole = _from_word(exponent + 1 << 20), from_bits(kept_bits.to(tl.int64) + 1023 << 52)
    per_ceiling = 1 / ceiling[:, None]
    norm = tl.sqrt(tl.sum(tl.ceil(squares * per_ceiling * per_ceiling * whole), 1) / whole)
    fields = (
        ceiling,
        least,
        norm * ceiling * SLACK,
        tl.sum(tl.ceil(total * per_ceiling * whole), 1) / whole * ceiling * SLACK,
        knee,
        tl.sum(tl.floor(clipped / knee[:, None] * whole), 1) / whole / k.to(tl.float64),
    )
    row, ordinary = top + tl.arange(0, ROWS), (exponent >= LOWEST) & (exponent <= HIGHEST)
    other = tl.where((exponent == 0) & (least == INFINITY), 0.0, -1.0)
    tl.store(out + row, tl.where(ordinary, 1.0, other), row < m)
    for at in tl.static_range(len(fields)):
        field = tl.where(ordinary, fields[at], INFINITY if at == 1 else 1.0)
        tl.store(out + (at + 1) * m + row, field, row < m)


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
