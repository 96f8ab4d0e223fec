"""A checked call on one device: types, layouts, overlap and scaling, down to single products."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from hpcmix.core.arrays import Array, ceil_div, even_run, packed, pitch, runs, same_view
from hpcmix.core.record import Outcome
from hpcmix.products.backend import Backend
from hpcmix.products.batches import Side, steps
from hpcmix.products.choice import Request
from hpcmix.products.deferred import deferred
from hpcmix.products.operand import Operand
from hpcmix.products.product import found_symmetry, may_be_hermitian, product
from hpcmix.products.route import Route, is_fp64
from hpcmix.products.shape import Symmetry

type Outcomes = list[tuple[int, Outcome | Callable[[], Outcome]]]
"""For each product, its entries and its outcome, or else a function that waits for it."""


class Task(NamedTuple):
    """alpha · a @ b + beta · out."""

    a: Array
    b: Array
    kept: tuple[Operand | None, Operand | None]
    """Of the rows of `a` and the columns of `b`, if they were prepared."""
    alpha: complex
    beta: complex


def suspected_symmetry(way: Route, a: Array, b: Array) -> Symmetry:
    """Of a @ b. It is certain if SYMMETRIC, but only the data can tell if it is HERMITIAN."""
    if not way.may_mirror:
        return Symmetry.NONE
    if a.strides == b.strides[::-1] and same_view(a, b.T):
        return Symmetry.SYMMETRIC
    return Symmetry.HERMITIAN if may_be_hermitian(a, b) else Symmetry.NONE


def mirrored_at_once(
    way: Route, a: Array, b: Array, out: Array, symmetry: Symmetry
) -> Symmetry | None:
    """Do a native product that has this suspected symmetry, and return the one that is known.

    None if it takes the long way after all: to copy an operand, or to emulate.
    """
    if not (a.dtype == b.dtype == way.dtype and a.flags.forc and b.flags.forc):
        return None
    if symmetry == Symmetry.HERMITIAN:
        if not way.if_hermitian:
            way.backend.native_if_adjoint(a, b.T, out)
            return Symmetry.NONE
        symmetry = found_symmetry(way.backend, a, b.T)
        if symmetry and not way.if_hermitian.native:
            return None
    way.backend.native(a, b.T, out, symmetry)
    return symmetry


def _side(backend: Backend, kept: Operand | None, dtype: object, sync: bool) -> Side:
    def side(rows: Array) -> Operand:
        if kept and sync and same_view(rows, kept.rows) and rows.dtype == dtype:
            return kept
        return Operand(backend, packed(rows.astype(dtype, copy=False)))

    return side


def _spare(backend: Backend, request: Request) -> int:
    """The most of the workspace that temporary results may take."""
    return (request.cap or backend.workspace) // 4


def multiply(way: Route, task: Task, out: Array, request: Request) -> Outcomes:
    """a @ b, into an `out` that `_is_direct`."""
    backend, (a, b, kept, _, _) = way.backend, task
    suspected = suspected_symmetry(way, a, b)
    if way.native:
        own = any(kept) or (not request.sync and backend.capturing())
        if not ((own or suspected) and is_fp64(way.dtype) and a.size and b.size):
            backend.matmul(a, b, out)
            return [(out.size, way.native)]
        plain = not own and out.flags.c_contiguous
        if plain and (known := mirrored_at_once(way, a, b, out, suspected)) is not None:
            return [(out.size, replace(way.native, symmetric=bool(known)))]

    left, right = (_side(backend, side, way.dtype, request.sync) for side in kept)
    run = product if request.sync else deferred
    if not a.ndim == b.ndim == 2:
        if a.ndim > 2 or b.ndim > 2:
            request = request._replace(spare=_spare(backend, request))
        products = steps(a, b, out, left, right, request)
        return [(step[2].size, run(*step, request)) for step in products]
    rows = left(a)
    if suspected == Symmetry.SYMMETRIC:
        columns = Operand(backend, rows.rows)
    else:
        columns = Operand(backend, rows.rows.T) if b is a and not kept[1] else right(b.T)
    if not pitch(out):
        rows, columns, out = columns, rows, out.T
    return [(out.size, run(rows, columns, out, request))]


def _overlaps(way: Route, task: Task, out: Array) -> bool:
    return any(way.backend.xp.may_share_memory(out, operand) for operand in (task.a, task.b))


def _is_direct(way: Route, task: Task, out: Array, request: Request) -> bool:
    """Whether the product can be written straight into `out`."""
    if out.shape != way.shape or _overlaps(way, task, out):
        return False
    if out.flags.c_contiguous or not task.a.ndim == task.b.ndim == 2:
        return bool(out.flags.c_contiguous)
    # Turning a product round would change which of a complex one's slices are skipped.
    return bool(pitch(out) or (pitch(out.T) and request.method != "slices"))


def _is_divisible(way: Route, task: Task, out: Array) -> bool:
    """Whether `out` may be finished some rows at a time."""
    if not (task.a.ndim == task.b.ndim == 2 and out.size) or _overlaps(way, task, out):
        return False
    return not suspected_symmetry(way, task.a, task.b)


def _panel(backend: Backend, out: Array, most: int) -> Array:
    """Room for some rows of `out`, within so many bytes and within free memory."""
    rows = even_run(len(out), most // (out.shape[1] * out.itemsize))
    while rows > 1:
        with suppress(MemoryError):
            return backend.xp.empty((rows, out.shape[1]), out.dtype)
        rows = ceil_div(rows, 4)
    return backend.xp.empty((1, out.shape[1]), out.dtype)


def _scaled(way: Route, task: Task, result: Array, out: Array, request: Request) -> Outcomes:
    """The product goes through `result`, which is direct, to `out`."""
    backend, outcomes = way.backend, multiply(way, task, result, request)
    if task.beta:
        backend.update(out, result, task.alpha, task.beta)
    elif task.alpha != 1:
        backend.xp.multiply(result, task.alpha, out=out)
    elif result is not out:
        backend.xp.copyto(out, result)
    return outcomes


def compute(way: Route, task: Task, out: Array, request: Request) -> Outcomes:
    """`out` has any strides, may overlap an operand, and may repeat the batch of `way.shape`."""
    backend, (a, b, kept, alpha, beta) = way.backend, task
    if not alpha:
        out[...] = out * beta if beta else 0
        return [(out.size, Outcome.floating(0.0, "alpha is zero"))]
    direct = _is_direct(way, task, out, request)
    if direct and (alpha, beta) != (1, 0) and way.native and a.ndim == b.ndim == 2:
        plain = is_fp64(way.dtype) and a.size and b.size and not any(kept)
        if plain and not suspected_symmetry(way, a, b) and not backend.capturing():
            left, right = (packed(x.astype(way.dtype, copy=False)) for x in (a, b.T))
            operands = (left, right, out) if pitch(out) else (right, left, out.T)
            backend.native(*operands, alpha=alpha, beta=beta)
            return [(out.size, way.native)]

    if direct and not beta:
        return _scaled(way, task, out, out, request)
    if not _is_divisible(way, task, out):
        return _scaled(way, task, backend.xp.empty(way.shape, way.dtype), out, request)
    panel, outcomes = _panel(backend, out, _spare(backend, request)), []
    request = request._replace(spare=min(panel.nbytes, _spare(backend, request)))
    for rows in runs(len(out), len(panel)):
        part = out[rows]
        way = way._replace(shape=part.shape, may_mirror=False)
        outcomes += _scaled(way, task._replace(a=a[rows]), panel[: len(part)], part, request)
    return outcomes
