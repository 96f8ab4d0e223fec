"""`hpcmix.run`: one job from its inputs, or its last checkpoint, to result.h5."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hpcmix.cluster.checkpoint import Manifest
from hpcmix.cluster.controller import Ledger, Progress, solve
from hpcmix.cluster.directory import Directory, identity_of
from hpcmix.cluster.job import Answer, Job, Outlook
from hpcmix.cluster.jobfile import Order, read_order
from hpcmix.cluster.result import Result, commit_result
from hpcmix.cluster.startup import assemble
from hpcmix.cluster.team import Team
from hpcmix.cluster.world import World
from hpcmix.control.budget import Budget
from hpcmix.core.errors import InputError, StorageError

_log = logging.getLogger("hpcmix")


class _Keeper:
    """Moves a run's state between its team and its directory."""

    def __init__(
        self, world: World, team: Team, directory: Directory, identity: dict[str, Any]
    ) -> None:
        self._world, self._team, self._directory, self._identity = world, team, directory, identity
        self._last: Path | None = None
        self._saved_at = time.monotonic()

    def resume(self) -> tuple[Ledger, Outlook] | None:
        """Restore the newest checkpoint that is sound."""
        found = self._world.on_root(lambda: self._directory.resumable(self._identity))
        for folder, manifest in found:
            if manifest and all(self._team.call("inspect", folder, manifest)):
                self._last, stored = folder, dict(manifest.controller)
                ledger = Ledger(Budget(**stored.pop("budget")), **stored)
                return ledger, self._team.call("restore", folder, manifest)[0]
            if self._world.rank == 0:
                _log.warning("checkpoint %s is damaged, and is passed over", folder)
        if found:
            raise StorageError(
                f"every checkpoint is damaged: to start afresh, remove "
                f"{' and '.join(str(folder) for folder, _ in found)}"
            )
        return None

    def save_if_due(self, ledger: Ledger, interval: float) -> None:
        if not any(self._world.all_gather(time.monotonic() - self._saved_at >= interval)):
            return
        checkpoints = self._directory.checkpoints
        with ledger.timing("checkpoint"):
            draft = self._world.on_root(checkpoints.begin)
            digests, (values, *_) = zip(*self._team.call("save", draft), strict=True)
            manifest = Manifest(self._identity, asdict(ledger), values, list(digests))
            self._last = self._world.on_root(lambda: checkpoints.commit(manifest, self._last))
        self._saved_at = time.monotonic()

    def write(self, answer: Answer, ledger: Ledger, device: str, resumed_at: int | None) -> Result:
        directory = self._directory
        with ledger.timing("write"):
            for turn in range(self._team.size):
                self._team.call("write_result", directory.draft, turn)
        result = Result(
            path=directory.result,
            identity=self._identity,
            error=answer.error,
            checks=answer.checks,
            device=device,
            shards=self._team.size,
            seconds=self._world.all_gather(ledger.seconds)[0],
            rounds=ledger.rounds,
            resumed_at=resumed_at,
        )
        self._world.on_root(lambda: commit_result(directory.draft, result))
        return result


def _run(
    world: World,
    order: Order,
    directory: Directory,
    workers: int,
    client: Any,
    progress: Callable[[Progress], None] | None,
    stack: ExitStack,
) -> Result:
    settings = order.settings
    ledger = Ledger(Budget(settings.tolerance))
    with ledger.timing("start"):
        team, device = stack.enter_context(assemble(world, settings.device, workers, client))
    with ledger.timing("load"):
        identity = identity_of(order, team.call("load", order))
        world.on_root(lambda: stack.enter_context(directory.locked()))
        if finished := world.on_root(lambda: directory.finished(identity)):
            return finished
        keeper = _Keeper(world, team, directory, identity)
        restored = keeper.resume()
    outlook, resumed_at = None, None
    if restored:
        restored[0].seconds |= ledger.seconds
        ledger, outlook = restored
        resumed_at = ledger.steps

    def after_round(state: Progress) -> None:
        keeper.save_if_due(ledger, settings.checkpoint_seconds)
        world.on_all(lambda: progress(state) if progress and world.rank == 0 else None)

    answer = solve(world, team, settings.tolerance, ledger, outlook, after_round)
    return keeper.write(answer, ledger, device, resumed_at)


def run(
    job: str | os.PathLike[str] | Job,
    /,
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int = 0,
    client: Any = None,
    progress: Callable[[Progress], None] | None = None,
    **overrides: Any,
) -> Result:
    """Run a job file, a built-in job by name, or a `Job`, and write `out`/result.h5.

    The same call resumes from the last checkpoint in `out`, which is results/NAME by default.
    Other keywords override the job's settings and parameters, as in `tolerance=1e-6`.

    The shards are this process's GPUs; or `workers` CPU workers; or the workers of a Dask
    `client`. Under mpiexec or srun, every rank must make this call, and each returns the result
    or raises the same error. `progress` is called on rank 0 after each round.
    """
    if not isinstance(workers, int) or workers < 0:
        raise InputError(f"workers = {workers!r}, but it must be a count")
    if workers and client is not None:
        raise InputError("give workers or client, not both: a client's workers are the shards")
    world = World.launched() if client is None else World()
    with world.aborting(), ExitStack() as stack:
        order = world.on_all(lambda: read_order(job, overrides))
        path = world.on_root(Path(os.path.expanduser(out or f"results/{order.label}")).absolute)
        return _run(world, order, Directory(path), workers, client, progress, stack)
