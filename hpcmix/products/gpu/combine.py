"""Kernels that write an FP64 result from planes in the product layout."""

import triton
import triton.language as tl

from hpcmix.products.gpu import tables
from hpcmix.products.gpu.access import (
    BLOCK,
    corner,
    from_bits,
    signed_sum,
    store_mirrored,
    store_parts,
    unscaled,
    within,
)

SUM_GAIN = tl.constexpr(tables.SUM_GAIN)


@triton.jit
def _rebuild(sums, FIRST: tl.constexpr, table, DIGITS: tl.constexpr, RADIX: tl.constexpr):
    """The integer with these weighted sums. Every step is exact until the digits are joined."""
    quotient = 0.5
    for place in tl.static_range(DIGITS):
        quotient += sums[FIRST + place] * (tl.load(table + DIGITS + place) * SUM_GAIN)
    quotient = tl.floor(quotient)

    digits = ()
    value = sums[FIRST] * SUM_GAIN - quotient * tl.load(table)
    for place in tl.static_range(1, DIGITS):
        carry = tl.floor(value * (1.0 / RADIX))
        digits = (value - carry * RADIX,) + digits
        value = (sums[FIRST + place] * SUM_GAIN - quotient * tl.load(table + place)) + carry
    lost = tl.zeros_like(value)
    for place in tl.static_range(DIGITS - 1):
        joined = value * RADIX + digits[place]
        lost = lost * RADIX + ((value * RADIX - joined) + digits[place])
        value = joined
    return value + lost


@triton.jit
def _weighted_sums(
    residues,
    offset,
    plane_size,
    table,
    reductions,
    count,
    SUMS: tl.constexpr,
    EACH: tl.constexpr,
    DIGITS: tl.constexpr,
    PARTS: tl.constexpr,
    GROUP: tl.constexpr,
    STAGES: tl.constexpr,
):
    """For the SUMS of each modulus's EACH planes, their total weight in every digit."""
    sums = ()
    for _ in tl.static_range(len(SUMS) * DIGITS):
        sums += (tl.zeros(offset.shape, tl.float64),)
    for group in tl.range(0, count, GROUP, num_stages=STAGES):
        for member in tl.static_range(GROUP):
            modulus = tl.cast(group + member, tl.int32)
            present = tl.minimum(modulus, count - 1)  # beyond the last, weights are zero
            planes = ()
            for plane in tl.static_range(EACH):
                byte = tl.load(residues + (present * EACH + plane) * plane_size + offset)
                planes += (byte.to(tl.int32),)
            multiple = tl.load(reductions + 3 * EACH * present).to(tl.int32)
            added = ()
            for at in tl.static_range(len(SUMS)):
                total = signed_sum(0, planes, multiple, SUMS[at][0], SUMS[at][1])
                residue = from_bits(total.to(tl.uint32, bitcast=True).to(tl.uint64))
                weights = table + (modulus * PARTS + at % PARTS + 2) * DIGITS
                for place in tl.static_range(DIGITS):
                    added += (sums[at * DIGITS + place] + residue * tl.load(weights + place),)
            sums = added
    return sums


@triton.jit
def combine_residues(
    residues,
    left_scales,
    right_scales,
    out,
    table,
    reductions,
    m,
    n,
    stride,
    height,
    width,
    count,
    SUMS: tl.constexpr,
    EACH: tl.constexpr,
    CUTS: tl.constexpr,
    DIGITS: tl.constexpr,
    RADIX: tl.constexpr,
    PARTS: tl.constexpr,
    SYMMETRY: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    GROUP: tl.constexpr,
    STAGES: tl.constexpr,
):
    """Write the CUTS² pieces of out[m, n], each height by width, from EACH planes a modulus.

    With SYMMETRY, only the lower part is read.
    """
    top, first = corner(tl.program_id(0), width, ROWS, COLUMNS)
    if SYMMETRY != 0:
        if first >= top + ROWS:
            return
    line = tl.cdiv(width, BLOCK) * BLOCK
    plane_size = tl.cdiv(height, BLOCK) * BLOCK * line
    row, column = top + tl.arange(0, ROWS), first + tl.arange(0, COLUMNS)
    offset = row[:, None] * line + column[None, :]
    sums = _weighted_sums(
        residues, offset, plane_size, table, reductions, count,
        SUMS, EACH, DIGITS, PARTS, GROUP, STAGES,
    )  # fmt: skip
    # Every value before any store, so that the tables are loaded once.
    values = ()
    for at in tl.static_range(len(SUMS)):
        down, across = at // PARTS // CUTS, at // PARTS % CUTS
        value = _rebuild(sums, at * DIGITS, table, DIGITS, RADIX)
        rows, columns = row + down * height, column + across * width
        values += (unscaled(value, left_scales, right_scales, rows, columns, m, n),)
    for at in tl.static_range(CUTS * CUTS):
        down, across = at // CUTS, at % CUTS
        parts = ()
        for part in tl.static_range(PARTS):
            parts += (values[at * PARTS + part],)
        if SYMMETRY != 0:
            store_parts(out, top, first, m, n, stride, parts, "lower")
            store_mirrored(out, top, first, n, stride, parts, SYMMETRY)
        else:
            end = tl.minimum(n, (across + 1) * width)
            at_row, at_column = top + down * height, first + across * width
            store_parts(out, at_row, at_column, m, end, stride, parts, "whole")


@triton.jit
def combine_sums(
    sums,
    left_scales,
    right_scales,
    out,
    count,
    m,
    n,
    stride,
    chunks,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Write out[m, n] from [diagonal, chunk] planes. Each diagonal is worth 256 of the next."""
    top, first = corner(tl.program_id(0), n, ROWS, COLUMNS)
    row, column = top + tl.arange(0, ROWS), first + tl.arange(0, COLUMNS)
    line = tl.cdiv(n, BLOCK) * BLOCK
    plane_size = tl.cdiv(m, BLOCK) * BLOCK * line
    sums += row[:, None] * line + column[None, :]
    value, lost = tl.zeros((ROWS, COLUMNS), tl.float64), tl.zeros((ROWS, COLUMNS), tl.float64)
    slices = tl.load(count)
    for turn in range(slices):
        diagonal = tl.zeros((ROWS, COLUMNS), tl.float64)
        for chunk in range(chunks):
            diagonal += tl.load(sums + ((slices - 1 - turn) * chunks + chunk) * plane_size)
        lower = value * (1.0 / 256)
        value = diagonal + lower
        kept = value - diagonal
        lost = lost * (1.0 / 256) + ((diagonal - (value - kept)) + (lower - kept))
    value = unscaled(value + lost, left_scales, right_scales, row, column, m, n)
    tl.store(out + row[:, None] * stride + column[None, :], value, within(row, column, m, n))
