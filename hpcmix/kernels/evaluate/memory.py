"""Loads, stores and atomic adds for a tile: by slices if its subscripts allow, or else by lists."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from hpcmix.kernels.evaluate.arithmetic import Vector
from hpcmix.kernels.evaluate.lines import Line, dense

_Margins = list[tuple[int, int, int]]
"""Axes on which subscripts pass the array's edges, and by how many before and after."""


@cache
def _arrangement(axes: tuple[int, ...]) -> tuple[list[int], tuple[Any, ...]] | None:
    """How to transpose and expand a view along these axes of a tile, if it needs either."""
    if axes == tuple(range(-len(axes), 0)):
        return None
    spread = tuple(slice(None) if axis in axes else None for axis in range(min(axes), 0))
    return sorted(range(len(axes)), key=axes.__getitem__), spread


def _window(array: Vector, subscripts: Sequence[Any]) -> tuple[Vector, _Margins] | None:
    """The entries that are in range, as a view with the tile's axes, if there is one."""
    key: list[Any] = []
    axes: tuple[int, ...] = ()
    margins = []
    for subscript, size in zip(subscripts, array.shape, strict=True):
        if type(subscript) is not Line:
            if subscript.ndim or not 0 <= (place := int(subscript)) < size:
                return None
            key.append(place)
            continue
        axis, first, last, step = subscript
        if axis in axes:
            return None
        axes += (axis,)
        if 0 <= first < size and 0 <= last < size:
            key.append(slice(first, last + step if last + step >= 0 else None, step))
        elif step == 1 and first < size and last >= 0:
            key.append(slice(max(first, 0), last + 1))
            margins.append((axis, max(-first, 0), max(last + 1 - size, 0)))
        else:
            return None
    view = array[(*key, ...)]
    if arrangement := _arrangement(axes):
        view = view.transpose(arrangement[0])[arrangement[1]]
    return view, margins


def _padded(view: Vector, margins: _Margins) -> Vector:
    """np.pad's "edge" mode, without the 20 µs that it takes to start."""
    shape, inner = list(view.shape), [slice(None)] * view.ndim
    for axis, before, after in margins:
        inner[axis] = slice(before, before + shape[axis])
        shape[axis] += before + after
    padded = np.empty(shape, view.dtype)
    padded[tuple(inner)] = view
    for axis, before, after in margins:
        along = padded.swapaxes(0, axis)
        if before:
            along[:before] = along[before]
        if after:
            along[-after:] = along[-after - 1]
    return padded


def _flat(subscripts: Sequence[Vector], shape: tuple[int, ...]) -> Vector:
    flat = subscripts[0]
    for subscript, size in zip(subscripts[1:], shape[1:], strict=True):
        flat = flat * size + subscript
    return flat


def _clamped(subscript: Vector, size: int) -> Vector:
    return np.minimum(np.maximum(subscript, 0), size - 1)


def _gathered(array: Vector, subscripts: list[Vector]) -> Vector:
    while subscripts and not subscripts[0].ndim:
        array = array[min(max(int(subscripts.pop(0)), 0), len(array) - 1), ...]
    if not subscripts:
        return array
    takes = array.flags.c_contiguous and array.flags.aligned  # or `take` would copy all of it
    if takes and array.ndim == 1:
        return array.take(subscripts[0], mode="clip")
    at = tuple(map(_clamped, subscripts, array.shape))
    return array.take(_flat(at, array.shape), mode="clip") if takes else array[at]


def _picked(array: Vector, subscripts: Sequence[Any]) -> Vector | None:
    """Whole rows or columns of a window, if one list along one axis of the tile chooses them."""
    lists = [at for at, each in enumerate(subscripts) if type(each) is not Line and each.ndim]
    if len(lists) != 1 or (chosen := subscripts[at := lists[0]]).size not in chosen.shape:
        return None
    axis, size = chosen.shape.index(chosen.size) - chosen.ndim, array.shape[at]
    window = _window(array, [*subscripts[:at], Line(axis, 0, size - 1), *subscripts[at + 1 :]])
    if not window or window[1]:
        return None
    view, rest = window[0][(None,) * (chosen.ndim - window[0].ndim)], (slice(None),) * (-1 - axis)
    takes = view.flags.c_contiguous and view.flags.aligned
    picked: Vector = (
        view.take(chosen.ravel(), axis, mode="clip")
        if takes
        else view[(..., _clamped(chosen.ravel(), size), *rest)]
    )
    return picked


def load(array: Vector, subscripts: Sequence[Any]) -> Vector:
    """Clamped to the edges. It may be a view."""
    if window := _window(array, subscripts):
        return _padded(*window) if window[1] else window[0]
    picked = _picked(array, subscripts) if array.ndim > 1 else None
    return _gathered(array, list(map(dense, subscripts))) if picked is None else picked


def load_packed(array: Vector, subscripts: Sequence[Any], bits: int) -> Vector:
    byte, shift = np.divmod(_clamped(dense(subscripts[-1]), array.shape[-1]) * bits, 8)
    return load(array, [*subscripts[:-1], byte]) >> shift & 2**bits - 1  # type: ignore[no-any-return]


def _listed(
    array: Vector, subscripts: Sequence[Any], value: Vector, guard: Vector, shape: tuple[int, ...]
) -> tuple[Vector, tuple[Vector, ...], Vector]:
    """The array, flat if it can be, with the places that are written and the values for them."""
    at = [np.asarray(dense(subscript)) for subscript in subscripts]
    if not at:
        array, at = array[None], [np.zeros((), np.int64)]
    for subscript, size in zip(at, array.shape, strict=True):
        if (unsigned := subscript.view(np.uint64)).max() >= size:
            guard = guard & (unsigned < size)
    if array.flags.c_contiguous:
        array, at = array.reshape(-1), [_flat(at, array.shape)]
    shape = np.broadcast_shapes(shape, *(each.shape for each in at if each.shape != shape))

    def listed(each: Vector) -> Vector:
        each = each if each.shape == shape else np.broadcast_to(each, shape)
        return each.reshape(-1) if kept is None else each.reshape(-1).take(kept)

    kept = None if guard.all() else np.flatnonzero(np.broadcast_to(guard, shape))
    return array, tuple(map(listed, at)), listed(value) if value.ndim else value


def _shared_axes(view: Vector, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Those of a tile along which indices meet in one entry."""
    own = (1,) * (len(shape) - view.ndim) + view.shape
    return tuple(axis for axis, size in enumerate(shape) if own[axis] != size)


def store(
    array: Vector, subscripts: Sequence[Any], value: Vector, guard: Vector, shape: tuple[int, ...]
) -> None:
    """For a tile of this shape. What is outside the array is dropped."""
    window = _window(array, subscripts)
    if window and not window[1] and window[0].shape == shape:
        np.copyto(window[0], value, "unsafe", guard if guard.ndim else bool(guard))
    elif guard.any():
        array, at, value = _listed(array, subscripts, value, guard, shape)
        array[at] = value


def atomic_add(
    array: Vector, subscripts: Sequence[Any], value: Vector, guard: Vector, shape: tuple[int, ...]
) -> None:
    """Likewise. Those that are known to meet in an entry are first summed in 64 bits."""
    if not (window := _window(array, subscripts)) or window[1]:
        array, at, value = _listed(array, subscripts, value, guard, shape)
        return np.add.at(array, at, value.astype(array.dtype, copy=False))
    view, where = window[0], guard if guard.ndim else bool(guard)
    if shared := _shared_axes(view, shape):
        wide = np.float64 if array.dtype.kind == "f" else np.int64
        value = value if where is True else np.where(guard, value, 0)
        value = value if value.shape == shape else np.broadcast_to(value, shape)
        value, where = np.add.reduce(value, shared, wide, keepdims=True), True
    view = view[(None,) * (len(shape) - view.ndim)]
    np.add(view, value, out=view, where=where, casting="unsafe")
