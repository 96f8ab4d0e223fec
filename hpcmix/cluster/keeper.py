"""Moving a run's state between its team and its directory."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpcmix.cluster.checkpoint import Manifest
from hpcmix.cluster.directory import Directory
from hpcmix.cluster.job import Answer
from hpcmix.cluster.journal import Heading
from hpcmix.cluster.ledger import Ledger
from hpcmix.cluster.result import Result
from hpcmix.cluster.stopping import Signals
from hpcmix.cluster.team import Team
from hpcmix.cluster.world import World
from hpcmix.core.errors import StorageError

_WAITING_SHARE = 0.01  # of a round, to wait for files that would otherwise count a round later
_log = logging.getLogger("hpcmix")


class Keeper:
    def __init__(
        self,
        world: World,
        team: Team,
        directory: Directory,
        heading: Heading,
        ledger: Ledger,
        signals: Signals,
    ) -> None:
        self._world, self._team, self._directory = world, team, directory
        self._heading, self._ledger, self._signals = heading, ledger, signals
        self._last: Path | None = None
        self._pending: Manifest | None = None
        """Of the checkpoint that the shards are writing."""
        self._saved_at = time.monotonic()
        self.resumed_at: int | None = None

    def _restore(self) -> list[Any] | None:
        found = self._world.on_root(lambda: self._directory.resumable(self._heading.identity))
        for folder, manifest in found:
            damage = "its manifest is missing or altered"
            if manifest:
                damage = ", ".join(filter(None, self._team.call("inspect", folder, manifest)))
            if manifest and not damage:
                self._ledger.restore(manifest.controller)
                self._last, self.resumed_at = folder, self._ledger.steps
                return self._team.call("restore", folder, manifest)
            if self._world.rank == 0:
                _log.warning("checkpoint %s is damaged (%s), and is passed over", folder, damage)
        if found:
            raise StorageError(
                f"every checkpoint is damaged: to start afresh, remove "
                f"{' and '.join(str(folder) for folder, _ in found)}"
            )
        return None

    def resume(self) -> list[Any] | None:
        """Restore the newest checkpoint that is sound, and return what the shards make of it."""
        restored, ledger = self._restore(), self._ledger
        for number, entry in ledger.rounds.numbered():
            if ledger.script and "rounds" not in entry:
                ledger.script.confirm(number, entry)
        with self._storing():
            self._world.on_root(lambda: self._directory.journal.begin(self._heading, ledger.rounds))
        self._signals.heed()
        self._signals.deferring, self._saved_at = True, time.monotonic()
        return restored

    @contextmanager
    def _storing(self) -> Iterator[None]:
        """If writing fails, free the space that drafts take, and say what is safe."""
        try:
            yield
        except StorageError as error:
            self._world.on_root(self._directory.discard_drafts)
            if not self._last:
                raise
            raise StorageError(f"{error}. Mend that, and run again from {self._last}") from error

    def keep_round(
        self, interval: float | None, announce: Callable[[], None] | None = None
    ) -> None:
        """Log the last round, start a checkpoint if one is due, and stop if a signal has come.

        With no `interval`, the state is not fit to be saved. Rank 0 ends by announcing the round.
        """
        world, entry = self._world, self._ledger.rounds.entries[-1]

        def log() -> None:
            self._directory.require_held()
            self._directory.journal.add(entry)

        with self._storing():
            world.on_all(lambda: None if world.rank else log())
        if interval is None:
            return
        mine = time.monotonic() - self._saved_at >= interval, self._signals.received
        due, signal = map(max, zip(*world.all_gather(mine), strict=True))
        urgent = signal or not interval
        if urgent:
            self.settle()
        # A disk that is slower than the interval gets fewer checkpoints, and holds nothing up.
        if urgent or (due and not self._pending):
            self._save()
        self.settle(None if urgent else _WAITING_SHARE * entry["seconds"])
        if signal:
            self._signals.stop(signal, f"a checkpoint after step {self._ledger.steps}")
        if announce:
            world.on_all(lambda: None if world.rank else announce())

    def _save(self) -> None:
        with self._ledger.timing("checkpoint"), self._storing():
            draft = self._world.on_root(self._directory.checkpoints.begin)
            values = self._team.call("save", draft)[0]
        self._pending = Manifest(self._heading.identity, self._ledger.as_json(), values, [])
        self._saved_at = time.monotonic()

    def settle(self, seconds: float | None = None) -> None:
        """Publish the checkpoint that is being written, if its files are whole in this time."""
        if not self._pending:
            return
        with self._ledger.timing("checkpoint"), self._storing():
            if all(digests := self._team.call("saved", seconds)):
                manifest, self._pending = replace(self._pending, digests=digests), None
                commit = self._directory.checkpoints.commit
                self._last = self._world.on_root(lambda: commit(manifest, self._last))

    def write(self, answer: Answer, converged: bool) -> Result:
        directory, ledger = self._directory, self._ledger
        self._world.on_root(directory.require_held)
        self.settle()
        with self._storing():
            with ledger.timing("write"):
                for turn in range(self._team.size):
                    self._team.call("write_result", directory.draft, turn)
            result = Result(
                path=directory.result if converged else directory.unconverged,
                error=answer.error,
                checks=answer.checks,
                seconds=self._world.all_gather(ledger.seconds)[0],
                rounds=ledger.rounds.entries,
                resumed_at=self.resumed_at,
                obstacle=None if converged else answer.obstacle,
                **vars(self._heading),
            )
            self._world.on_root(lambda: directory.commit(result))
        return result
