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
def corner(n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """The first row and column of this program's tile, among those that cover n columns."""
    across = tl.cdiv(n, COLUMNS).to(tl.int32)
    program = tl.program_id(0)
    return (program // across).to(tl.int64) * ROWS, (program % across).to(tl.int64) * COLUMNS


@triton.jit
def within(row, column, m, n):
    return (row < m)[:, None] & (column < n)[None, :]


@triton.jit
def load_parts(x, row, column, m, k, stride, PARTS: tl.constexpr, ALONG_ROWS: tl.constexpr):
    """Zeros stand for what lies outside x[m, k]."""
    if ALONG_ROWS:
        offset = row[:, None] * stride + column[None, :]
    else:
        offset = row[:, None] + column[None, :] * stride
    inside = within(row, column, m, k)
    if PARTS == 1:
        parts = (tl.load(x + offset, inside, 0.0),)
    else:
        pairs = x + (2 * offset[:, :, None] + tl.arange(0, 2)[None, None, :])
        real, imaginary = tl.split(tl.load(pairs, inside[:, :, None], 0.0))
        parts = (real, imaginary)
    return parts


@triton.jit
def store_parts(out, offset, parts, inside, SIGN: tl.constexpr):
    """Imaginary parts are multiplied by SIGN."""
    if len(parts) == 1:
        tl.store(out + offset, parts[0], inside)
    else:
        pairs = out + (2 * offset[:, :, None] + tl.arange(0, 2)[None, None, :])
        tl.store(pairs, tl.join(parts[0], parts[1] * SIGN), inside[:, :, None])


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
