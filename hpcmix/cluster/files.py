"""Writing HDF5 files so that a crash leaves either the old state or the new."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from hpcmix.core.errors import StorageError

FORMAT_VERSION = 1


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{path} has format {version}, but this hpcmix reads up to {FORMAT_VERSION}: upgrade it"
        )


def to_json(value: object) -> str:
    """NumPy's numbers count as Python's."""
    return json.dumps(value, default=np.generic.item)


def sync(path: Path) -> None:
    """Force a file's data, or a directory's entries, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(draft: Path, final: Path) -> None:
    sync(draft)
    draft.rename(final)
    sync(final.parent)


def _cause(error: BaseException) -> str:
    """The system's own words. h5py buries them, and then fails again in closing the file."""
    if found := re.search(r"errno = (\d+)", str(error)):
        return os.strerror(int(found[1]))
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return _cause(error.__context__) if error.__context__ else str(error)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file when writing it fails. h5py reports a failed flush as a RuntimeError."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise StorageError(f"cannot write {path}: {_cause(error)}") from error


@contextmanager
def hdf5_draft(path: Path, new: bool) -> Iterator[h5py.File]:
    """A file with one writer at a time, so it needs no locks. It is on disk after the block."""
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_file_locking(False, False)
    access.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_LATEST)
    # What this buffer holds is written when a dataset is dropped, where h5py ignores any error.
    access.set_sieve_buf_size(0)
    opening = h5py.h5f.create if new else h5py.h5f.open
    with writing(path):
        with h5py.File(opening(os.fsencode(path), fapl=access)) as file:
            yield file
        sync(path)
