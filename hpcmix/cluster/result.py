"""result.h5: the job's values as ordinary datasets, and an account of the run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from hpcmix.cluster.files import (
    FORMAT_VERSION,
    check_version,
    hdf5_draft,
    publish,
    to_json,
    writing,
)
from hpcmix.cluster.row_matrix import RowMatrix
from hpcmix.core.arrays import to_host
from hpcmix.core.errors import StorageError
from hpcmix.core.transfer import moved
from hpcmix.io.arrays import open_hdf5

_ACCOUNT = "hpcmix"


@dataclass(frozen=True)
class Result:
    """A finished run. `result["energy"]` reads a dataset of result.h5."""

    path: Path
    identity: dict[str, Any]
    """The job, its tolerance, method and parameters, with digests for its inputs."""
    error: float
    """What the job's final check measured, in the terms of `tolerance`."""
    checks: dict[str, float]
    device: str
    shards: int
    seconds: dict[str, float]
    """Wall time by activity. Solving and checking include the runs that this one resumed."""
    rounds: list[dict[str, Any]]
    """Each round's attempt, phase and plan, and every shard's report."""
    resumed_at: int | None
    """The number of steps that came from a checkpoint."""
    obstacle: str | None = None
    """Why the tolerance was not met, if it was not."""
    reused: bool = False
    """Whether the directory held this result already, so that nothing was run."""

    @property
    def converged(self) -> bool:
        return self.obstacle is None

    @contextmanager
    def _open(self) -> Iterator[h5py.File]:
        if read_result(self.path).identity != self.identity:
            raise StorageError(f"{self.path} has been replaced by another job's result")
        with open_hdf5(self.path) as file:
            yield file

    def __getitem__(self, name: str) -> Any:
        with self._open() as file:
            return file[name][()]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        with self._open() as file:
            return {name: item.shape for name, item in file.items() if name != _ACCOUNT}


def write_values(draft: Path, values: dict[str, Any], first: bool) -> None:
    """Add one shard's rows. Shards take turns, and the first creates the file."""
    with hdf5_draft(draft, new=first) as file:
        for name, value in values.items():
            if isinstance(value, RowMatrix):
                dataset = file.require_dataset(name, value.shape, value.local.dtype)
                dataset[value.rows] = moved(value.local, gpu=False)
            elif first:
                file[name] = to_host(value)


def commit_result(draft: Path, result: Result) -> None:
    account = {key: value for key, value in vars(result).items() if key not in ("path", "reused")}
    with hdf5_draft(draft, new=False) as file:
        file[_ACCOUNT] = to_json(account)
        file[_ACCOUNT].attrs["format"] = FORMAT_VERSION
        file.attrs["converged"] = result.converged
    with writing(result.path):
        publish(draft, result.path)


def read_result(path: Path) -> Result:
    if not path.exists():
        raise StorageError(f"{path} is gone")
    try:
        with open_hdf5(path) as file:
            check_version(path, file[_ACCOUNT].attrs["format"])
            return Result(path, **json.loads(file[_ACCOUNT][()]), reused=True)
    except (OSError, KeyError, ValueError, TypeError) as error:
        raise StorageError(
            f"{path} is not a result that hpcmix can read ({error}), and will not be overwritten: "
            "choose another output directory"
        ) from error
