"""Kernels that turn a scaled FP64 operand into planes, padding included, in the operand layout."""

import triton
import triton.language as tl

from hpcmix.products import scan
from hpcmix.products.gpu import tables
from hpcmix.products.gpu.access import (
    BLOCK,
    DEPTH,
    from_bits,
    load_parts,
    signed_sum,
    size_bits,
    swizzled,
    to_bits,
)

WORD_BITS = tl.constexpr(tables.WORD_BITS)
EXPONENT_MASK = tl.constexpr(scan.EXPONENT_MASK)
LEAST_MAGNITUDE = tl.constexpr(scan.LEAST_MAGNITUDE)

# Adding this rounds a double to an integer, which then stands in its low word with 2^31 added.
ROUND = tl.constexpr(1.5 * 2.0**52 + 2.0**31)


@triton.jit
def _place(tile, blocks, steps, DOWN: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """A tile's first row and column, its offsets in a plane, and a plane's size.

    Tiles are numbered across, or DOWN one depth step at a time.
    """
    in_step, within_step = DEPTH // COLUMNS, tile % (DEPTH // COLUMNS)
    tile, down = tile // in_step, blocks * (BLOCK // ROWS)
    if DOWN:
        top, step = tile % down * ROWS, tile // down
    else:
        top, step = tile // steps * ROWS, tile % steps
    row, depth = top % BLOCK + tl.arange(0, ROWS), within_step * COLUMNS + tl.arange(0, COLUMNS)
    start = ((top // BLOCK).to(tl.int64) * steps + step) * (BLOCK * DEPTH)
    offset = start + swizzled(row[:, None], depth[None, :])
    first = step.to(tl.int64) * DEPTH + within_step * COLUMNS
    return top.to(tl.int64), first, offset, blocks.to(tl.int64) * steps * (BLOCK * DEPTH)


@triton.jit
def _words(value, COUNT: tl.constexpr):
    """round(value), lowest word first."""
    words = ()
    for place in tl.static_range(COUNT - 1, -1, -1):
        rounded = value * 2.0 ** (-WORD_BITS * place) + ROUND
        value -= (rounded - ROUND) * 2.0 ** (WORD_BITS * place)
        words = (to_bits(rounded).to(tl.int32),) + words
    return words


@triton.jit
def dot_bytes(unsigned, signed, total):
    """`total` plus the dot product of two words' bytes."""
    return tl.inline_asm_elementwise(
        "dp4a.u32.s32 $0, $1, $2, $3;", "=r,r,r,r", [unsigned, signed, total], tl.int32, True, 1
    )


@triton.jit
def _constants(row, COUNT: tl.constexpr):
    values = ()
    for at in tl.static_range(COUNT):
        values += (tl.load(row + at),)
    return values


@triton.jit
def _store_residues(
    out,
    offset,
    plane_size,
    words,
    folding,
    planes,
    SUMS: tl.constexpr,
    EACH: tl.constexpr,
):
    """For each plane, the SUMS of pieces that have EACH of the words."""
    ahead = _constants(folding, 5 + EACH)
    for plane in range(planes):
        negated, reciprocal = ahead[0], ahead[1].to(tl.float32, bitcast=True)
        start, lift, shift, constants = ahead[2], ahead[3], ahead[4], ahead
        ahead = _constants(folding + tl.minimum(plane + 1, planes - 1) * (5 + EACH), 5 + EACH)
        folds = ()
        for piece in tl.static_range(len(words) // EACH):
            fold = start
            for word in tl.static_range(EACH):
                fold = dot_bytes(words[piece * EACH + word], constants[5 + word], fold)
            folds += (fold,)
        for product in tl.static_range(len(SUMS)):
            total = signed_sum(lift, folds, 0, SUMS[product][0], SUMS[product][1])
            # Read as a subnormal float, the total is rounded to a whole quotient by this product.
            # It must be an FMA: ptxas 12.8 merges a plain one with the integer product after it.
            quotient = tl.fma((total - shift).to(tl.float32, bitcast=True), reciprocal, 0.0)
            residue = total + quotient.to(tl.int32, bitcast=True) * negated
            tl.store(out + product * plane_size + offset, residue.to(tl.int8))
        out += len(SUMS) * plane_size


@triton.jit
def split_residues(
    x,
    norms,
    scales,
    out,
    folding,
    limit_bits,
    m,
    k,
    stride,
    height,
    blocks,
    steps,
    planes,
    SUMS: tl.constexpr,
    CUTS: tl.constexpr,
    WORDS: tl.constexpr,
    PARTS: tl.constexpr,
    ALONG_ROWS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DOWN: tl.constexpr,
):
    """The residues of Strassen's SUMS of CUTS² pieces, each of `height` rows, for each plane.

    It writes the `scales` too, to save the host a launch.
    """
    top, first, offset, plane_size = _place(tl.program_id(0), blocks, steps, DOWN, ROWS, COLUMNS)
    words = ()
    for down in tl.static_range(CUTS):
        at, end = top + down * height, tl.minimum(m, (down + 1) * height)
        row = at + tl.arange(0, ROWS)
        norm = tl.load(norms + row, row < end, 1.0)
        scale = from_bits(limit_bits - to_bits(norm) & EXPONENT_MASK)
        tl.store(scales + row, scale, (row < end) & (first == 0))
        for across in tl.static_range(CUTS):
            left = first + across * steps * DEPTH
            parts = load_parts(x, at, left, end, k, stride, PARTS, ALONG_ROWS, ROWS, COLUMNS)
            for part in tl.static_range(PARTS):
                words += _words(parts[part] * scale[:, None], WORDS)
    _store_residues(out, offset, plane_size, words, folding, planes, SUMS, PARTS * WORDS)


@triton.jit
def split_slices(
    x,
    scales,
    out,
    count,
    m,
    k,
    stride,
    blocks,
    steps,
    FORM: tl.constexpr,
    PARTS: tl.constexpr,
    ALONG_ROWS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """The planes that `Backend.slices` defines. `count` points to their number."""
    top, first, offset, plane_size = _place(tl.program_id(0), blocks, steps, False, ROWS, COLUMNS)
    row = top + tl.arange(0, ROWS)
    scale = tl.load(scales + row, row < m, 0.0)[:, None]
    parts = load_parts(x, top, first, m, k, stride, PARTS, ALONG_ROWS, ROWS, COLUMNS)
    if FORM == "magnitudes":
        size = from_bits(size_bits(parts))
        scaled = tl.maximum((size * scale).to(tl.float32), LEAST_MAGNITUDE)
        bits = tl.where((size > 0) & (scale > 0), scaled.to(tl.int32, bitcast=True) >> 16, 0)
        tl.store(out + offset, bits.to(tl.uint16))
    elif FORM == "halves":
        tl.store(out + offset, (parts[0] * scale).to(tl.float32).to(tl.float16))
    else:
        slices = tl.load(count).to(tl.int64)
        value = parts[0] * scale * from_bits((1023 + 8 * (slices - 1)) << 52)
        nudge = tl.where(value < 0, -(2.0**52), 2.0**52).to(tl.float64)
        value = tl.where(tl.abs(value) < 2.0**52, (value + nudge) - nudge, value)
        for place in range(slices):
            above = tl.floor(value * (1.0 / 256))
            unsigned = to_bits((value - above * 256) + ROUND).to(tl.int32) & 255
            value = above + (unsigned >> 7)
            tl.store(out + (slices - 1 - place) * plane_size + offset, unsigned.to(tl.int8))
