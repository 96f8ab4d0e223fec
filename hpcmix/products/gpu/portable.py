"""Products of planes, in plain Triton for any GPU with INT8 tensor cores."""

import triton
import triton.language as tl

from hpcmix.products import shape
from hpcmix.products.gpu import tables
from hpcmix.products.gpu.access import BLOCK, DEPTH, swizzled

TILE_ROWS = tl.constexpr(shape.TILE_ROWS)
QUOTIENT_SHIFT = tl.constexpr(tables.QUOTIENT_SHIFT)

CHUNK_STEPS = tl.constexpr(shape.CHUNK // shape.DEPTH)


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
    """A row of `tables.reductions`: q, the value that sums start from, and ⌈2^39 / q⌉."""
    entry = reductions + 3 * plane
    return tl.load(entry), tl.load(entry + 1).to(tl.int32, bitcast=True), tl.load(entry + 2)


@triton.jit
def reduce(sums, modulus, inverse):
    """Positive sums mod q, as unsigned bytes."""
    positive = sums.to(tl.uint32, bitcast=True)
    quotient = (positive.to(tl.uint64) * inverse) >> (32 + QUOTIENT_SHIFT)
    return (positive - quotient.to(tl.uint32) * modulus).to(tl.uint8)


@triton.jit
def _accumulate(sums, left, right, left_line, right_line, run, RUN: tl.constexpr):
    """Add the product of one run of a depth step. Shorter runs need less shared memory."""
    depth = tl.cast(run, tl.int32) % (DEPTH // RUN) * RUN + tl.arange(0, RUN)
    left += left_line.to(tl.int64) * DEPTH
    right += right_line.to(tl.int64) * DEPTH
    a = tl.load(left + swizzled(tl.arange(0, TILE_ROWS)[:, None], depth[None, :]))
    b = tl.trans(tl.load(right + swizzled(tl.arange(0, BLOCK)[:, None], depth[None, :])))
    if a.dtype == tl.uint16:
        a, b = a.to(tl.bfloat16, bitcast=True), b.to(tl.bfloat16, bitcast=True)
    return tl.dot(a, b, sums, out_dtype=sums.dtype)


@triton.jit
def _tile_offsets(plane, top, first, left_blocks, right_blocks):
    line = (plane * left_blocks * BLOCK + top + tl.arange(0, TILE_ROWS)).to(tl.int64)
    return (line[:, None] * right_blocks + first // BLOCK) * BLOCK + tl.arange(0, BLOCK)[None, :]


@triton.jit
def multiply_planes(
    left,
    right,
    out,
    reductions,
    tiles,
    tile_count,
    left_blocks,
    right_blocks,
    steps,
    start,
    stop,
    swap,
    RUN: tl.constexpr,
):
    """One tile of one plane of residues for each program, over the depth steps [start, stop).

    With swap = 1 the right's planes change places in pairs, which conjugates it.
    """
    plane, top, first = locate(tl.program_id(0), tiles, tile_count)
    left_line = operand_line(plane, top, left_blocks, steps)
    right_line = operand_line(plane ^ swap, first, right_blocks, steps)
    modulus, bias, inverse = reduction(reductions, plane)
    sums = tl.zeros((TILE_ROWS, BLOCK), tl.int32) + bias
    for run in range(start * (DEPTH // RUN), stop * (DEPTH // RUN)):
        ahead = tl.cast(run, tl.int32) // (DEPTH // RUN) * BLOCK
        sums = _accumulate(sums, left, right, left_line + ahead, right_line + ahead, run, RUN)
    out += _tile_offsets(plane, top, first, left_blocks, right_blocks)
    tl.store(out, reduce(sums, modulus, inverse))


@triton.jit
def multiply_slices(
    left,
    right,
    out,
    count,
    tiles,
    tile_count,
    left_blocks,
    right_blocks,
    steps,
    chunks,
    RUN: tl.constexpr,
):
    """One tile of a chunk of a diagonal d: the products of slices i and d - i, end to end."""
    plane, top, first = locate(tl.program_id(0), tiles, tile_count)
    diagonal, start = plane // chunks, plane % chunks * CHUNK_STEPS
    if diagonal >= tl.load(count):
        return
    stop = tl.minimum(start + CHUNK_STEPS, (diagonal + 1) * steps)
    sums = tl.zeros((TILE_ROWS, BLOCK), out.dtype.element_ty)
    for run in range(start * (DEPTH // RUN), stop * (DEPTH // RUN)):
        step = tl.cast(run, tl.int32) // (DEPTH // RUN)
        pair, ahead = step // steps, step % steps * BLOCK
        left_line = operand_line(pair, top, left_blocks, steps) + ahead
        right_line = operand_line(diagonal - pair, first, right_blocks, steps) + ahead
        sums = _accumulate(sums, left, right, left_line, right_line, run, RUN)
    tl.store(out + _tile_offsets(plane, top, first, left_blocks, right_blocks), sums)
