"""An output directory, which belongs to one job and to one run at a time."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hpcmix.cluster.checkpoint import Checkpoints, Manifest, read_manifest
from hpcmix.cluster.files import writing
from hpcmix.cluster.identity import differences, identity_of
from hpcmix.cluster.jobfile import Order
from hpcmix.cluster.journal import Journal
from hpcmix.cluster.lock import locked
from hpcmix.cluster.replay import Script
from hpcmix.cluster.result import Result, commit_result, read_result
from hpcmix.cluster.world import World
from hpcmix.core.errors import InputError, StorageError


class Directory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.result = path / "result.h5"
        self.unconverged = path / "unconverged.h5"
        self.journal = Journal(path)
        self.draft = path / "result.h5.draft"
        self.checkpoints = Checkpoints(path)
        self.require_held: Callable[[], None] = lambda: None

    @classmethod
    def agreed(cls, world: World, path: str | os.PathLike[str]) -> "Directory":
        """Rank 0's, since ranks may have different working directories."""
        return cls(world.on_root(Path(path).expanduser().absolute))

    @contextmanager
    def locked(self) -> Iterator[None]:
        with locked(self.path) as self.require_held:
            yield

    def script(self, identity: dict[str, Any]) -> Script:
        """For replaying the run that was made here."""
        heading, rounds = self.journal.read()
        if found := differences(heading.identity, identity):
            raise InputError(f"{self.path} cannot be replayed: it is another job ({found})")
        return Script(self.path, heading, list(rounds))

    def _require_same(self, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
        if found := differences(stored, wanted):
            raise StorageError(
                f"{self.path} holds the output of another job ({found}): "
                "choose another output directory, or remove this one"
            )

    def finished(self, identity: dict[str, Any]) -> Result | None:
        if self.unconverged.exists():
            read_result(self.unconverged)  # someone else's file of this name must not be replaced
        if not self.result.exists():
            return None
        result = read_result(self.result)
        self._require_same(result.identity, identity)
        return result

    def commit(self, result: Result) -> None:
        """Publish the draft. A job's result replaces its own unconverged one."""
        self.require_held()
        commit_result(self.draft, result)
        stale = result.converged and self.unconverged.exists()
        if stale and read_result(self.unconverged).identity == result.identity:
            with writing(self.unconverged):
                self.unconverged.unlink()

    def require_settings(self, order: Order) -> None:
        """What can be told of whose directory it is without reading the inputs."""
        if self.result.exists() or self.checkpoints.newest_first():
            with suppress(StorageError):
                stored = self.journal.read()[0].identity
                wanted = identity_of(order, [{}]) | {"inputs": stored["inputs"]}
                if found := differences(stored, wanted):
                    raise InputError(f"{self.path} holds another job's output ({found})")

    def discard_drafts(self) -> None:
        self.require_held()
        self.checkpoints.discard()
        for draft in self.draft, self.journal.draft:
            with suppress(OSError):
                draft.unlink()

    def resumable(self, identity: dict[str, Any]) -> list[tuple[Path, Manifest | None]]:
        """Every checkpoint, newest first, with its manifest if that is sound."""
        found = [(folder, read_manifest(folder)) for folder in self.checkpoints.newest_first()]
        for _, manifest in found:
            if manifest:
                self._require_same(manifest.identity, identity)
        return found
