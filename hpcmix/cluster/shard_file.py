"""One shard's file of a checkpoint: written behind the computation, checked, and read."""

import copy
import hashlib
import json
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from threading import Event
from typing import Any, Protocol, runtime_checkable

import h5py
import numpy as np

from hpcmix.cluster.checkpoint import Manifest
from hpcmix.cluster.files import hdf5_draft, to_json, writing
from hpcmix.cluster.row_matrix import RowMatrix
from hpcmix.cluster.shard import Shard
from hpcmix.core.arrays import Array, on_gpu, runs
from hpcmix.core.errors import InputError
from hpcmix.core.transfer import moved

_RUN_BYTES = 1 << 26


@runtime_checkable
class Tuner(Protocol):
    """A `Tuned` or a `Bisecting`. Importing them would slow the start of jobs with no kernels."""

    def progress(self) -> dict[str, Any]: ...

    def go_on_from(self, progress: dict[str, Any]) -> None: ...


def _path(folder: Path, index: int) -> Path:
    return folder / f"shard-{index}.h5"


def _open(folder: Path, index: int) -> h5py.File:
    return h5py.File(_path(folder, index), locking=False)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _row_runs(count: int, array: Any) -> list[slice]:
    return runs(count, max(_RUN_BYTES * len(array) // max(array.nbytes, 1), 1))


def split_state(state: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its arrays, and a copy of its JSON values."""
    arrays, values = {}, {}
    for name, value in state.items():
        if not isinstance(name, str) or "/" in name:  # HDF5 would make a group of it
            raise InputError(f"state has the key {name!r}, but keys must be strings with no slash")
        if isinstance(value, RowMatrix | np.ndarray) or on_gpu(value):
            arrays[name] = value
            continue
        try:
            values[name] = json.loads(to_json(value))
        except (TypeError, ValueError, RecursionError):
            raise InputError(
                f"state[{name!r}] is not a RowMatrix, an array or a JSON value, so no checkpoint "
                "could hold it: give each array a key of its own, and make a tuner an attribute"
            ) from None
    return arrays, values


def tuners_among(values: Mapping[str, Any]) -> dict[str, Tuner]:
    return {name: one for name, one in values.items() if isinstance(one, Tuner)}


def _snapshot(value: Any) -> tuple[Array, dict[str, int]]:
    """A copy on the host, and its dataset's attributes."""
    if isinstance(value, RowMatrix):
        place = {"first_row": value.rows.start, "total_rows": value.total_rows}
        return _snapshot(value.local)[0], place
    return moved(value, gpu=False) if on_gpu(value) else np.array(value), {}


class Saver:
    """The base of a shard that has a file in each checkpoint. It writes one at a time."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._writer, self._closed = ThreadPoolExecutor(1), Event()
        self._written: Future[str] = Future()

    def _write(self, path: Path, copies: dict[str, Any], tuners: str) -> str:
        with hdf5_draft(path, new=True) as file:
            file.attrs["tuners"] = tuners
            while copies:
                name, (array, attributes) = copies.popitem()
                dataset = file.create_dataset(name, array.shape, array.dtype)
                dataset.attrs.update(attributes)
                for run in _row_runs(len(array), array) if array.ndim else [()]:
                    if self._closed.is_set():
                        return ""
                    dataset[run] = array[run]
        with writing(path):
            return _digest(path)

    def _write_behind(self, folder: Path, arrays: dict[str, Any], tuners: dict[str, Tuner]) -> None:
        copies = {name: _snapshot(value) for name, value in arrays.items()}
        learnt = to_json({name: tuner.progress() for name, tuner in tuners.items()})
        self._written = self._writer.submit(self._write, _path(folder, self._index), copies, learnt)

    def saved(self, seconds: float | None) -> str | None:
        """The file's digest, if it is on disk within this time."""
        return self._written.result() if wait([self._written], seconds).done else None

    def close(self) -> None:
        self._closed.set()
        self._writer.shutdown()


def damage(folder: Path, manifest: Manifest, mine: slice) -> str | None:
    """What is wrong with one shard's share of the files, if anything."""
    for index, digest in list(enumerate(manifest.digests))[mine]:
        path = _path(folder, index)
        try:
            if _digest(path) != digest:
                return f"{path.name} is cut short or altered"
        except FileNotFoundError:
            return f"{path.name} is missing"
        except OSError as error:
            return f"{path.name} cannot be read: {error.strerror}"
    return None


def read_own_arrays(folder: Path, index: int) -> dict[str, Any]:
    """Those that one shard saved, which were not shared out by rows."""
    with _open(folder, index) as file:
        return {name: one[...] for name, one in file.items() if "total_rows" not in one.attrs}


def restore_tuners(folder: Path, index: int, tuners: dict[str, Tuner]) -> None:
    with _open(folder, index) as file:
        learnt = json.loads(file.attrs.get("tuners", "{}"))
    for name in tuners.keys() & learnt.keys():
        tuners[name].go_on_from(learnt[name])


def _fill(matrix: RowMatrix, stored: h5py.Dataset) -> None:
    """With those of its rows that one file has."""
    first, mine = int(stored.attrs["first_row"]), matrix.rows
    start, stop = max(first, mine.start), min(first + len(stored), mine.stop)
    source, target = start - first, matrix.local[start - mine.start :]
    for run in _row_runs(stop - start, stored):
        target[run] = matrix.shard.xp.asarray(stored[source + run.start : source + run.stop])


def read_state(folder: Path, manifest: Manifest, shard: Shard) -> dict[str, Any]:
    """The state for this shard, however many shards wrote it."""
    state = {name: shard.xp.asarray(one) for name, one in read_own_arrays(folder, 0).items()}
    for index in range(len(manifest.digests)):
        with _open(folder, index) as file:
            for name, stored in file.items():
                if (total := stored.attrs.get("total_rows")) is None:
                    continue
                if name not in state:
                    rows = shard.rows(int(total))
                    shape = rows.stop - rows.start, *stored.shape[1:]
                    state[name] = RowMatrix(shard, shard.xp.empty(shape, stored.dtype), int(total))
                _fill(state[name], stored)
    return copy.deepcopy(manifest.values) | state  # shards may share a process
