"""Kernels on plain FP64 matrices, which read from GPU memory whether they are to run."""

import triton
import triton.language as tl

from hpcmix.products.gpu.access import corner, load_parts, store_mirrored, store_parts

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
    SYMMETRY: tl.constexpr,
    PARTS: tl.constexpr,
    LEFT_ALONG: tl.constexpr,
    RIGHT_ALONG: tl.constexpr,
    SIZE: tl.constexpr,
    STEP: tl.constexpr,
):
    """out = left @ right.T, where `unless` points to zero. No sum has more than k terms.

    Every entry is summed in one order, so a matrix times its adjoint is exactly Hermitian.
    """
    top, first = corner(tl.program_id(0), n, SIZE, SIZE)
    if SYMMETRY != 0:
        if first > top:
            return
    if tl.load(unless) != 0:
        return
    sums = ()
    for _ in tl.static_range(PARTS * PARTS):
        sums += (tl.zeros((SIZE, SIZE), tl.float64),)
    for start in range(0, k, STEP):
        a = load_parts(left, top, start, m, k, left_stride, PARTS, LEFT_ALONG, SIZE, STEP)
        b = load_parts(right, start, first, k, n, right_stride, PARTS, not RIGHT_ALONG, STEP, SIZE)
        added = ()
        for at in tl.static_range(PARTS * PARTS):
            added += (tl.dot(a[at // PARTS], b[at % PARTS], sums[at], out_dtype=tl.float64),)
        sums = added
    if PARTS == 2:
        parts = (sums[0] - sums[3], sums[1] + sums[2])
    else:
        parts = sums
    store_parts(out, top, first, m, n, stride, parts, "lower" if SYMMETRY != 0 else "whole")
    if SYMMETRY != 0:
        store_mirrored(out, top, first, n, stride, parts, SYMMETRY)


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
        top, first = tile // across * SIZE, tile % across * SIZE
        a = load_parts(left, top, first, m, k, left_stride, PARTS, LEFT_ALONG, SIZE, SIZE)
        b = load_parts(right, top, first, m, k, right_stride, PARTS, RIGHT_ALONG, SIZE, SIZE)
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
    if SYMMETRY < 0:
        if tl.max(tl.load(flags + tl.arange(0, FLAGS))) != 0:
            return
    across = tl.cdiv(n, SIZE).to(tl.int32)
    for tile in range(tl.program_id(0), across * across, tl.num_programs(0)):
        top, first = corner(tile, n, SIZE, SIZE)
        if first <= top:
            parts = load_parts(out, top, first, n, n, stride, PARTS, True, SIZE, SIZE)
            store_mirrored(out, top, first, n, stride, parts, SYMMETRY)
            if SYMMETRY < 0:
                row = top + tl.arange(0, SIZE)
                tl.store(out + 2 * row * (stride + 1) + 1, 0.0, (row < n) & (first == top))
