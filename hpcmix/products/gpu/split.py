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
    to_bits,
)

WORD_BITS = tl.constexpr(tables.WORD_BITS)
LEAST_MAGNITUDE = tl.constexpr(scan.LEAST_MAGNITUDE)

# Adding this rounds a double to an integer, which then stands in its low word with 2^31 added.
ROUND = tl.constexpr(1.5 * 2.0**52 + 2.0**31)


@triton.jit
def _place(blocks, steps, ALONG_ROWS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """This program's rows and columns, their offsets in a plane, and a plane's size."""
    program = tl.program_id(0)
    if ALONG_ROWS:
        across = steps * (DEPTH // COLUMNS)
        top, first = program // across * ROWS, program % across * COLUMNS
    else:
        down = blocks * (BLOCK // ROWS)
        top, first = program % down * ROWS, program // down * COLUMNS
    tile = (top // BLOCK).to(tl.int64) * steps + first // DEPTH
    start = tile * (BLOCK * DEPTH) + top % BLOCK * DEPTH
    start += first // COLUMNS % (DEPTH // COLUMNS) * COLUMNS
    offset = start + (tl.arange(0, ROWS)[:, None] * DEPTH + tl.arange(0, COLUMNS)[None, :])
    row, column = top.to(tl.int64) + tl.arange(0, ROWS), first.to(tl.int64) + tl.arange(0, COLUMNS)
    return row, column, offset, blocks.to(tl.int64) * steps * (BLOCK * DEPTH)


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
def split_residues(
    x,
    scales,
    out,
    folding,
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
    HIDE: tl.constexpr = 0,
):
    """The residues of Strassen's SUMS of CUTS² pieces, each of `height` rows, for each plane."""
    row, column, offset, plane_size = _place(blocks, steps, ALONG_ROWS or HIDE == 1, ROWS, COLUMNS)
    words = ()
    for down in tl.static_range(CUTS):
        rows, end = row + down * height, tl.minimum(m, (down + 1) * height)
        scale = tl.load(scales + rows, rows < end, 0.0)[:, None]
        for across in tl.static_range(CUTS):
            columns = column + across * steps * DEPTH
            parts = load_parts(x, rows, columns, end, k, stride, PARTS, ALONG_ROWS)
            for part in tl.static_range(PARTS):
                words += _words(parts[part] * scale, WORDS)

    for _plane in range(planes):
        negated, reciprocal = tl.load(folding), tl.load(folding + 1).to(tl.float32, bitcast=True)
        start, lift = tl.load(folding + 2), tl.load(folding + 3)
        weights = ()
        for word in tl.static_range(PARTS * WORDS):
            weights += (tl.load(folding + 4 + word),)
        folds = ()
        for piece in tl.static_range(CUTS * CUTS):
            fold = start
            for word in tl.static_range(PARTS * WORDS):
                fold = dot_bytes(words[piece * PARTS * WORDS + word], weights[word], fold)
            folds += (fold,)
        for product in tl.static_range(len(SUMS)):
            total = signed_sum(lift, folds, 0, SUMS[product][0], SUMS[product][1])
            # Read as a subnormal float, the total is rounded to a whole quotient by this product.
            quotient = total.to(tl.float32, bitcast=True) * reciprocal
            residue = total + quotient.to(tl.int32, bitcast=True) * negated
            tl.store(out + offset, residue.to(tl.int8))
            out += plane_size
        folding += 4 + PARTS * WORDS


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
    row, column, offset, plane_size = _place(blocks, steps, ALONG_ROWS, ROWS, COLUMNS)
    scale = tl.load(scales + row, row < m, 0.0)[:, None]
    parts = load_parts(x, row, column, m, k, stride, PARTS, ALONG_ROWS)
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
