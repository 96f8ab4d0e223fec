"""Dask: starting a rank's own workers, and keeping a shard on each worker as an actor."""

import logging
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from distributed import Client, LocalCluster, Security

from hpcmix.cluster.host import Failed, Host, Status
from hpcmix.core.devices import gpu_module
from hpcmix.core.errors import ClusterError, DeviceError

_DASK_CONFIG: dict[str, Any] = {
    # Dask's HTTP routes answer without TLS, and to every user of the node.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # By default this makes malloc return each temporary to the system, which slows NumPy severely.
    "distributed.nanny.pre-spawn-environ": {},
}
_LOOPBACK = "127.0.0.1"


@contextmanager
def _not_a_rank() -> Iterator[None]:
    """Hide the launcher's variables from child processes, which must never join MPI."""
    hidden = {
        name: os.environ.pop(name) for name in [*os.environ] if name.startswith(("PMI", "OMPI_"))
    }
    try:
        yield
    finally:
        os.environ.update(hidden)


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _start_cluster(gpus: Sequence[str], cpu_workers: int, security: Security) -> Any:
    options: dict[str, Any] = {
        "host": _LOOPBACK,
        "protocol": "tls",
        "security": security,
        "dashboard_address": None,
        "worker_dashboard_address": f"{_LOOPBACK}:0",
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
        "threads_per_worker": 1,
        "memory_limit": 0,  # a shard cannot be spilled or paused
        "silence_logs": logging.CRITICAL,
    }
    if not gpus:
        return LocalCluster(n_workers=cpu_workers, **options)
    cluster = gpu_module("dask_cuda").LocalCUDACluster
    return cluster(CUDA_VISIBLE_DEVICES=",".join(gpus), device_memory_limit=0, **options)


@contextmanager
def own_workers(gpus: Sequence[str], cpu_workers: int) -> Iterator[Client]:
    """A Dask-CUDA worker for each GPU, or else CPU workers, under TLS with one-off keys."""
    with dask.config.set(_DASK_CONFIG), ExitStack() as stack:
        security = Security.temporary()
        try:
            with _not_a_rank():
                cluster = stack.enter_context(_start_cluster(gpus, cpu_workers, security))
            client = stack.enter_context(Client(cluster, security=security, set_as_default=False))
        except DeviceError:
            raise
        except Exception as error:
            raise ClusterError(
                f"Dask workers did not start: {error.__cause__ or error}. A script that starts "
                'them must call hpcmix.run under `if __name__ == "__main__":`'
            ) from error
        # A terminal's Ctrl-C reaches the workers too, but it is their rank that must end them.
        client.run(_ignore_interrupts)
        yield client


def addresses(client: Client) -> list[str]:
    if not (found := sorted(client.nthreads())):
        raise ClusterError("the Dask client has no workers: wait for them before hpcmix.run")
    return found


class Actors:
    def __init__(self, client: Client, workers: Sequence[str], indices: range) -> None:
        self._addresses = dict(zip(indices, workers, strict=True))
        self._client = client
        self._futures = {
            index: client.submit(Host, index, actor=True, workers=[address], pure=False)
            for index, address in self._addresses.items()
        }
        try:
            with client.as_current():
                self._actors = {index: future.result() for index, future in self._futures.items()}
        except Exception as error:
            raise ClusterError(f"a Dask worker cannot host a shard: {error!r}") from error

    def release(self) -> None:
        """Free the shards now. A stored traceback could otherwise keep them on a user's workers."""
        self._client.cancel(list(self._futures.values()))

    def _lost(self, index: int, error: Exception) -> Failed:
        where = f"the Dask worker of shard {index} ({self._addresses[index]})"
        return Failed(ClusterError(f"{where} is lost: {error!r}. Run again to resume"), lost=True)

    def ask(self, method: str, arguments: dict[int, Any]) -> dict[int, Status]:
        statuses: dict[int, Status] = {}
        pending = {}
        for index, value in arguments.items():
            try:
                pending[index] = getattr(self._actors[index], method)(value)
            except Exception as error:
                statuses[index] = self._lost(index, error)
        for index, future in pending.items():
            try:
                statuses[index] = future.result()
            except Exception as error:
                statuses[index] = self._lost(index, error)
        return {index: statuses[index] for index in arguments}
