"""Starting Dask clusters that only this process can use."""

import logging
import os
import signal
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from distributed import Client, LocalCluster, Security

from hpcmix.cluster.hiring import Hired, present
from hpcmix.core.devices import gpu_module
from hpcmix.core.errors import ClusterError, InputError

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


def _on_this_machine(options: dict[str, Any]) -> dict[str, Any]:
    # A shard cannot be spilled or paused.
    defaults = {"host": _LOOPBACK, "threads_per_worker": 1, "memory_limit": 0}
    return (defaults | options) | {
        "protocol": "tls",
        "dashboard_address": None,
        "worker_dashboard_address": _ANY_PORT,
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
            with _not_a_rank():
                cluster = stack.enter_context(kind(security=security, **_on_this_machine(options)))
        yield stack.enter_context(Client(cluster, security=security, set_as_default=False))


@contextmanager
def own_workers(gpus: Sequence[str], cpu_workers: int) -> Iterator[Hired]:
    """A Dask-CUDA worker for each GPU, or else CPU workers."""
    kind, options = LocalCluster, dict[str, Any](n_workers=cpu_workers)
    if gpus:
        kind = gpu_module("dask_cuda").LocalCUDACluster
        options = {"CUDA_VISIBLE_DEVICES": ",".join(gpus), "device_memory_limit": 0}
    with ExitStack() as stack:
        try:
            cluster = private_cluster(kind, silence_logs=logging.CRITICAL, **options)
            client = stack.enter_context(cluster)
            client.wait_for_workers(len(gpus) or cpu_workers, timeout=20)
        except Exception as error:
            raise ClusterError(
                f"Dask workers did not start: {error.__cause__ or error}. A script that starts "
                'them must call hpcmix.run under `if __name__ == "__main__":`'
            ) from error
        yield Hired(client, present(client))
