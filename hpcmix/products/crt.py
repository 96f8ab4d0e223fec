"""Carrying out an emulation: in blocks that fit the workspace, with FP64 for what it leaves out."""

from contextlib import suppress

import numpy as np

from hpcmix.core.arrays import Array, ceil_div, runs
from hpcmix.core.errors import DeviceError, InputError
from hpcmix.products.backend import Backend
from hpcmix.products.choice import BLOCK, Emulation, Shape, padded
from hpcmix.products.operand import Operand
from hpcmix.products.selftest import check_kernels

_WAGERED_WORK = 8 * 10**11  # INT8 operations: about half a millisecond on Hopper


def _shape(left: Operand, right: Operand) -> Shape:
    return Shape(len(left), len(right), left.rows.shape[1], left is right)


def _plane_bytes(shape: Shape, planes: int, size: int) -> int:
    """The memory for residues when at most `size` rows of each operand are in work at once."""
    m, n = padded(min(size, shape.m)), padded(min(size, shape.n))
    return planes * ((m + n) * padded(shape.k) + m * n)


def _block_rows(shape: Shape, planes: int, workspace: int) -> int:
    """The size of the fewest equal blocks that fit the workspace, or else of the smallest."""
    longest = max(shape.m, shape.n)
    sizes = (padded(ceil_div(longest, parts)) for parts in range(1, ceil_div(longest, BLOCK)))
    return next((size for size in sizes if _plane_bytes(shape, planes, size) <= workspace), BLOCK)


def _emulate_blocks(
    backend: Backend, left: Operand, right: Operand, planes: int, size: int, out: Array
) -> None:
    check_kernels(backend, left.rows, right.rows, planes, blocked=size < len(left))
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


class HeadStart:
    """An emulation begun on a guess at its moduli, to keep a GPU busy while the host certifies."""

    def __init__(self, backend: Backend, left: Operand, right: Operand, planes: int) -> None:
        check_kernels(backend, left.rows, right.rows, planes, blocked=False)
        self.planes, self._backend = planes, backend
        self._b = right.split(planes)
        self._a = self._b if left is right else left.split(planes)
        plane_work = (1 if left is right else 2) * len(left) * right.rows.size
        self._begun = _WAGERED_WORK // plane_work
        self._residues = backend.multiply(self._a.residues, self._b.residues, slice(self._begun))

    def finish(self, out: Array) -> None:
        a, b = self._a, self._b
        self._backend.multiply(a.residues, b.residues, slice(self._begun, None), self._residues)
        self._backend.combine(self._residues, a.scales, b.scales, out, symmetric=a is b)


def head_start(
    backend: Backend, left: Operand, right: Operand, planes: int, workspace: int | None
) -> HeadStart | None:
    """None if the product would have to be done in blocks."""
    shape = _shape(left, right)
    if _plane_bytes(shape, planes, max(shape.m, shape.n)) <= (workspace or backend.workspace):
        with suppress(MemoryError):
            return HeadStart(backend, left, right, planes)
    return None


def patch_natively(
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
    planes: int,
    workspace: int | None,
    out: Array,
) -> None:
    """Write left @ right.T into `out`, which has contiguous rows and overlaps neither."""
    shape = _shape(left, right)
    least = _plane_bytes(shape, planes, BLOCK)
    if workspace and workspace < least:
        raise InputError(
            f"workspace = {workspace} bytes is too small: {planes} moduli at "
            f"k = {shape.k} take at least {least}"
        )
    size = _block_rows(shape, planes, workspace or backend.workspace)
    while True:
        try:
            _emulate_blocks(backend, left, right, planes, size, out)
            return
        except MemoryError as error:
            if size == BLOCK:
                raise DeviceError(f"too little free memory to emulate: {error}") from error
            size = padded(size // 2)
