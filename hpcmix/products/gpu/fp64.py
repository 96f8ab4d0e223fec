"""Kernels on plain FP64 matrices, which read from GPU memory whether they are to run."""

import triton
import triton.language as tl

from hpcmix.products.gpu.access import corner, load_parts, store_parts, within

FLAGS = tl.constexpr(512)
"""The programs of `compare_rows`."""


@triton.jit
def multiply_fp64(
    left,
    right,
    out,
    unless,
    m,
    n,
    k,
    left_stride,
    right_stride,
    stride,
    PARTS: tl.constexpr,
    LEFT_ALONG: tl.constexpr,
    RIGHT_ALONG: tl.constexpr,
    SIZE: tl.constexpr,
    STEP: tl.constexpr,
):
    """out = left @ right.T, where `unless` points to zero. No sum has more than k terms."""
    if tl.load(unless) != 0:
        return
    top, first = corner(n, SIZE, SIZE)
    row, column = top + tl.arange(0, SIZE), first + tl.arange(0, SIZE)
    sums = ()
    for _ in tl.static_range(PARTS * PARTS):
        sums += (tl.zeros((SIZE, SIZE), tl.float64),)
    for start in range(0, k, STEP):
        depth = tl.arange(0, STEP).to(tl.int64) + start
        a = load_parts(left, row, depth, m, k, left_stride, PARTS, LEFT_ALONG)
        b = load_parts(right, depth, column, k, n, right_stride, PARTS, not RIGHT_ALONG)
        added = ()
        for at in tl.static_range(PARTS * PARTS):
            added += (tl.dot(a[at // PARTS], b[at % PARTS], sums[at], out_dtype=tl.float64),)
        sums = added
    if PARTS == 2:
        parts = (sums[0] - sums[3], sums[1] + sums[2])
    else:
        parts = sums
    store_parts(out, row[:, None] * stride + column[None, :], parts, within(row, column, m, n), 1)


@triton.jit
def compare_rows(
    left,
    right,
    flags,
    m,
    k,
    left_stride,
    right_stride,
    PARTS: tl.constexpr,
    LEFT_ALONG: tl.constexpr,
    RIGHT_ALONG: tl.constexpr,
    SIZE: tl.constexpr,
):
    """Each program flags whether its tiles of `left` differ from the conjugate of `right`."""
    across = tl.cdiv(k, SIZE)
    tile, differs = tl.program_id(0).to(tl.int64), tl.zeros((), tl.int32)
    while (tile < tl.cdiv(m, SIZE) * across) & (differs == 0):
        row = tile // across * SIZE + tl.arange(0, SIZE)
        column = tile % across * SIZE + tl.arange(0, SIZE)
        a = load_parts(left, row, column, m, k, left_stride, PARTS, LEFT_ALONG)
        b = load_parts(right, row, column, m, k, right_stride, PARTS, RIGHT_ALONG)
        equal = a[0] == b[0]
        if PARTS == 2:
            equal &= a[1] == -b[1]
        differs = tl.max(tl.where(equal, 0, 1))
        tile += FLAGS
    tl.store(flags + tl.program_id(0), differs)


@triton.jit
def mirror_lower(
    out, flags, n, stride, PARTS: tl.constexpr, SYMMETRY: tl.constexpr, SIZE: tl.constexpr
):
    """Make out[n, n] symmetric or Hermitian from its lower triangle, unless a flag is set."""
    top, first = corner(n, SIZE, SIZE)
    if first > top:
        return
    if SYMMETRY < 0:
        if tl.max(tl.load(flags + tl.arange(0, FLAGS))) != 0:
            return
    row, column = top + tl.arange(0, SIZE), first + tl.arange(0, SIZE)
    parts = load_parts(out, row, column, n, n, stride, PARTS, True)
    below = (column[None, :] < row[:, None]) & (row < n)[:, None]
    store_parts(out, column[None, :] * stride + row[:, None], parts, below, SYMMETRY)
    if SYMMETRY < 0:
        tl.store(out + 2 * row * (stride + 1) + 1, 0.0, (row < n) & (first == top))
