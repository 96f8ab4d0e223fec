"""Tall blocks of vectors, shared out by rows: the small dense steps of an eigensolver, in FP64."""

from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

import hpcmix
from hpcmix import RowMatrix
from hpcmix.solvers.probes import gaussian

_MOST_PASSES = 8
_SHIFT = 1e-13  # of a Gram matrix's trace: above its rounding errors, so that it can be factored


def on_host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else array.get()


def random_block(like: RowMatrix, columns: int, seed: int) -> RowMatrix:
    shard, dtype = like.shard, like.local.dtype
    shape = len(like.local), columns * dtype.itemsize // 8
    return like.like(gaussian(shard.xp, shape, seed * shard.count + shard.index).view(dtype))


def column_dots(block: RowMatrix, other: RowMatrix) -> Any:
    """Their real parts."""
    terms = block.local.view(float) * other.local.view(float)
    sums = block.shard.xp.ones(len(terms)) @ terms  # CuPy's sum down columns is slow
    return block.shard.total(sums.reshape(block.shape[1], -1).sum(axis=1))


def column_norms(block: RowMatrix) -> Any:
    return block.shard.xp.sqrt(column_dots(block, block))


def overlaps(block: RowMatrix, other: RowMatrix) -> Any:
    """blockᴴ @ other, on every shard."""
    left = block.local.conj() if block.local.dtype.kind == "c" else block.local
    return block.shard.total(hpcmix.matmul(left.T, other.local, name="subspace"))


def combined(block: RowMatrix, weights: Any) -> RowMatrix:
    return block.like(hpcmix.matmul(block.local, weights, name="subspace"))


def joined(*blocks: RowMatrix) -> RowMatrix:
    return blocks[0].like(blocks[0].shard.xp.hstack([block.local for block in blocks]))


def columns(block: RowMatrix, which: slice) -> RowMatrix:
    return block.like(block.local[:, which])


def deflate(block: RowMatrix, basis: RowMatrix) -> None:
    """Take from `block` its part along an orthonormal basis."""
    if basis.shape[1]:
        block.local[...] -= combined(basis, overlaps(basis, block)).local


def inverse_factor(xp: ModuleType, gram: Any) -> Any:
    """L⁻¹, where L Lᴴ is this positive definite matrix."""
    solve = import_module("scipy.linalg" if xp is np else "cupyx.scipy.linalg").solve_triangular
    return solve(xp.linalg.cholesky(gram), xp.eye(len(gram), dtype=gram.dtype), lower=True)


def orthonormal(block: RowMatrix, locked: RowMatrix) -> RowMatrix:
    """The block's span, orthogonal to `locked`, by shifted Cholesky QR.

    A pass leaves an error of the squared condition number times FP64's, so the last one must start
    from columns that are nearly orthonormal.
    """
    shard, size = block.shard, block.shape[1]
    xp, identity = shard.xp, shard.xp.eye(size, dtype=block.local.dtype)
    for turn in range(_MOST_PASSES):
        deflate(block, locked)
        gram = overlaps(block, block)
        lengths = xp.sqrt(gram.diagonal().real).clip(1e-150)
        gram = gram / lengths / lengths[:, None]
        whole = turn or not locked.shape[1]  # a first deflation may have cancelled most digits
        last = whole and float(abs(gram - identity).sum(axis=1).max()) < 0.9
        root = inverse_factor(xp, gram if last else gram + _SHIFT * size * identity)
        block = combined(block, shard.agreed(root.conj().T / lengths[:, None]))
        if last:
            break
    return block


def rayleigh_ritz(basis: RowMatrix, image: RowMatrix) -> tuple[Any, RowMatrix, RowMatrix]:
    """The Ritz values, vectors and residuals of an orthonormal basis, given H times it."""
    shard, projected = basis.shard, overlaps(basis, image)
    found = shard.xp.linalg.eigh((projected + projected.conj().T) / 2)
    values, weights = map(shard.agreed, found)
    vectors, residuals = combined(basis, weights), combined(image, weights)
    residuals.local[...] -= vectors.local * values
    return values, vectors, residuals
