"""Moving a run's state between its team and its directory."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpcmix.cluster.checkpoint import Manifest
from hpcmix.cluster.directory import Directory
from hpcmix.cluster.job import Answer
from hpcmix.cluster.journal import Heading
from hpcmix.cluster.ledger import Ledger
from hpcmix.cluster.result import Result
from hpcmix.cluster.team import Team
from hpcmix.cluster.world import World
from hpcmix.core.errors import StorageError

_log = logging.getLogger("hpcmix")


class Keeper:
    def __init__(
        self, world: World, team: Team, directory: Directory, heading: Heading, ledger: Ledger
    ) -> None:
        self._world, self._team, self._directory = world, team, directory
        self._heading, self._ledger = heading, ledger
        self._last: Path | None = None
        self._saved_at = time.monotonic()
        self.resumed_at: int | None = None

    def _restore(self) -> list[Any] | None:
        found = self._world.on_root(lambda: self._directory.resumable(self._heading.identity))
        for folder, manifest in found:
            if manifest and all(self._team.call("inspect", folder, manifest)):
                self._ledger.restore(manifest.controller)
                self._last, self.resumed_at = folder, self._ledger.steps
                return self._team.call("restore", folder, manifest)
            if self._world.rank == 0:
                _log.warning("checkpoint %s is damaged, and is passed over", folder)
        if found:
            raise StorageError(
                f"every checkpoint is damaged: to start afresh, remove "
                f"{' and '.join(str(folder) for folder, _ in found)}"
            )
        return None

    def resume(self) -> list[Any] | None:
        """Restore the newest checkpoint that is sound, and return what the shards make of it."""
        restored, ledger = self._restore(), self._ledger
        if ledger.script:
            for number, entry in enumerate(ledger.rounds):
                ledger.script.confirm(number, entry)
        self._world.on_root(lambda: self._directory.journal.begin(self._heading, ledger.rounds))
        return restored

    def keep_round(self, interval: float, announce: Callable[[], None] = lambda: None) -> None:
        """Save a checkpoint if one is due. Rank 0 then logs the last round, and announces it."""
        world = self._world

        def log() -> None:
            self._directory.journal.add(self._ledger.rounds[-1])
            announce()

        if any(world.all_gather(time.monotonic() - self._saved_at >= interval)):
            self._save()
        world.on_all(lambda: log() if world.rank == 0 else None)

    def _save(self) -> None:
        checkpoints, ledger = self._directory.checkpoints, self._ledger
        with ledger.timing("checkpoint"):
            draft = self._world.on_root(checkpoints.begin)
            digests, (values, *_) = zip(*self._team.call("save", draft), strict=True)
            manifest = Manifest(self._heading.identity, ledger.as_json(), values, list(digests))
            self._last = self._world.on_root(lambda: checkpoints.commit(manifest, self._last))
        self._saved_at = time.monotonic()

    def write(self, answer: Answer, converged: bool) -> Result:
        directory, ledger = self._directory, self._ledger
        with ledger.timing("write"):
            for turn in range(self._team.size):
                self._team.call("write_result", directory.draft, turn)
        result = Result(
            path=directory.result if converged else directory.unconverged,
            error=answer.error,
            checks=answer.checks,
            seconds=self._world.all_gather(ledger.seconds)[0],
            rounds=ledger.rounds,
            resumed_at=self.resumed_at,
            obstacle=None if converged else answer.obstacle,
            **vars(self._heading),
        )
        self._world.on_root(lambda: directory.commit(result))
        return result
