"""Kernels that read an FP64 operand: the scan of its rows, and its split into residues.

Each takes a matrix that is contiguous along its rows (ALONG_ROWS) or along its columns, and the
stride of the other axis.
"""

import triton
import triton.language as tl

from hpcmix.products import choice, moduli, scan
from hpcmix.products.gpu import layout

BLOCK = tl.constexpr(choice.BLOCK)
DEPTH = tl.constexpr(layout.DEPTH)
LIMB_BITS = tl.constexpr(moduli.LIMB_BITS)
LOWEST = tl.constexpr(scan.LOWEST)
HIGHEST = tl.constexpr(scan.HIGHEST)
LEVEL_SHIFT = tl.constexpr(scan.LEVEL_SHIFT)
KNEE_LEVEL = tl.constexpr(scan.KNEE_LEVEL)
LEAST_LEVEL = tl.constexpr(scan.LEAST_LEVEL)
GREATEST_LEVEL = tl.constexpr(scan.GREATEST_LEVEL)
INFINITY = tl.constexpr(float("inf"))

# Adding one of these rounds a float to an integer, which then stands in its lowest bits. The low
# word of the FP64 one is the FP32 one, so a limb passes between them with no slow conversion.
ROUND_FP32 = tl.constexpr(1.5 * 2.0**23)
ROUND_FP64 = tl.constexpr(1.5 * 2.0**52 + 0x4B400000)


@triton.jit
def _load(x, row, column, m, k, stride, ALONG_ROWS: tl.constexpr):
    if ALONG_ROWS:
        offset = row[:, None] * stride + column[None, :]
    else:
        offset = row[:, None] + column[None, :] * stride
    return tl.load(x + offset, (row < m)[:, None] & (column < k)[None, :], 0.0)


@triton.jit
def _from_bits(bits):
    return bits.to(tl.float64, bitcast=True)


@triton.jit
def scan_rows(
    x,
    out,
    m,
    k,
    stride,
    kept_bits,
    ALONG_ROWS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
):
    """Write float64[FIELDS, m], as `hpcmix.products.scan` defines it, in two passes."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    rounds = tl.cdiv(k, UNROLL * COLUMNS)

    highest = tl.zeros((ROWS, COLUMNS), tl.int32)
    counted = tl.zeros((ROWS, COLUMNS), tl.int32)
    levels = tl.zeros((ROWS, COLUMNS), tl.int64)
    grain = tl.full((ROWS, COLUMNS), INFINITY, tl.float64)
    for turn in range(rounds):
        for part in tl.static_range(UNROLL):
            column = (turn * UNROLL + part) * COLUMNS + tl.arange(0, COLUMNS)
            bits = _load(x, row, column, m, k, stride, ALONG_ROWS).to(tl.int64, bitcast=True)
            bits &= 0x7FFFFFFFFFFFFFFF
            level = (bits >> LEVEL_SHIFT).to(tl.int32)
            highest = tl.maximum(highest, level)
            counted += tl.minimum(level, 1)
            levels += level
            lowest_bit = _from_bits(bits) - _from_bits(bits & (bits - 1))
            grain = tl.where((bits != 0) & (lowest_bit < grain), lowest_bit, grain)
    exponent = tl.max(highest, 1) >> (52 - LEVEL_SHIFT)
    mean_level = tl.sum(levels, 1) // tl.maximum(tl.sum(counted, 1), 1)
    mean_level = tl.minimum(tl.maximum(mean_level, LEAST_LEVEL), GREATEST_LEVEL)
    weight = _from_bits((-mean_level + KNEE_LEVEL) << LEVEL_SHIFT)
    tl.store(out + row, exponent.to(tl.float64), row < m)
    tl.store(out + m + row, tl.min(grain, 1), row < m)
    tl.store(out + 4 * m + row, weight, row < m)

    clamped = tl.minimum(tl.maximum(exponent, LOWEST), HIGHEST).to(tl.int64)
    scale = _from_bits((1023 + kept_bits + 1022 - clamped) << 52)
    full = _from_bits((1023 + kept_bits.to(tl.int64)) << 52)
    squares = tl.zeros((ROWS, COLUMNS), tl.float64)
    total = tl.zeros((ROWS, COLUMNS), tl.float64)
    clipped = tl.zeros((ROWS, COLUMNS), tl.float64)
    for turn in range(rounds):
        for part in tl.static_range(UNROLL):
            # Backwards, to begin with what the first pass left in the cache.
            column = ((rounds - 1 - turn) * UNROLL + part) * COLUMNS + tl.arange(0, COLUMNS)
            size = tl.abs(_load(x, row, column, m, k, stride, ALONG_ROWS))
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
def _limbs(value, COUNT: tl.constexpr):
    """round(value) as signed limbs in FP32, lowest first."""
    limbs = ()
    for place in tl.static_range(COUNT - 1, -1, -1):
        rounded = value * 2.0 ** (-LIMB_BITS * place) + ROUND_FP64
        value -= (rounded - ROUND_FP64) * 2.0 ** (LIMB_BITS * place)
        low_word = rounded.to(tl.int64, bitcast=True).to(tl.int32)
        limbs = (low_word.to(tl.float32, bitcast=True) - ROUND_FP32,) + limbs
    return limbs


@triton.jit
def split_rows(
    x,
    scales,
    out,
    m,
    k,
    stride,
    blocks,
    steps,
    MODULI: tl.constexpr,
    LIMB_WEIGHTS: tl.constexpr,
    ALONG_ROWS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Write every plane of round(x · scales), padding included, in the operand layout."""
    program = tl.program_id(0)
    if ALONG_ROWS:
        across = steps * (DEPTH // COLUMNS)
        top, first = program // across * ROWS, program % across * COLUMNS
    else:
        down = blocks * (BLOCK // ROWS)
        top, first = program % down * ROWS, program // down * COLUMNS
    row = top.to(tl.int64) + tl.arange(0, ROWS)
    column = first.to(tl.int64) + tl.arange(0, COLUMNS)
    scale = tl.load(scales + row, row < m, 0.0)
    value = _load(x, row, column, m, k, stride, ALONG_ROWS) * scale[:, None]
    limbs = _limbs(value, len(LIMB_WEIGHTS[0]))

    tile = (top // BLOCK).to(tl.int64) * steps + first // DEPTH
    out += (
        tile * (BLOCK * DEPTH)
        + top % BLOCK * DEPTH
        + first // COLUMNS % (DEPTH // COLUMNS) * COLUMNS
    )
    out += tl.arange(0, ROWS)[:, None] * DEPTH + tl.arange(0, COLUMNS)[None, :]
    for plane in tl.static_range(len(MODULI)):
        folded = limbs[0]
        for place in tl.static_range(1, len(limbs)):
            folded += limbs[place] * LIMB_WEIGHTS[plane][place]
        quotient = (folded * (1.0 / MODULI[plane]) + ROUND_FP32) - ROUND_FP32
        # The last operation must be an integer one: ptxas 12.8 may compile a byte store of a
        # float's bits as a conversion of its value.
        raised = (folded - quotient * MODULI[plane]) + (ROUND_FP32 + 128)
        tl.store(out, (raised.to(tl.int32, bitcast=True) - 128).to(tl.int8))
        out += blocks.to(tl.int64) * steps * (BLOCK * DEPTH)
