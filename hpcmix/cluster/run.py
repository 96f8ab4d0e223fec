"""`hpcmix.run`: one job from its inputs, or its last checkpoint, to result.h5."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from hpcmix.cluster.controller import solve
from hpcmix.cluster.directory import Directory, identity_of
from hpcmix.cluster.job import Answer, Job
from hpcmix.cluster.jobfile import Order, read_order
from hpcmix.cluster.journal import Heading
from hpcmix.cluster.keeper import Keeper
from hpcmix.cluster.ledger import Ledger, Progress
from hpcmix.cluster.result import Result
from hpcmix.cluster.startup import assemble
from hpcmix.cluster.team import Team
from hpcmix.cluster.world import World
from hpcmix.core.errors import AccuracyError, InputError, StorageError


def _concluded(keeper: Keeper, answer: Answer, tolerance: float) -> Result:
    if answer.error <= tolerance:
        return keeper.write(answer, converged=True)
    if not answer.values:
        raise AccuracyError(answer.obstacle)
    nearest = keeper.write(answer, converged=False)
    error = AccuracyError(f"{answer.obstacle}. The unconverged result is in {nearest.path}")
    error.unconverged = nearest
    raise error


def _run(
    world: World,
    order: Order,
    ledger: Ledger,
    shards: tuple[Team, str],
    directories: tuple[Directory, Directory | None],
    progress: Callable[[Progress], None],
    stack: ExitStack,
) -> Result:
    (team, device), (directory, replayed), settings = shards, directories, order.settings
    with ledger.timing("load"):
        identity = identity_of(order, team.call("load", order))
        if replayed:
            ledger.script = world.on_root(lambda: replayed.script(identity))
            ledger.script.require_setting(team.size, device)
            team.call("assume", ledger.script.rates())
        world.on_root(lambda: stack.enter_context(directory.locked()))
        if finished := world.on_root(lambda: directory.finished(identity)):
            if replayed:
                raise StorageError(f"{finished.path} exists: replay into another directory")
            return finished
        keeper = Keeper(world, team, directory, Heading(identity, device, team.size), ledger)
        resumed = keeper.resume()

    def after_round(state: Progress) -> None:
        keeper.keep_round(settings.checkpoint_seconds, lambda: progress(state))

    answer = solve(world, team, settings.tolerance, ledger, resumed, after_round)
    return _concluded(keeper, answer, settings.tolerance)


def run(
    job: str | os.PathLike[str] | Job,
    /,
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int = 0,
    client: Any = None,
    progress: Callable[[Progress], None] | None = None,
    replay: str | os.PathLike[str] | None = None,
    **overrides: Any,
) -> Result:
    """Run a job file, a built-in job by name, or a `Job`, and write `out`/result.h5.

    The same call resumes from the last checkpoint in `out`, which is results/NAME by default.
    Other keywords override the job's settings and parameters, as in `tolerance=1e-6`.

    The shards are this process's GPUs; or `workers` CPU workers; or the workers of a Dask
    `client`. Under mpiexec or srun, every rank must make this call, and each returns the result
    or raises the same error. `progress` is called on rank 0 after each round.

    `replay` is the directory of an earlier run of the job, whose plans this one follows. A job
    that misses its tolerance raises `AccuracyError`, and writes `out`/unconverged.h5 if it can.
    """
    if not isinstance(workers, int) or workers < 0:
        raise InputError(f"workers = {workers!r}, but it must be a count")
    if workers and client is not None:
        raise InputError("give workers or client, not both: a client's workers are the shards")
    world = World.launched() if client is None else World()
    with world.aborting(), ExitStack() as stack:
        order = world.on_all(lambda: read_order(job, overrides))
        default = f"results/{order.label}{'-replay' * bool(replay)}"
        directory = Directory.agreed(world, out or default)
        replayed = Directory.agreed(world, replay) if replay else None
        if replayed and world.on_root(lambda: replayed.path.resolve() == directory.path.resolve()):
            raise InputError(f"{replay} cannot be replayed into itself: choose another output")
        ledger = Ledger.opened(order.settings.tolerance, order.settings.method)
        with ledger.timing("start"):
            shards = stack.enter_context(assemble(world, order.settings.device, workers, client))
        told = progress or (lambda _: None)
        return _run(world, order, ledger, shards, (directory, replayed), told, stack)
