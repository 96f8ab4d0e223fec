"""How shards pass arrays to one another. Every shard must make the same calls in the same order."""

import os
import socket
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from hpcmix.core.arrays import Array
from hpcmix.core.devices import gpu_module, require_cupy
from hpcmix.core.errors import ClusterError, DeviceError

Mail = dict[int, Any]
"""Arrays by the shard that they go to, or that they came from."""
Shapes = dict[int, tuple[int, ...]]
Post = Callable[[Mail], Callable[[], Mail]]


class Exchange(Protocol):
    """A call starts a transfer, and returns what waits for it. Until then, change nothing sent."""

    def all_gather(self, array: Array) -> Callable[[], Array]:
        """Every shard's array, stacked in order. They have one shape."""

    def post(self, mail: Mail, expected: Shapes) -> Callable[[], Mail]:
        """Send arrays of one dtype, and receive others."""

    def close(self) -> None:
        """Release what is held, even while another thread waits in a call above."""


class Relay:
    """CPU shards, whose ranks carry their mail."""

    def __init__(self, count: int, post: Post) -> None:
        self._count, self._post = count, post

    # Both send copies, since shards may share a process and the sender goes on writing.

    def all_gather(self, array: Array) -> Callable[[], Array]:
        collect = self._post(dict.fromkeys(range(self._count), array.copy()))
        return lambda: np.stack([part for _, part in sorted(collect().items())])

    def post(self, mail: Mail, expected: Shapes) -> Callable[[], Mail]:
        return self._post({to: array.copy() for to, array in mail.items()})

    def close(self) -> None:
        pass


def _nccl() -> Any:
    if not (nccl := gpu_module("cupy.cuda.nccl")).available:
        raise DeviceError("CuPy finds no NCCL: install hpcmix with its cuda13 or cuda12 extra")
    return nccl


def configure_nccl(shared_gpus: bool, loopback: bool) -> None:
    """NCCL reads these once, so they last as long as the process."""
    if loopback:
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    if shared_gpus:
        # NCCL refuses two shards on one GPU unless it takes them for different hosts.
        os.environ["NCCL_HOSTID"] = f"hpcmix-{socket.gethostname()}-{os.getpid()}"
        if loopback:
            os.environ.setdefault("NCCL_NET", "Socket")


def new_nccl_id() -> Any:
    return _nccl().get_unique_id()


class Nccl:
    """GPU shards, which exchange directly."""

    def __init__(self, index: int, count: int, nccl_id: Any) -> None:
        self._count = count
        self._cupy, self._nccl = require_cupy(), _nccl()
        self._open: Any = self._nccl.NcclCommunicator(count, nccl_id, index)
        self._beside = self._cupy.cuda.Stream(non_blocking=True)

    @property
    def _communicator(self) -> Any:
        # Aborting wakes a shard that waits for its neighbours, and frees what it would use next.
        if self._open is None:
            raise ClusterError("the run was stopped")
        return self._open

    def _stream(self) -> int:
        """For a transfer that starts after the work queued so far, and runs beside later work."""
        self._beside.wait_event(self._cupy.cuda.get_current_stream().record())
        return int(self._beside.ptr)

    def _later(self, sent: list[Array], received: list[Any]) -> Callable[[], Any]:
        arrived = self._beside.record()

        def collect() -> Any:
            self._cupy.cuda.get_current_stream().wait_event(arrived)
            sent.clear()  # only now may their memory be used again
            return received.pop()

        return collect

    def all_gather(self, array: Array) -> Callable[[], Array]:
        gathered = self._cupy.empty((self._count, *array.shape), array.dtype)
        array = self._cupy.ascontiguousarray(array)
        self._communicator.allGather(
            array.data.ptr, gathered.data.ptr, array.nbytes, self._nccl.NCCL_UINT8, self._stream()
        )
        return self._later([array], [gathered])

    def post(self, mail: Mail, expected: Shapes) -> Callable[[], Mail]:
        cupy, communicator, byte = self._cupy, self._communicator, self._nccl.NCCL_UINT8
        sent = {to: cupy.ascontiguousarray(array) for to, array in mail.items()}
        dtype = next(iter(sent.values())).dtype
        received = {sender: cupy.empty(shape, dtype) for sender, shape in expected.items()}
        stream = self._stream()
        self._nccl.groupStart()
        for move, arrays in (communicator.send, sent), (communicator.recv, received):
            for other, array in arrays.items():
                move(array.data.ptr, array.nbytes, byte, other, stream)
        self._nccl.groupEnd()
        return self._later([*sent.values()], [received])

    def close(self) -> None:
        communicator, self._open = self._open, None
        communicator.abort()


class Alone:
    """The only shard."""

    def all_gather(self, array: Array) -> Callable[[], Array]:
        return lambda: array[None]

    def post(self, mail: Mail, expected: Shapes) -> Callable[[], Mail]:
        return lambda: mail

    def close(self) -> None:
        pass
