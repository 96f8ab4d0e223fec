"""`hpcmix.load`, beside the reader that each format's users know."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import scipy.sparse

import hpcmix
from hpcmix.cli.bench.timing import Entry, Race


def _write_hdf5(path: Path, matrix: Any) -> None:
    with h5py.File(path, "w") as file:
        file["a"] = matrix


def _read_hdf5(path: Path) -> Any:
    with h5py.File(path) as file:
        return file["a"][()]


# The side of the matrix, its writer and its reader.
_FORMATS: dict[str, tuple[int, Callable[[Path, Any], object], Callable[[Path], object]]] = {
    "npy": (2001, np.save, np.load),
    "mat": (2001, lambda path, a: scipy.io.savemat(path, {"a": a}), scipy.io.loadmat),
    "h5": (2001, _write_hdf5, _read_hdf5),
    "txt": (501, np.savetxt, np.loadtxt),
    "mtx": (
        1001,
        lambda path, a: scipy.io.mmwrite(path, scipy.sparse.coo_array(a)),
        lambda path: scipy.io.mmread(path, spmatrix=False).toarray(),
    ),
}


def _race(suffix: str) -> Race:
    side, write, read = _FORMATS[suffix]
    folder = tempfile.TemporaryDirectory(dir=".")  # removed with the closures that hold it

    def path() -> Path:
        return Path(folder.name, f"a.{suffix}")

    write(path(), np.random.default_rng(0).standard_normal((side, side)))
    return Race(lambda: hpcmix.load(path()), {"its reader": lambda: read(path())}, {})


def file_entries() -> Iterator[Entry]:
    for suffix, (side, _, _) in _FORMATS.items():
        yield Entry(f"load .{suffix}, {side} x {side}", partial(_race, suffix))
