"""Checkpoints: an HDF5 file for each shard and a manifest, published by renaming their folder."""

import hashlib
import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcmix.cluster.files import (
    FORMAT_VERSION,
    check_version,
    hdf5_draft,
    publish,
    sync,
    to_json,
    writing,
)
from hpcmix.cluster.row_matrix import RowMatrix
from hpcmix.cluster.shard import Shard
from hpcmix.core.arrays import on_gpu, to_host
from hpcmix.core.errors import InputError

_MANIFEST = "manifest.json"
_PREFIX = "hpcmix-"  # other programs keep folders called checkpoints too


@dataclass(frozen=True)
class Manifest:
    identity: dict[str, Any]
    controller: dict[str, Any]
    values: dict[str, Any]
    """The solver's state, but for its arrays."""
    digests: list[str]
    """The SHA-256 of each shard's file."""


def _shard_path(folder: Path, index: int) -> Path:
    return folder / f"shard-{index}.h5"


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _json_digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _is_array(value: object) -> bool:
    return isinstance(value, RowMatrix | np.ndarray) or on_gpu(value)


def split_state(state: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its arrays, and its JSON values."""
    arrays = {name: value for name, value in state.items() if _is_array(value)}
    values = {name: value for name, value in state.items() if name not in arrays}
    for name, value in values.items():
        try:
            to_json(value)
        except (TypeError, ValueError, RecursionError):
            raise InputError(
                f"state[{name!r}] is not a RowMatrix, an array or a JSON value, so no checkpoint "
                "could hold it: give each array a key of its own"
            ) from None
    return arrays, values


def write_shard(folder: Path, index: int, state: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Write this shard's rows. Returns the file's digest, and the state that is not in it."""
    path = _shard_path(folder, index)
    arrays, values = split_state(state)
    with hdf5_draft(path, "w") as file:
        for name, value in arrays.items():
            shared = isinstance(value, RowMatrix)
            file[name] = to_host(value.local if shared else value)
            if shared:
                file[name].attrs.update(first_row=value.rows.start, total_rows=value.total_rows)
    return _file_digest(path), values


def read_own_arrays(folder: Path, index: int) -> dict[str, Any]:
    """Those that one shard saved, which were not shared out by rows."""
    with h5py.File(_shard_path(folder, index), locking=False) as file:
        return {name: stored[...] for name, stored in file.items()}


def is_intact(folder: Path, manifest: Manifest, mine: slice) -> bool:
    """Whether one shard's share of the files are the ones that the manifest describes."""
    files = list(enumerate(manifest.digests))[mine]
    paths = {_shard_path(folder, index): digest for index, digest in files}
    return all(path.is_file() and _file_digest(path) == digest for path, digest in paths.items())


def read_state(folder: Path, manifest: Manifest, shard: Shard) -> dict[str, Any]:
    """The state for this shard, however many shards wrote it."""
    parts: dict[str, list[Any]] = {}
    totals: dict[str, int] = {}
    whole = dict(manifest.values)
    for index in range(len(manifest.digests)):
        with h5py.File(_shard_path(folder, index), locking=False) as file:
            for name, stored in file.items():
                if "total_rows" not in stored.attrs:
                    whole.setdefault(name, shard.xp.asarray(stored[...]))
                    continue
                totals[name], first = int(stored.attrs["total_rows"]), stored.attrs["first_row"]
                rows = shard.rows(totals[name])
                part = stored[max(rows.start - first, 0) : max(rows.stop - first, 0)]
                parts.setdefault(name, []).append(part)
    return whole | {
        name: RowMatrix(shard, shard.xp.asarray(np.concatenate(parts[name])), total)
        for name, total in totals.items()
    }


def read_manifest(folder: Path) -> Manifest | None:
    """None if it is missing or damaged."""
    try:
        stored = json.loads((folder / _MANIFEST).read_bytes())
        check_version(folder, stored["format"])
        content = stored["content"]
        return Manifest(**content) if _json_digest(content) == stored["sha256"] else None
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None


class Checkpoints:
    """The checkpoints of one output directory. One rank alone changes them."""

    def __init__(self, out: Path) -> None:
        self.root = out / "checkpoints"
        self._draft = self.root / f"{_PREFIX}draft"

    def newest_first(self) -> list[Path]:
        return sorted(self.root.glob(_PREFIX + "[0-9]" * 8), reverse=True)

    def begin(self) -> Path:
        """An empty folder for the shards to write into."""
        with writing(self._draft):
            shutil.rmtree(self._draft, ignore_errors=True)
            self._draft.mkdir(parents=True)
        return self._draft

    def commit(self, manifest: Manifest, previous: Path | None) -> Path:
        """Publish the draft. Keep `previous`, the last one known to be sound, and no other."""
        content, older = json.loads(to_json(asdict(manifest))), self.newest_first()
        stored = {"format": FORMAT_VERSION, "sha256": _json_digest(content), "content": content}
        number = int(older[0].name.removeprefix(_PREFIX)) + 1 if older else 1
        final = self.root / f"{_PREFIX}{number:08d}"
        with writing(final):
            (self._draft / _MANIFEST).write_text(json.dumps(stored), encoding="utf-8")
            sync(self._draft / _MANIFEST)
            publish(self._draft, final)
            for folder in older:
                if folder != previous:
                    # Renamed first, so that a crash cannot leave half a checkpoint.
                    shutil.rmtree(folder.rename(self._draft))
        return final
