"""Starting Dask clusters that only this process can use."""

import logging
import multiprocessing
import os
import signal
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from distributed import Client, LocalCluster, Nanny, Security, Status
from distributed.utils import sync

from hpcmix.cluster.hiring import Hired, present
from hpcmix.core.devices import gpu_module
from hpcmix.core.errors import ClusterError, InputError, WorkerLostError

_DASK_CONFIG: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # By default this makes malloc return each temporary to the system, which slows NumPy severely.
    "distributed.nanny.pre-spawn-environ": {},
}
_LOOPBACK = "127.0.0.1"
_ANY_PORT = f"{_LOOPBACK}:0"
_PRELOAD = "hpcmix.cluster.preload"
_SCHEDULER = {"dashboard": False, "dashboard_address": _ANY_PORT, "preload": [_PRELOAD]}


@contextmanager
def _not_a_rank() -> Iterator[None]:
    """Children must never join MPI, nor die of Slurm's warning, which reaches every process."""
    hidden = {
        name: os.environ.pop(name) for name in [*os.environ] if name.startswith(("PMI", "OMPI_"))
    }
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.environ.update(hidden)


def _require_spawning() -> None:
    """Where Python refuses to start a process, Dask waits for it without end."""
    process = multiprocessing.current_process()
    if getattr(process, "_inheriting", False):
        raise ClusterError("a worker is running the script that started it")
    if process.daemon:
        raise ClusterError("a daemonic process, such as one of a Pool, cannot start workers")


def _on_this_machine(options: dict[str, Any]) -> dict[str, Any]:
    # A shard cannot be spilled or paused.
    defaults = {"host": _LOOPBACK, "threads_per_worker": 1, "memory_limit": 0}
    return (defaults | options) | {
        "protocol": "tls",
        "dashboard_address": None,
        "worker_dashboard_address": None,
        "scheduler_kwargs": options.get("scheduler_kwargs", {}) | _SCHEDULER,
        "preload": [*options.get("preload", []), _PRELOAD],
    }


def _in_a_queue(options: dict[str, Any]) -> dict[str, Any]:
    """dask-jobqueue hands keys to workers in files that only their owner can read."""
    scheduler = options.get("scheduler_options", {}) | _SCHEDULER
    ours = ["--no-dashboard", "--dashboard-address", _ANY_PORT, "--preload", _PRELOAD]
    ours += ["--memory-limit", "0"]
    # With neither a host nor an interface, Dask listens on every address.
    if not (options.get("interface") or scheduler.get("interface")):
        scheduler["host"] = scheduler.get("host") or socket.gethostname()
    if not options.get("interface"):
        here = scheduler.get("host") in (_LOOPBACK, "localhost")
        ours += ["--host", _LOOPBACK if here else '"$(hostname)"']
    return ({"shared_temp_directory": os.getcwd()} | options) | {
        "protocol": "tls://",
        "scheduler_options": scheduler,
        "worker_extra_args": [*ours, *options.get("worker_extra_args", [])],
    }


@contextmanager
def private_cluster(kind: Any, /, **options: Any) -> Iterator[Client]:
    """A client of `kind(**options)`, under TLS with keys made for it, and with no HTTP port.

    `kind` is `LocalCluster`, `LocalCUDACluster` or a cluster of dask-jobqueue.
    """
    if fixed := sorted(options.keys() & {"security", "protocol", "dashboard_address"}):
        raise InputError(f"{fixed[0]} cannot be chosen for a private cluster")
    security, queued = Security.temporary(), hasattr(kind, "job_cls")
    with dask.config.set(_DASK_CONFIG), ExitStack() as stack:
        if queued:
            cluster = stack.enter_context(kind(security=security, **_in_a_queue(options)))
        else:
            if options.get("processes", True):
                _require_spawning()
            with _not_a_rank():
                cluster = stack.enter_context(kind(security=security, **_on_this_machine(options)))
        # Through the scheduler, each call of an actor would open a connection of its own.
        client = Client(cluster, security=security, set_as_default=False, direct_to_workers=True)
        yield stack.enter_context(client)


class _Lives:
    """The processes of one cluster. None is restarted, since a loss replaces the whole cluster."""

    def __init__(self) -> None:
        nannies, exits = self._nannies, self._exits = list[Any](), list[int]()
        spawn_errors = self._spawn_errors = list[OSError]()

        class Once(Nanny):  # type: ignore[misc]
            async def instantiate(self) -> Any:
                nannies.append(self)
                try:
                    return await super().instantiate()
                except AttributeError as error:  # from terminating what it could not spawn
                    if isinstance(error.__context__, OSError):
                        spawn_errors.append(error.__context__)
                    raise

            async def kill(self, *arguments: Any, **options: Any) -> None:
                """With no process to kill, Dask would fail here, and then never finish closing."""
                worker = self.process
                if not (worker and worker.status == Status.starting and worker.running.is_set()):
                    await super().kill(*arguments, **options)

            def _on_worker_exit_sync(self, exitcode: int) -> None:
                exits.append(exitcode)

        self.nanny = Once

    def end(self) -> None:
        """If one of its workers fails to start, `LocalCUDACluster` leaves the others running."""
        for nanny in self._nannies:
            if nanny.status == Status.running:
                sync(nanny.loop, nanny.close)

    def failure(self, cause: object) -> ClusterError:
        # SIGTERM is how Dask ends a worker that has raised an error.
        if self._exits and 0 < (number := -self._exits[0]) != signal.SIGTERM:
            return WorkerLostError(f"a Dask worker was killed by signal {number} as it started")
        cause = next(iter(self._spawn_errors), cause)
        if isinstance(cause, BrokenPipeError):
            return WorkerLostError("a Dask worker was killed as it started")
        guard = 'A script that starts them must call hpcmix.run under `if __name__ == "__main__":`'
        advice = f". {guard}" if self._exits[:1] == [1] else ""
        return ClusterError(f"Dask workers did not start: {cause}{advice}")


@contextmanager
def own_workers(gpus: Sequence[str], cpu_workers: int) -> Iterator[Hired]:
    """A Dask-CUDA worker for each GPU, or else CPU workers."""
    kind, options = LocalCluster, dict[str, Any](n_workers=cpu_workers)
    if gpus:
        kind = gpu_module("dask_cuda").LocalCUDACluster
        options = {"CUDA_VISIBLE_DEVICES": ",".join(gpus), "device_memory_limit": 0}
    lives, wanted = _Lives(), len(gpus) or cpu_workers
    options |= {"silence_logs": logging.CRITICAL, "worker_class": lives.nanny}
    with ExitStack() as stack:
        try:
            client = stack.enter_context(private_cluster(kind, **options))
        except Exception as error:
            lives.end()
            raise lives.failure(error.__cause__ or error) from error
        # By now each has joined, or has died.
        if len(addresses := present(client)) < wanted:
            raise lives.failure(f"{len(addresses)} of {wanted} joined")
        yield Hired(client, addresses)
