"""`hpcmix.run`: one job from its inputs, or its last checkpoint, to result.h5."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from hpcmix.cluster.controller import solve
from hpcmix.cluster.directory import Directory
from hpcmix.cluster.hiring import Hired, hire
from hpcmix.cluster.identity import identity_of
from hpcmix.cluster.job import Answer, Job
from hpcmix.cluster.jobfile import Order, read_order
from hpcmix.cluster.journal import Heading
from hpcmix.cluster.keeper import Keeper
from hpcmix.cluster.ledger import Ledger, Progress
from hpcmix.cluster.result import Result
from hpcmix.cluster.startup import assemble
from hpcmix.cluster.stopping import Signals
from hpcmix.cluster.team import Team
from hpcmix.cluster.world import World
from hpcmix.core.errors import AccuracyError, InputError, StorageError, WorkerLostError

_MOST_LOSSES = 3  # with no checkpoint between them
_log = logging.getLogger("hpcmix")


def _concluded(keeper: Keeper, answer: Answer, tolerance: float) -> Result:
    if answer.error <= tolerance:
        return keeper.write(answer, converged=True)
    if not answer.values:
        raise AccuracyError(answer.obstacle)
    nearest = keeper.write(answer, converged=False)
    error = AccuracyError(f"{answer.obstacle}. The unconverged result is in {nearest.path}")
    error.unconverged = nearest
    raise error


@dataclass
class _Run:
    """What outlasts any one team of shards."""

    world: World
    order: Order
    directory: Directory
    replayed: Directory | None
    progress: Callable[[Progress], None]
    signals: Signals
    held: ExitStack
    _locked: bool = field(default=False, init=False)
    _shaken: bool = field(default=False, init=False)

    def _lock(self) -> None:
        if not self._locked:
            self.world.on_root(lambda: self.held.enter_context(self.directory.locked()))
        self._locked = True

    def _with_team(self, team: Team, device: str, ledger: Ledger) -> Result:
        world, directory, replayed = self.world, self.directory, self.replayed
        settings = self.order.settings
        self.signals.heed()
        with ledger.timing("load"):
            identity = identity_of(self.order, team.call("load", self.order))
            if replayed:
                ledger.script = world.on_root(lambda: replayed.script(identity))
                ledger.script.require_setting(team.size, device)
                team.call("assume", ledger.script.rates())
            self._lock()
            if finished := world.on_root(lambda: directory.finished(identity)):
                if replayed:
                    raise StorageError(f"{finished.path} exists: replay into another directory")
                return finished
            heading = Heading(identity, device, team.size)
            keeper = Keeper(world, team, directory, heading, ledger, self.signals)
            resumed = keeper.resume()

        def after_round(state: Progress) -> None:
            # After a loss, save at once: workers that met a time limit tend to go together.
            interval, self._shaken = 0 if self._shaken else settings.checkpoint_seconds, False
            keeper.keep_round(interval, lambda: self.progress(state))

        answer = solve(world, team, settings.tolerance, ledger, resumed, after_round)
        return _concluded(keeper, answer, settings.tolerance)

    def _once(self, workers: int, hired: Hired | None) -> Result:
        settings = self.order.settings
        ledger = Ledger.opened(settings.tolerance, settings.method)
        with ExitStack() as stack:
            with ledger.timing("start"):
                shards = stack.enter_context(assemble(self.world, settings.device, workers, hired))
            return self._with_team(*shards, ledger)

    def through_losses(self, workers: int, client: Any) -> Result:
        """After a worker dies, another team goes on from the last checkpoint."""
        world, hired, marks = self.world, None, []
        # A new directory is made only once the inputs have proved sound.
        if world.on_root((self.directory.path / ".lock").exists):
            self._lock()
        while True:
            if client is not None:
                hired = hire(client, hired, self.order.settings.wait_seconds, self.signals.heed)
            try:
                return self._once(workers, hired)
            except WorkerLostError as error:
                loss = str(error)
            self.signals.deferring, self._shaken = False, True
            self.signals.heed()
            marks.append(world.on_root(self.directory.checkpoints.newest_first))
            if marks.count(marks[-1]) >= _MOST_LOSSES:
                raise WorkerLostError(
                    f"{loss}. That makes {_MOST_LOSSES} losses with no checkpoint between them: "
                    "if workers run out of memory, give them more, and run again to go on"
                )
            if world.rank == 0:
                _log.warning("%s. Going on from the last checkpoint", loss)


def default_directory(order: Order) -> str:
    return f"results/{order.label}"


def run(
    job: str | os.PathLike[str] | Job,
    /,
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int = 0,
    client: Any = None,
    communicator: Any = None,
    progress: Callable[[Progress], None] | None = None,
    replay: str | os.PathLike[str] | None = None,
    **overrides: Any,
) -> Result:
    """Run a job file, a built-in job by name, or a `Job`, and write `out`/result.h5.

    The same call resumes from the last checkpoint in `out`, which is results/NAME by default.
    Other keywords override the job's settings and parameters, as in `tolerance=1e-6`.

    The shards are this process's GPUs; or `workers` CPU workers; or the workers of a Dask
    `client`. Under mpiexec or srun, every rank must make this call, or every rank of an mpi4py
    `communicator`, and each returns the result or raises the same error. `progress` is called on
    rank 0 after each round.

    `replay` is the directory of an earlier run of the job, whose plans this one follows. A job
    that misses its tolerance raises `AccuracyError`, and writes `out`/unconverged.h5 if it can.
    Ctrl-C, SIGTERM and SIGUSR1 save a checkpoint, and raise `Stopped`.
    """
    if not isinstance(workers, int) or workers < 0:
        raise InputError(f"workers = {workers!r}, but it must be a count")
    if client is not None and (workers or communicator is not None):
        other = "workers" if workers else "communicator"
        raise InputError(f"give {other} or client, not both: a client's workers are the shards")
    if communicator is not None:
        world = World.of(communicator)
    else:
        world = World.launched() if client is None else World()
    with world.aborting(), Signals(world) as signals, ExitStack() as held:
        order = world.on_all(lambda: read_order(job, overrides))
        default = default_directory(order) + "-replay" * bool(replay)
        directory = Directory.agreed(world, out or default)
        replayed = Directory.agreed(world, replay) if replay else None
        if replayed and world.on_root(lambda: replayed.path.resolve() == directory.path.resolve()):
            raise InputError(f"{replay} cannot be replayed into itself: choose another output")
        told = progress or (lambda _: None)
        whole = _Run(world, order, directory, replayed, told, signals, held)
        return whole.through_losses(workers, client)
