"""Arrays whose shape is known before their numbers are read, so that memory can be checked."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np
import numpy.typing as npt
import psutil

from hpcmix.core.errors import InputError


def free_memory() -> int:
    return int(psutil.virtual_memory().available)


def require_memory(subject: str, size: int) -> None:
    if size > (free := free_memory()):
        raise InputError(
            f"{subject}: reading it takes {size / 1e9:.3g} GB, "
            f"but {free / 1e9:.3g} GB of memory is free"
        )


@dataclass(frozen=True)
class Lazy:
    """Indexed like an HDF5 dataset: by a slice of rows, or by () if it is a scalar."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    rows: Callable[[Any], npt.NDArray[Any]]
    chunks: tuple[int, ...] | None = None
    whole: Callable[[], npt.NDArray[Any]] | None = None
    """A faster way to all the rows, for a reader that asks for nothing afterwards."""

    def __getitem__(self, rows: Any) -> npt.NDArray[Any]:
        return self.rows(rows)


def _sound(array: Any) -> Any:
    if hasattr(array, "check_format"):
        array.check_format()  # SciPy's conversions trust the indices, and write where they point
    return array


def _by_rows(array: Any) -> Any:
    return array.tocsr() if hasattr(array, "tocsr") else array


def _dense(array: Any) -> Any:
    return array.toarray() if hasattr(array, "toarray") else array


def deferred(
    label: str, shape: tuple[int, ...], dtype: npt.DTypeLike, size: int, fetch: Callable[[], Any]
) -> Lazy:
    """A dense or sparse array that is fetched whole, in `size` bytes, when rows are first read."""
    require_memory(f"{label} has shape {shape}", size)
    lock = Lock()
    outcome: Future[Any] = Future()  # keeps a failure too, which every thread would repeat

    def rows(wanted: Any) -> Any:
        with lock:
            if not outcome.done():
                try:
                    outcome.set_result(_by_rows(_sound(fetch())))
                except Exception as error:
                    outcome.set_exception(error)
        return _dense(outcome.result()[wanted])

    return Lazy(shape, np.dtype(dtype), rows, whole=lambda: _dense(_sound(fetch())))


def sparse_size(shape: tuple[int, ...], entries: int, dtype: npt.DTypeLike) -> int:
    """The bytes of a sparse matrix as it is stored, and again by rows."""
    return 8 * sum(shape) + 2 * entries * (12 + np.dtype(dtype).itemsize)
