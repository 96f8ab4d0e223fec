"""Arrays in HDF5 files, which include MATLAB's of version 7.3."""

import errno
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy

from hpcmix.core.errors import InputError
from hpcmix.io.lazy import Lazy, deferred, sparse_size
from hpcmix.io.matlab import class_dtype
from hpcmix.io.sources import choose

_NO_LOCKS = errno.ENOLCK, errno.EOPNOTSUPP, 524  # the last is the kernel's ENOTSUPP, on Cray's DVS
_PARTS = ("real", "imag"), ("re", "im"), ("r", "i")


def open_hdf5(path: Path) -> h5py.File:
    """For reading. It is locked against writers where the file system has locks."""
    try:
        return h5py.File(path)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return h5py.File(path, locking=False)


def _is_array(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) or (item is not None and "MATLAB_sparse" in item.attrs)


def _names(file: h5py.File) -> list[str]:
    found: list[str] = []

    def visit(at: str, item: Any) -> None:
        internal = at.startswith(("#refs#", "#subsystem#"))
        if _is_array(item) and not internal and not _is_array(item.parent):
            found.append("/" + at)

    file.visititems(visit)
    return found


def _joined(dataset: h5py.Dataset) -> Any:
    """The dataset, with a compound of real and imaginary parts as complex numbers."""
    fields = {name.lower(): name for name in dataset.dtype.names or ()}
    parts = next(([fields[at] for at in pair] for pair in _PARTS if {*pair} == {*fields}), [])
    if not parts or any(dataset.dtype[part].kind not in "iuf" for part in parts):
        return dataset
    dtype = np.result_type(np.complex64, *(dataset.dtype[part] for part in parts))
    pairs = dataset.astype([(part, np.finfo(dtype).dtype) for part in parts])  # matched by name
    return Lazy(dataset.shape, dtype, lambda at: np.asarray(pairs[at]).view(dtype), dataset.chunks)


def _sparse(label: str, group: h5py.Group, dtype: np.dtype[Any]) -> Lazy:
    """Compressed columns. A matrix of zeros has only `jc`, the columns' starts."""
    if "jc" not in group or ("data" in group) != ("ir" in group):
        raise InputError(f"{label} is not a whole sparse matrix: it holds {list(group)}")
    shape = int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1
    data = _joined(group["data"]) if "data" in group else np.empty(0)
    indices = group.get("ir", np.empty(0, int))
    dtype = data.dtype if data.dtype.kind == "c" else dtype

    def fetch() -> Any:
        return scipy.sparse.csc_array((data[:], indices[:], group["jc"][:]), shape, dtype)

    size = sparse_size(shape, max(data.shape[0], len(indices)), dtype)
    return deferred(label, shape, dtype, size, fetch)


def _variable(label: str, item: Any) -> Lazy:
    """MATLAB stores by columns, so HDF5 sees the axes reversed."""
    kind = np.asarray(item.attrs.get("MATLAB_class", "double")).astype(str).item()
    dtype = class_dtype(label, kind, bool(item.attrs.get("MATLAB_empty")))
    if isinstance(item, h5py.Group):
        return _sparse(label, item, dtype)
    array = _joined(item)
    return Lazy(
        item.shape[::-1],
        dtype if kind == "logical" else array.dtype,
        lambda rows: array[..., rows].T if item.shape else array[()],
        item.chunks and item.chunks[::-1],
    )


def find_in_hdf5(file: h5py.File, path: Path, name: str) -> Any:
    if path.suffix.lower() == ".mat":
        name = name.replace(".", "/")  # a struct is a group
    if not (name and _is_array(file.get(name))):
        name = choose(path, name, _names(file), "dataset")
    item, label = file[name], f"{path}:{name}"
    if isinstance(item, h5py.Dataset) and item.shape is None:
        raise InputError(f"{label} is empty")
    if isinstance(item, h5py.Group) or "MATLAB_class" in item.attrs:
        return _variable(label, item)
    return _joined(item)
