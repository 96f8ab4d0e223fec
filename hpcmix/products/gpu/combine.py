"""Kernels that write an FP64 result: from residues, or from its own lower triangle."""

import triton
import triton.language as tl

from hpcmix.products import choice, moduli

BLOCK = tl.constexpr(choice.BLOCK)
RADIX = tl.constexpr(2.0**moduli.DIGIT_BITS)

# A byte read as the bits of a double is that integer times 2^-1074, which saves a conversion.
# Its weight makes up for as much of that as a double can hold, and the sum for the rest.
WEIGHT_GAIN = tl.constexpr(2.0**974)
SUM_GAIN = tl.constexpr(2.0**100)


@triton.jit
def _reciprocal(power_of_two):
    bits = power_of_two.to(tl.int64, bitcast=True)
    return (0x7FE0000000000000 - bits).to(tl.float64, bitcast=True)


@triton.jit
def _rebuild(
    residues,
    plane_size,
    CRT_DIGITS: tl.constexpr,
    PRODUCT_DIGITS: tl.constexpr,
    QUOTIENT_WEIGHTS: tl.constexpr,
):
    """The integers with these residues. Every sum is exact until the digits are joined."""
    planes = ()
    for plane in tl.static_range(len(CRT_DIGITS)):
        byte = tl.load(residues + plane * plane_size)
        planes += (byte.to(tl.int64).to(tl.float64, bitcast=True),)

    sums = ()
    quotient = tl.full(residues.shape, 0.5, tl.float64)
    for place in tl.static_range(len(PRODUCT_DIGITS)):
        total = tl.zeros(residues.shape, tl.float64)
        for plane in tl.static_range(len(CRT_DIGITS)):
            total += planes[plane] * (CRT_DIGITS[plane][place] * WEIGHT_GAIN)
        sums += (total * SUM_GAIN,)
        quotient += sums[place] * QUOTIENT_WEIGHTS[place]
    quotient = tl.floor(quotient)

    digits = ()
    value = sums[0] - quotient * PRODUCT_DIGITS[0]
    for place in tl.static_range(1, len(PRODUCT_DIGITS)):
        carry = tl.floor(value * (1.0 / RADIX))
        digits = (value - carry * RADIX,) + digits
        value = (sums[place] - quotient * PRODUCT_DIGITS[place]) + carry
    for place in tl.static_range(len(digits)):
        value = value * RADIX + digits[place]
    return value


@triton.jit
def _corner(n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """The first row and column of this program's tile."""
    across = tl.cdiv(n, COLUMNS).to(tl.int32)
    program = tl.program_id(0)
    return (program // across).to(tl.int64) * ROWS, (program % across).to(tl.int64) * COLUMNS


@triton.jit
def combine_residues(
    residues,
    left_scales,
    right_scales,
    out,
    m,
    n,
    stride,
    CRT_DIGITS: tl.constexpr,
    PRODUCT_DIGITS: tl.constexpr,
    QUOTIENT_WEIGHTS: tl.constexpr,
    SYMMETRIC: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Write out[m, n] from planes in the product layout; if SYMMETRIC, from their lower part."""
    top, first = _corner(n, ROWS, COLUMNS)
    if SYMMETRIC:
        if first >= top + ROWS:
            return
    row, column = top + tl.arange(0, ROWS), first + tl.arange(0, COLUMNS)
    width = tl.cdiv(n, BLOCK) * BLOCK
    value = _rebuild(
        residues + row[:, None] * width + column[None, :],
        tl.cdiv(m, BLOCK) * BLOCK * width,
        CRT_DIGITS,
        PRODUCT_DIGITS,
        QUOTIENT_WEIGHTS,
    )
    value *= _reciprocal(tl.load(left_scales + row, row < m, 1.0))[:, None]
    value *= _reciprocal(tl.load(right_scales + column, column < n, 1.0))[None, :]
    inside = (row < m)[:, None] & (column < n)[None, :]
    tl.store(out + row[:, None] * stride + column[None, :], value, inside)
    if SYMMETRIC:
        tl.store(out + row[:, None] + column[None, :] * stride, value, inside)


@triton.jit
def mirror_lower(out, n, SIZE: tl.constexpr):
    """Copy the lower triangle of a contiguous out[n, n] over its upper one."""
    top, first = _corner(n, SIZE, SIZE)
    if first > top:
        return
    row, column = (top + tl.arange(0, SIZE))[:, None], (first + tl.arange(0, SIZE))[None, :]
    below = (column < row) & (row < n)
    tl.store(out + column * n + row, tl.load(out + row * n + column, below), below)
