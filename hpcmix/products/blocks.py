"""Carrying out a schedule: block by block in the workspace, with FP64 for what it leaves out."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcmix.core.arrays import Array, Mask, runs
from hpcmix.core.errors import InputError
from hpcmix.products.formats.base import Format, Scheme, Split
from hpcmix.products.operand import Operand
from hpcmix.products.schedule import Schedule, Setting, block_bytes, schedule
from hpcmix.products.selftest import check_kernels
from hpcmix.products.shape import BLOCK, Shape, Symmetry

type Visit[F: Format] = Callable[[F, slice, slice, Split, Split, Shape], None]

_WAGER = 1.6e12  # INT8 operations: about a millisecond on Hopper


class Pair(NamedTuple):
    """A product's two sides, and the room that it has."""

    left: Operand
    right: Operand
    setting: Setting
    cap: int | None
    """The workspace, if the user set it so that it is never exceeded."""

    @property
    def distinct(self) -> tuple[Operand, ...]:
        return (self.left,) if self.setting.shape.symmetry else (self.left, self.right)

    def fetch_scans(self) -> None:
        for side in self.distinct:
            _ = side.host_scan


def _split_diagonal(pair: Pair, form: Format, a: Split, part: slice) -> Split:
    shared = pair.setting.shape.symmetry and form.one_role
    return a if shared else pair.right.split(form, part, "right")


def _sweep[F: Format](pair: Pair, plan: Schedule[F], visit: Visit[F]) -> None:
    form, shape, b = plan.form, pair.setting.shape, None
    for rows in runs(shape.m, plan.rows):
        a = pair.left.split(form, rows, "left")
        for columns in runs(rows.stop if shape.symmetry else shape.n, plan.columns):
            diagonal = shape.symmetry and rows == columns
            if diagonal:
                b = _split_diagonal(pair, form, a, columns)
            elif b is None:
                b = pair.right.split(form, columns, "right")
            size = rows.stop - rows.start, columns.stop - columns.start
            symmetry = shape.symmetry if diagonal else Symmetry.NONE
            visit(form, rows, columns, a, b, Shape(*size, shape.k, shape.parts, symmetry))
            if plan.columns < shape.n:
                b = None  # so that the next block reuses its memory
        del a


def in_blocks[F: Format](pair: Pair, form: F, visit: Visit[F], **bound: Array) -> F:
    """Visit each block, or each in the lower triangle, and return the form with its levels.

    If memory runs out this starts again with smaller blocks, until MemoryError stops the smallest.
    `bound` are fields of the form that lie on the device, and so must stay out of every cache.
    """
    backend, setting = pair.left.backend, pair.setting
    least = block_bytes(form, setting.shape, BLOCK, BLOCK)
    if pair.cap and setting.workspace < least:
        raise InputError(
            f"workspace = {pair.cap} bytes is too small: {form.count} planes at "
            f"k = {setting.shape.k} take at least {least * pair.cap // setting.workspace}"
        )
    setting = setting._replace(workspace=min(setting.workspace, backend.room() or 1 << 62))
    while True:
        plan: Schedule[F] = schedule(form, setting)
        check_kernels(pair.left, pair.right, form, setting.shape, plan.rows < setting.shape.m)
        # Few sizes of arena, so that changing shapes leave no trail of freed memory in a pool.
        size = min(pair.setting.workspace, 4 ** (plan.memory.bit_length() // 2 + 1))
        try:
            with backend.arena(size) if pair.cap else nullcontext():
                _sweep(pair, plan._replace(form=replace(plan.form, **bound)), visit)
            return plan.form
        except MemoryError:
            if plan.memory <= least and not any(setting.kept):
                raise
        if plan.memory <= least or plan.memory < pair.setting.workspace // 16:
            pair.left.forget()
            pair.right.forget()
        kept = pair.left.keeps, pair.right.keeps
        setting = setting._replace(workspace=plan.memory * 2 // 3, kept=kept)


def emulate(pair: Pair, scheme: Scheme, out: Array, **bound: Array) -> Scheme:
    """Write the product into `out`, which has contiguous rows and overlaps neither side."""
    symmetry = pair.setting.shape.symmetry

    def visit(form: Scheme, rows: slice, columns: slice, a: Split, b: Split, shape: Shape) -> None:
        form.begin(pair.left.backend, a, b, shape)(out[rows, columns])
        if symmetry and not shape.symmetry:
            mirror = out[columns, rows]
            if symmetry == Symmetry.HERMITIAN:
                np.conjugate(out[rows, columns].T, out=mirror)
            else:
                mirror[...] = out[rows, columns].T

    return in_blocks(pair, scheme, visit, **bound)


def head_start(pair: Pair, guess: Scheme) -> Callable[[Array], Scheme | None] | None:
    """Begin on a guess, to keep a GPU busy while the host certifies. The result finishes it.

    Either gives None if the product would have to be done in blocks. No kept planes are staked.
    """
    plan: Schedule[Scheme] = schedule(guess, pair.setting)
    shape = pair.setting.shape
    if pair.cap or plan.rows < shape.m or plan.columns < shape.n:
        return None
    if pair.left.would_replace(plan.form, "left") or pair.right.would_replace(plan.form, "right"):
        return None
    check_kernels(pair.left, pair.right, guess, shape, blocked=False)
    with suppress(MemoryError):
        a = pair.left.split(plan.form, slice(0, shape.m), "left")
        pair.fetch_scans()  # now that the GPU has enough to do meanwhile
        b = _split_diagonal(pair, plan.form, a, slice(0, shape.n))
        rest = plan.form.begin(pair.left.backend, a, b, shape, _WAGER)

        def finish(out: Array) -> Scheme | None:
            with suppress(MemoryError):
                rest(out)
                return plan.form
            return None

        return finish
    return None


def patch_natively(pair: Pair, rows: Mask, columns: Mask, out: Array) -> None:
    """Overwrite the rows and columns that are not among these, gathered into native products."""
    backend, shape = pair.left.backend, pair.setting.shape
    left, right = pair.left.rows, pair.right.rows
    most = max(1, pair.setting.workspace // (2 * out.itemsize * (shape.k + max(out.shape))))
    for kept, some, others, target in ((rows, left, right, out), (columns, right, left, out.T)):
        missing = np.flatnonzero(~kept)
        for part in runs(len(missing), min(most, 1024)):
            chosen = backend.xp.asarray(missing[part])
            patch = backend.xp.empty((len(chosen), len(others)), out.dtype)
            backend.native(backend.xp.ascontiguousarray(some[chosen]), others, patch)
            target[chosen] = patch
    if shape.symmetry:
        backend.mirror(out, shape.symmetry)
