"""NumPy's .npy and .npz files, and those of `scipy.sparse.save_npz`. Nothing is unpickled."""

import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import scipy
from numpy.lib import format as npy

from hpcmix.core.errors import InputError
from hpcmix.io.lazy import Lazy, deferred, require_memory, sparse_size
from hpcmix.io.sources import choose, is_gzip, open_bytes

_SPARSE = {"format", "shape", "data"}


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    by_columns: bool
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def _read_header(label: str, file: IO[bytes]) -> _Header:
    first = npy.read_magic(file) == (1, 0)  # 3.0 differs from 2.0 only in the names of fields
    header = _Header(*(npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file))
    if header.dtype.hasobject:
        raise InputError(f"{label} holds pickled objects, which are never read")
    return header


def _packed(label: str, opened: Callable[[], IO[bytes]]) -> Lazy:
    def fetch() -> Any:
        with opened() as file:
            array = npy.read_array(file, allow_pickle=False)
            if file.read(1):  # reaching the end also verifies the checksum
                raise InputError(f"{label} holds more than its header says")
        return array

    with opened() as file:
        header = _read_header(label, file)
    return deferred(label, header.shape, header.dtype, header.size * (1 + header.by_columns), fetch)


def open_npy(path: Path) -> Lazy:
    if is_gzip(path):
        return _packed(str(path), partial(open_bytes, path))
    with path.open("rb") as file:
        header = _read_header(str(path), file)
        held = os.fstat(file.fileno()).st_size - file.tell()
    if held != header.size:
        raise InputError(
            f"{path} {'is truncated' if held < header.size else 'holds more than one array'}: "
            f"shape {header.shape} takes {header.size} bytes, but it has {held}"
        )
    mapped, native = npy.open_memmap(path, "r"), header.dtype.newbyteorder("=")

    def rows(wanted: Any) -> Any:
        return np.array(mapped[wanted], native, order="C")

    return Lazy(header.shape, header.dtype, rows, whole=partial(np.load, path))


def _sparse(path: Path, archive: ZipFile, members: dict[str, str]) -> Lazy:
    headers = {}
    for name, member in members.items():
        with archive.open(member) as file:
            headers[name] = _read_header(f"{path}:{name}", file)
    require_memory(str(path), sum(header.size for header in headers.values()))
    shape = tuple(map(int, _packed(str(path), partial(archive.open, members["shape"]))[:]))
    data = headers["data"]
    size = sparse_size(shape, math.prod(data.shape), data.dtype)

    def fetch() -> Any:
        try:
            return scipy.sparse.load_npz(path)
        except (KeyError, NotImplementedError) as error:
            raise InputError(f"{path} is not a whole sparse matrix: {error}") from error

    return deferred(str(path), shape, data.dtype, size, fetch)


def open_npz(path: Path, name: str, files: ExitStack) -> Lazy:
    try:
        archive = files.enter_context(ZipFile(path))
        members = {each[:-4]: each for each in archive.namelist() if each.endswith(".npy")}
        if not name and members.keys() >= _SPARSE:
            return _sparse(path, archive, members)
        name = choose(path, name, members, "array")
        return _packed(f"{path}:{name}", partial(archive.open, members[name]))
    except (BadZipFile, RuntimeError) as error:
        raise InputError(f"{path} is truncated, or is not an .npz file: {error}") from error
