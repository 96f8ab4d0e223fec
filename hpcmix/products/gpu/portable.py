"""The INT8 product of residue planes, in plain Triton for any GPU with INT8 tensor cores."""

import triton
import triton.language as tl

from hpcmix.products import choice
from hpcmix.products.gpu import layout

BLOCK = tl.constexpr(choice.BLOCK)
DEPTH = tl.constexpr(layout.DEPTH)
TILE_ROWS = tl.constexpr(layout.TILE_ROWS)
QUOTIENT_SHIFT = tl.constexpr(layout.QUOTIENT_SHIFT)

# Half a depth step at a time, so that three stages fit the smallest shared memory, 99 KiB.
HALF = tl.constexpr(layout.DEPTH // 2)


@triton.jit
def locate(work, tiles, tile_count):
    """The plane, first row and first column of a piece of work."""
    tile = tiles + 2 * (work % tile_count)
    return work // tile_count, tl.load(tile), tl.load(tile + 1)


@triton.jit
def operand_line(plane, row, blocks, steps):
    """Where a row's first depth step lies, in lines of DEPTH bytes. Steps are BLOCK lines apart."""
    return (plane * blocks + row // BLOCK) * steps * BLOCK + row % BLOCK


@triton.jit
def reduction(reductions, plane):
    """A row of `layout.reduction_table`: p, the value that sums start from, and ⌈2^39 / p⌉."""
    entry = reductions + 3 * plane
    return tl.load(entry), tl.load(entry + 1).to(tl.int32, bitcast=True), tl.load(entry + 2)


@triton.jit
def reduce(sums, modulus, inverse):
    """Positive sums mod p, as unsigned bytes."""
    positive = sums.to(tl.uint32, bitcast=True)
    quotient = (positive.to(tl.uint64) * inverse) >> (32 + QUOTIENT_SHIFT)
    return (positive - quotient.to(tl.uint32) * modulus).to(tl.uint8)


@triton.jit
def multiply_planes(
    left, right, out, reductions, tiles, tile_count, left_blocks, right_blocks, steps, start, stop
):
    """One tile of one plane for each program, over the depth steps [start, stop)."""
    plane, top, first = locate(tl.program_id(0), tiles, tile_count)
    row, column, depth = tl.arange(0, TILE_ROWS), tl.arange(0, BLOCK), tl.arange(0, HALF)
    left += operand_line(plane, top, left_blocks, steps).to(tl.int64) * DEPTH
    right += operand_line(plane, first, right_blocks, steps).to(tl.int64) * DEPTH
    modulus, bias, inverse = reduction(reductions, plane)
    sums = tl.zeros((TILE_ROWS, BLOCK), tl.int32) + bias
    for half in range(2 * start, 2 * stop):
        offset = tl.cast(half // 2, tl.int64) * (BLOCK * DEPTH) + half % 2 * HALF
        a = tl.load(left + offset + row[:, None] * DEPTH + depth[None, :])
        b = tl.load(right + offset + column[None, :] * DEPTH + depth[:, None])
        sums = tl.dot(a, b, sums, out_dtype=tl.int32)
    line = (plane * left_blocks * BLOCK + top + row).to(tl.int64)
    out += (line[:, None] * right_blocks + first // BLOCK) * BLOCK + column[None, :]
    tl.store(out, reduce(sums, modulus, inverse))
