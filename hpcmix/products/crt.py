"""Carrying out an emulation: in blocks that fit the workspace, with FP64 for what it leaves out."""

import numpy as np

from hpcmix.core.arrays import Array, ceil_div, runs
from hpcmix.core.errors import DeviceError, InputError
from hpcmix.products.backend import Backend
from hpcmix.products.choice import BLOCK, Emulation, Shape
from hpcmix.products.operand import Operand


def _padded(count: int) -> int:
    return BLOCK * ceil_div(count, BLOCK)


def plane_bytes(shape: Shape, planes: int, size: int) -> int:
    """The memory for residues when at most `size` rows of each operand are in work at once."""
    m, n = _padded(min(size, shape.m)), _padded(min(size, shape.n))
    return planes * ((m + n) * _padded(shape.k) + m * n)


def _block_rows(shape: Shape, planes: int, workspace: int) -> int:
    """The size of the fewest equal blocks that fit the workspace, or else of the smallest."""
    longest = max(shape.m, shape.n)
    sizes = (_padded(ceil_div(longest, parts)) for parts in range(1, ceil_div(longest, BLOCK)))
    return next((size for size in sizes if plane_bytes(shape, planes, size) <= workspace), BLOCK)


def _emulate_blocks(
    backend: Backend, left: Operand, right: Operand, planes: int, size: int, out: Array
) -> None:
    for columns in runs(len(right), size):
        b = right.split(planes, columns)
        for rows in runs(len(left), size):
            if left is right and rows.start < columns.start:
                out[rows, columns] = out[columns, rows].T
                continue
            a = b if left is right and rows == columns else left.split(planes, rows)
            residues = backend.multiply(a.residues, b.residues)
            backend.combine(residues, a.scales, b.scales, out[rows, columns], symmetric=a is b)
            del a, residues  # so that the next block reuses their memory
        del b


def _patch_natively(
    backend: Backend, left: Array, right: Array, emulation: Emulation, out: Array
) -> None:
    """Overwrite the rows and columns that were not certified, each set by one native product."""

    def product(a: Array, b: Array) -> Array:
        patch = backend.xp.empty((len(a), len(b)))
        backend.native(a, b, patch)
        return patch

    rows = backend.xp.asarray(np.flatnonzero(~emulation.rows))
    if left is right:
        some = left[rows]
        patch = product(some, right)
        patch[:, rows] = product(some, some)
        out[rows], out[:, rows] = patch, patch.T
        return
    columns = backend.xp.asarray(np.flatnonzero(~emulation.columns))
    if rows.size:
        out[rows] = product(left[rows], right)
    if columns.size:
        out[:, columns] = product(left, right[columns])


def emulate(
    backend: Backend,
    left: Operand,
    right: Operand,
    emulation: Emulation,
    workspace: int | None,
    out: Array,
) -> None:
    """Write left @ right.T into `out`, which has contiguous rows and overlaps neither."""
    shape = Shape(len(left), len(right), left.rows.shape[1], left is right)
    least = plane_bytes(shape, emulation.planes, BLOCK)
    if workspace and workspace < least:
        raise InputError(
            f"workspace = {workspace} bytes is too small: {emulation.planes} moduli at "
            f"k = {shape.k} take at least {least}"
        )
    size = _block_rows(shape, emulation.planes, workspace or backend.workspace)
    while True:
        try:
            _emulate_blocks(backend, left, right, emulation.planes, size, out)
            break
        except MemoryError as error:
            if size == BLOCK:
                raise DeviceError(f"too little free memory to emulate: {error}") from error
            size = _padded(size // 2)
    if emulation.native_share:
        _patch_natively(backend, left.rows, right.rows, emulation, out)
