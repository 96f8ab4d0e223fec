"""Reading an array, or some of its rows, from a file."""

import errno
import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import numpy.typing as npt
import psutil
import scipy.sparse

from hpcmix.core.errors import InputError
from hpcmix.io import grid
from hpcmix.io.matrix_market import read_matrix_market

_NO_LOCKS = errno.ENOLCK, errno.EOPNOTSUPP, 524  # the last is the kernel's ENOTSUPP, on Cray's DVS


@dataclass(frozen=True)
class Stored:
    """An array of numbers that is read only as far as it is asked for."""

    label: str
    array: Any

    def __post_init__(self) -> None:
        if self.array.dtype.kind not in "biufc" or self.array.shape is None:
            raise InputError(f"{self.label} holds {self.array.dtype}, not numbers")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.array.shape))

    def require_room(self, rows: slice, dtype: np.dtype[Any]) -> None:
        size = len(range(self.shape[0])[rows]) * math.prod(self.shape[1:]) * dtype.itemsize
        if size > (free := psutil.virtual_memory().available):
            raise InputError(
                f"{self.label} has shape {self.shape}: reading it takes {size / 1e9:.3g} GB, "
                f"but {free / 1e9:.3g} GB of memory is free"
            )

    def read(self, rows: slice = slice(None)) -> npt.NDArray[Any]:
        """A dense copy of some rows, in the machine's byte order."""
        if not self.shape:
            return np.array(self.array[()])
        self.require_room(rows, dtype := self.array.dtype.newbyteorder("="))
        if scipy.sparse.issparse(self.array):
            return np.asarray(self.array[rows].toarray())
        copy = True if isinstance(self.array, np.ndarray) else None
        return np.array(self.array[rows], dtype, order="C", copy=copy)


def locate(source: str) -> tuple[Path, str]:
    """The file and the dataset in "file.h5:/dataset". Folders may have colons in their names."""
    cuts = [len(source), *(at for at, letter in enumerate(source) if letter == ":")]
    for cut in cuts:
        if (path := Path(source[:cut]).expanduser()).is_file():
            return path, source[cut + 1 :]
    raise InputError(f"{source}: no such file")


def source_digest(source: str) -> bytes:
    """Of a file's bytes, whatever its format, and of the dataset that is named in it."""
    path, name = locate(source)
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest() + name.encode()
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error}") from error


def open_hdf5(path: Path) -> h5py.File:
    """For reading. It is locked against writers where the file system has locks."""
    try:
        return h5py.File(path)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return h5py.File(path, locking=False)


def _dataset(file: h5py.File, path: Path, name: str) -> h5py.Dataset:
    if name and isinstance(file.get(name), h5py.Dataset):
        return file[name]
    found: list[str] = []
    file.visititems(lambda at, item: found.append(at) if isinstance(item, h5py.Dataset) else None)
    if not name and len(found) == 1:
        return file[found[0]]
    problem = f"has no dataset {name}" if name else f'needs a dataset, as in "{path.name}:/name"'
    raise InputError(f"{path} {problem}; it holds {['/' + at for at in found[:20]]}")


@contextmanager
def open_array(source: str | os.PathLike[str]) -> Iterator[Stored]:
    label = os.fspath(source)
    path, name = locate(label)
    try:
        if h5py.is_hdf5(path):
            with open_hdf5(path) as file:
                yield Stored(label, _dataset(file, path, name))
        elif name:
            raise InputError(f"{path} is not an HDF5 file, so it has no dataset {name}")
        elif path.suffix.lower() == ".npy":
            yield Stored(label, np.lib.format.open_memmap(path, "r"))
        elif path.suffix.lower() in (".mtx", ".mm"):
            yield Stored(label, read_matrix_market(path))
        elif path.suffix.lower() in grid.SUFFIXES:
            yield Stored(label, grid.read_grid(path))
        else:
            raise InputError(
                f"{path} is not Matrix Market (.mtx), NumPy (.npy), HDF5 or text (.txt, .csv)"
            )
    except InputError:
        raise
    except (OSError, ValueError, OverflowError, MemoryError) as error:
        raise InputError(f"{label} cannot be read: {error}") from error


def load(source: str | os.PathLike[str]) -> npt.NDArray[Any]:
    """A dense NumPy array from "matrix.mtx", "array.npy", "grid.txt" or "file.h5:/dataset"."""
    with open_array(source) as stored:
        return stored.read()
