"""What the kernels share: finding a program's tile, and reading and writing FP64 matrices.

A matrix is contiguous along its rows (ALONG_ROWS) or its columns, and comes with the stride of the
other axis. A tile of it is a tuple of PARTS tensors: two if it is complex.
"""

import triton
import triton.language as tl

from hpcmix.products import scan, shape

BLOCK = tl.constexpr(shape.BLOCK)
DEPTH = tl.constexpr(shape.DEPTH)
DIAGONAL = tl.constexpr(scan.DIAGONAL)
MAGNITUDE = tl.constexpr(0x7FFFFFFFFFFFFFFF)


@triton.jit
def from_bits(bits):
    return bits.to(tl.float64, bitcast=True)


@triton.jit
def to_bits(value):
    return value.to(tl.int64, bitcast=True)


@triton.jit
def corner(tile, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """The first row and column of a tile, among those that cover n columns."""
    across = tl.cdiv(n, COLUMNS).to(tl.int32)
    return (tile // across).to(tl.int64) * ROWS, (tile % across).to(tl.int64) * COLUMNS


@triton.jit
def within(row, column, m, n):
    return (row < m)[:, None] & (column < n)[None, :]


@triton.jit
def swizzled(row, depth):
    """Offsets within a depth step of the operand layout. `depth` is whole runs of 16."""
    return tl.max_contiguous(
        tl.multiple_of(row * DEPTH + (depth ^ (row % 8 * 16)), [1, 16]), [1, 16]
    )


@triton.jit
def _window(top, first, stride, PARTS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """The row, column and offset of each double in a tile of a matrix that lies along its rows."""
    row = (tl.arange(0, ROWS).to(tl.int64) + top)[:, None]
    across = (tl.arange(0, COLUMNS * PARTS).to(tl.int64) + first * PARTS)[None, :]
    return row, across // PARTS, row * (stride * PARTS) + across


@triton.jit
def turned(parts):
    result = ()
    for part in tl.static_range(len(parts)):
        result += (tl.trans(parts[part]),)
    return result


@triton.jit
def load_parts(
    x,
    top,
    first,
    m,
    k,
    stride,
    PARTS: tl.constexpr,
    ALONG_ROWS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """The tile at (top, first). Zeros stand for what lies outside x[m, k]."""
    if ALONG_ROWS:
        row, column, offset = _window(top, first, stride, PARTS, ROWS, COLUMNS)
        doubles = tl.load(x + offset, (row < m) & (column < k), 0.0)
        if PARTS == 1:
            parts = (doubles,)
        else:
            real, imaginary = tl.split(tl.reshape(doubles, (ROWS, COLUMNS, 2)))
            parts = (real, imaginary)
    else:
        parts = turned(load_parts(x, first, top, k, m, stride, PARTS, True, COLUMNS, ROWS))
    return parts


@triton.jit
def store_parts(out, top, first, m, n, stride, parts, TRIANGLE: tl.constexpr):
    """Write what lies in the "lower", strictly "upper" or "whole" TRIANGLE of out[m, n]."""
    row, column, offset = _window(
        top, first, stride, len(parts), parts[0].shape[0], parts[0].shape[1]
    )
    inside = (row < m) & (column < n)
    if TRIANGLE == "lower":
        inside &= column <= row
    if TRIANGLE == "upper":
        inside &= column > row
    if len(parts) == 1:
        tl.store(out + offset, parts[0], inside)
    else:
        tl.store(out + offset, tl.interleave(parts[0], parts[1]), inside)


@triton.jit
def store_mirrored(out, top, first, n, stride, parts, SYMMETRY: tl.constexpr):
    """Write the image of a tile's strictly lower part in the upper triangle of out[n, n]."""
    if len(parts) == 2:
        parts = (parts[0], parts[1] * SYMMETRY)
    store_parts(out, first, top, n, n, stride, turned(parts), "upper")


@triton.jit
def size_bits(parts):
    """The bits of each entry's size, as `hpcmix.products.scan` defines it."""
    bits = to_bits(parts[0]) & MAGNITUDE
    if len(parts) == 2:
        slanted = (tl.abs(parts[0]) + tl.abs(parts[1])) * DIAGONAL
        bits = tl.maximum(bits, to_bits(parts[1]) & MAGNITUDE)
        bits = tl.maximum(bits, to_bits(slanted) & MAGNITUDE)
    return bits


@triton.jit
def signed_sum(start, terms, offset, ADDED: tl.constexpr, SUBTRACTED: tl.constexpr):
    """One of `strassen.sums`, with `offset` added for each term that is subtracted."""
    for at in tl.static_range(len(terms)):
        if (ADDED >> at) & 1:
            start += terms[at]
        if (SUBTRACTED >> at) & 1:
            start += offset - terms[at]
    return start


@triton.jit
def unscaled(value, left_scales, right_scales, row, column, m, n):
    """Divides by powers of two, whose reciprocals take one subtraction."""
    left = tl.load(left_scales + row, row < m, 1.0)
    right = tl.load(right_scales + column, column < n, 1.0)
    value *= from_bits(0x7FE0000000000000 - to_bits(left))[:, None]
    return value * from_bits(0x7FE0000000000000 - to_bits(right))[None, :]
