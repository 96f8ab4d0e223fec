"""Reading an array, or some of its rows, from a file."""

import hashlib
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

import h5py
import numpy as np
import numpy.typing as npt

from hpcmix.core.errors import InputError
from hpcmix.io import grid
from hpcmix.io.hdf5 import find_in_hdf5, open_hdf5
from hpcmix.io.lazy import Lazy, require_memory
from hpcmix.io.matlab import read_matlab
from hpcmix.io.matrix_market import open_matrix_market
from hpcmix.io.numpy_files import open_npy, open_npz
from hpcmix.io.sources import format_suffix, is_gzip, locate

__all__ = ["Stored", "load", "locate", "open_array", "open_hdf5", "source_digest"]

_SINGLE = {".npy": open_npy, ".mtx": open_matrix_market, ".mm": open_matrix_market} | dict.fromkeys(
    grid.SUFFIXES, grid.read_grid
)
_DAMAGE = OSError, ValueError, OverflowError, MemoryError, BadZipFile, TokenError, zlib.error


@dataclass(frozen=True)
class Stored:
    """An array of numbers that is read only as far as it is asked for."""

    label: str
    array: Any

    def __post_init__(self) -> None:
        if self.array.dtype.kind not in "biufc":
            raise InputError(f"{self.label} holds {self.array.dtype}, not numbers")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.array.shape))

    def require_room(self, rows: slice, dtype: np.dtype[Any]) -> None:
        size = len(range(self.shape[0])[rows]) * math.prod(self.shape[1:]) * dtype.itemsize
        require_memory(f"{self.label} has shape {self.shape}", size)

    def read(self, rows: slice = slice(None)) -> npt.NDArray[Any]:
        """Some rows, dense, in C order and the machine's byte order."""
        dtype = self.array.dtype.newbyteorder("=")
        if not self.shape:
            return np.array(self.array[()], dtype)
        self.require_room(rows, dtype)
        copy = True if isinstance(self.array, np.ndarray) else None
        return np.array(self.array[rows], dtype, order="C", copy=copy)

    def take(self) -> npt.NDArray[Any]:
        """All of a file's array, by rows or by columns as it is stored. Nothing is copied."""
        if not self.shape:
            return self.read()
        array, dtype = self.array, self.array.dtype.newbyteorder("=")
        if not isinstance(array, np.ndarray):
            self.require_room(slice(None), dtype)
        return np.asarray(array.whole() if getattr(array, "whole", None) else array[:], dtype)

    def reshaped(self, rows: int, columns: int) -> "Stored":
        """One column of values as a matrix, row after row. Nothing is read yet."""
        if self.shape[1:] not in ((), (1,)) or math.prod(self.shape) != rows * columns:
            raise InputError(f"{self.label} is not a column of {rows} x {columns} values")

        def some(wanted: slice) -> npt.NDArray[Any]:
            start, stop, step = wanted.indices(rows)
            return self.read(slice(start * columns, stop * columns)).reshape(-1, columns)[::step]

        chunks = getattr(self.array, "chunks", None)
        chunks = chunks and (math.ceil(chunks[0] / columns), columns)
        return Stored(self.label, Lazy((rows, columns), self.array.dtype, some, chunks))


def source_digest(source: str) -> bytes:
    """Of a file's bytes, whatever its format, and of the dataset that is named in it."""
    path, name = locate(source)
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest() + name.encode()
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error}") from error


def _open(path: Path, name: str, files: ExitStack) -> Any:
    if h5py.is_hdf5(path):
        return find_in_hdf5(files.enter_context(open_hdf5(path)), path, name)
    if (suffix := format_suffix(path)) in _SINGLE:
        if name:
            raise InputError(f"{path} is not an HDF5, .npz or .mat file, so it has no {name}")
        return _SINGLE[suffix](path)
    if is_gzip(path):
        raise InputError(f"{path} must be unpacked: only .mtx, .npy and text are read through gzip")
    if suffix == ".npz":
        return open_npz(path, name, files)
    if suffix == ".mat":
        return read_matlab(path, name)
    raise InputError(
        f"{path} is not Matrix Market (.mtx), NumPy (.npy, .npz), MATLAB (.mat), HDF5 "
        "or text (.txt, .csv)"
    )


@contextmanager
def open_array(source: str | os.PathLike[str]) -> Iterator[Stored]:
    label = os.fspath(source)
    path, name = locate(label)
    try:
        with ExitStack() as files:
            yield Stored(label, _open(path, name, files))
    except InputError:
        raise
    except EOFError as error:
        raise InputError(f"{label} is truncated: {error}") from error
    except _DAMAGE as error:
        raise InputError(f"{label} cannot be read: {error}") from error


def load(source: str | os.PathLike[str]) -> npt.NDArray[Any]:
    """A dense NumPy array from a file, such as "matrix.mtx.gz", "grid.csv" or "file.mat:name"."""
    with open_array(source) as stored:
        return stored.take()
