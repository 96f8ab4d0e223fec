"""Keeping a shard on each Dask worker, as an actor, and noticing when a worker is gone."""

import os
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np
from distributed import Client, get_worker

from hpcmix.cluster.hiring import present
from hpcmix.cluster.host import Failed, Host, Status
from hpcmix.cluster.stopping import STOPPING
from hpcmix.cluster.tls import isolate_failures
from hpcmix.core.errors import ClusterError, WorkerLostError

_LOOK = 1.0  # seconds between looks at whether a silent worker is still there


def _process_group() -> tuple[str, int]:
    return socket.gethostname(), os.getpgrp()


def _pickled(call: Any) -> tuple[Any, ...]:
    """The pickle, and its arrays' memory."""
    buffers: list[Any] = []
    try:
        head = cloudpickle.dumps(call, protocol=5, buffer_callback=buffers.append)
    except Exception as error:
        raise ClusterError(f"the job cannot be sent to Dask workers: {error}") from error
    return head, *(np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers)


class _Lodger(Host):
    """A terminal or Slurm signals a rank and its workers alike, but they must live on to save."""

    def __init__(self, index: int, group: tuple[str, int]) -> None:
        super().__init__(index)
        isolate_failures()
        self._loop, self._handlers = get_worker().loop, dict[int, Any]()
        if group == _process_group():
            self._handlers = dict.fromkeys(STOPPING, signal.SIG_IGN)
        self._loop.add_callback(self._swap_handlers)

    def _swap_handlers(self) -> None:
        with suppress(ValueError):  # the worker is only a thread of the client's process
            self._handlers = {n: signal.signal(n, one) for n, one in self._handlers.items()}

    def _call(self, call: Any) -> Any:
        """Dask would never answer a call that it failed to unpickle."""
        try:
            unpickled = cloudpickle.loads(call[0], buffers=call[1:])
        except ImportError as error:
            raise ClusterError(f"a Dask worker cannot import the job's code: {error}") from error
        return super()._call(unpickled)

    def close(self, _: None) -> Status:
        self._loop.add_callback(self._swap_handlers)
        return super().close(None)


class Actors:
    def __init__(self, client: Client, workers: Sequence[str], indices: range) -> None:
        isolate_failures()
        self._client, self._addresses = client, dict(zip(indices, workers, strict=True))
        self._lost: dict[int, Status] = {}
        self._actors: dict[int, Any] = {}
        self._futures = {
            index: client.submit(
                _Lodger, index, _process_group(), actor=True, workers=[address], pure=False
            )
            for index, address in self._addresses.items()
        }
        for index, future in self._futures.items():
            try:
                with client.as_current():
                    self._actors[index] = self._awaited(index, future)
            except OSError as error:
                self._lose(index, error)
            except Exception as error:
                self.release()
                raise ClusterError(f"a Dask worker cannot host a shard: {error!r}") from error

    def release(self) -> None:
        """Free the shards now. A stored traceback could otherwise keep them on a user's workers."""
        if self._client.status == "running":
            self._client.cancel(list(self._futures.values()))

    def _awaited(self, index: int, future: Any) -> Any:
        """Dask alone would wait for a dead worker to come back."""
        while True:
            try:
                return future.result(_LOOK)
            except TimeoutError:
                if future.done():
                    return future.result()
            if self._addresses[index] not in present(self._client):
                raise ConnectionError("it has left the cluster")

    def _lose(self, index: int, error: object) -> None:
        where = f"the Dask worker of shard {index} ({self._addresses[index]})"
        self._lost.setdefault(index, Failed(WorkerLostError(f"{where} is lost: {error}")))

    def losses(self) -> dict[int, Status]:
        for index, future in self._futures.items():
            if future.status != "finished":
                self._lose(index, "it has left the cluster")
        return self._lost

    def ask(self, method: str, arguments: dict[int, Any]) -> dict[int, Status]:
        statuses, pending = {}, {}
        if method == "start":  # every shard gets the same call
            arguments = dict.fromkeys(arguments, _pickled(next(iter(arguments.values()))))
        for index in arguments.keys() - self.losses().keys():
            try:
                pending[index] = getattr(self._actors[index], method)(arguments[index])
            except Exception as error:
                self._lose(index, error)
        for index, future in pending.items():
            try:
                statuses[index] = self._awaited(index, future)
            except Exception as error:
                self._lose(index, error)
        return {index: self._lost.get(index) or statuses[index] for index in arguments}
