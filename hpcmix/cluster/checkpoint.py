"""Checkpoints: an HDF5 file for each shard and a manifest, published by renaming their folder."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcmix.cluster.files import FORMAT_VERSION, check_version, publish, sync, to_json, writing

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


def _json_digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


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
        self.discard()
        with writing(self._draft):
            self._draft.mkdir(parents=True, exist_ok=True)
        return self._draft

    def discard(self) -> None:
        shutil.rmtree(self._draft, ignore_errors=True)

    def commit(self, manifest: Manifest, previous: Path | None) -> Path:
        """Publish the draft. Keep `previous`, the last one known to be sound, and no other."""
        content, older = json.loads(to_json(vars(manifest))), self.newest_first()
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
