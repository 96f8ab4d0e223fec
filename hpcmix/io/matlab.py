"""MATLAB's files before version 7.3, through SciPy."""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy

from hpcmix.core.errors import InputError
from hpcmix.io.lazy import Lazy, deferred, require_memory, sparse_size
from hpcmix.io.sources import choose

_CLASSES = {"double": "float64", "single": "float32", "logical": "bool", "sparse": "float64"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_COMPRESSED, _OPAQUE = 15, 17  # a type of element, and the class of strings and tables
_HEAD = 1024  # bytes that hold a variable's class, shape and name


def class_dtype(label: str, kind: str, empty: bool) -> np.dtype[Any]:
    """The real type of a variable, which must hold numbers."""
    if kind not in _CLASSES:
        raise InputError(f"{label} is a MATLAB {kind}, not numbers")
    if empty:
        raise InputError(f"{label} is empty")
    return np.dtype(_CLASSES[kind])


@dataclass(frozen=True)
class _Variable:
    name: str
    shape: tuple[int, ...]
    kind: str
    size: int = 0


def _version_5(path: Path, file: IO[bytes]) -> Iterator[_Variable]:
    """`whosmat` alone overlooks truncation, gives no sizes in bytes, and fails on objects."""
    header, end = file.read(128), path.stat().st_size
    pair = struct.Struct("<II" if header.endswith(b"IM") else ">II")
    while (start := file.tell()) < end:
        head = file.read(_HEAD)
        element, length = pair.unpack_from(head.ljust(8, b"\xff"))
        if file.seek(start + 8 + length) > end:
            raise InputError(f"{path} is truncated: it ends within a variable")
        if element == _COMPRESSED:
            head = zlib.decompressobj().decompress(head[8 : 8 + length], _HEAD)
        (_, size), (flags, _) = pair.unpack_from(head), pair.unpack_from(head, 16)
        if flags & 0xFF != _OPAQUE:
            ((name, shape, kind),) = scipy.io.whosmat(io.BytesIO(header + head[: 8 + size]))
            if name != "__function_workspace__":
                yield _Variable(name, shape, kind, size)


def _variables(path: Path) -> dict[str, _Variable]:
    with path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0]:
            return {each.name: each for each in _version_5(path, file)}
        return {each[0]: _Variable(*each) for each in scipy.io.whosmat(file)}


def _field(label: str, value: Any, fields: list[str]) -> tuple[Any, str]:
    """A field of nested structs, and its class as far as SciPy keeps it."""
    for field in fields:
        names = value.dtype.names or ()
        if field not in names or value.size != 1:
            raise InputError(f"{label} is not a field of a single struct; found {list(names)}")
        value = value[field].item()
    if names := value.dtype.names:
        raise InputError(f"{label} is a MATLAB struct; add one of {['.' + at for at in names]}")
    exact = {"int64": "int64", "uint64": "uint64", "float32": "single", "complex64": "single"}
    others = {"U": "char", "O": "cell"}
    return value, exact.get(value.dtype.name, others.get(value.dtype.kind, "double"))


def _read(path: Path, name: str) -> Lazy:
    variables, (name, *fields) = _variables(path), name.split(".")
    variable = variables[choose(path, name, variables, "variable")]
    label, kind = ".".join([f"{path}:{variable.name}", *fields]), variable.kind
    shape, size = tuple(map(int, variable.shape)), 2 * variable.size
    if kind == "struct":
        size += 8 * math.prod(shape)
    else:
        itemsize = class_dtype(label, kind, 0 in shape).itemsize
        if kind not in ("sparse", "logical"):  # a logical may be sparse too
            size = max(size, 2 * itemsize * math.prod(shape))
    require_memory(f"{label} has shape {shape}", size)
    # Whole doubles are stored as integers. `mat_dtype` would undo that, but drop imaginary parts.
    value = scipy.io.loadmat(path, variable_names=[variable.name], spmatrix=False)[variable.name]
    if isinstance(value, str):  # SciPy's way to report a variable that it cannot read
        raise ValueError(value)
    if fields or kind == "struct":
        value, kind = _field(label, value, fields)
    dtype = class_dtype(label, kind, 0 in value.shape)
    if value.dtype.kind == "c":
        dtype = np.result_type(dtype, np.complex64)
    size = sparse_size(value.shape, value.nnz, dtype) if scipy.sparse.issparse(value) else 0
    return deferred(label, value.shape, dtype, size, lambda: value)


def read_matlab(path: Path, name: str) -> Lazy:
    faults = scipy.io.matlab.MatReadError, LookupError, TypeError, ValueError, struct.error
    try:
        return _read(path, name)
    except InputError:
        raise
    except faults as error:
        raise InputError(f"{path} is truncated, or is not a binary MATLAB file: {error}") from error
