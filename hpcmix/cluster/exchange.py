"""How shards pass arrays to one another. Every shard must make the same calls in the same order."""

import os
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from hpcmix.core.arrays import Array
from hpcmix.core.devices import gpu_module, require_cupy
from hpcmix.core.errors import ClusterError, DeviceError

Mail = dict[int, Any]
"""Arrays by the shard that they go to, or that they came from."""


class Exchange(Protocol):
    def all_gather(self, array: Array) -> Array:
        """Every shard's array, stacked in order. They have one shape."""

    def shift(self, array: Array, distance: int, shape: tuple[int, ...]) -> Array:
        """Send `array` `distance` places up the ring, and receive one of `shape` from below."""

    def close(self) -> None:
        """Release what is held, even while another thread waits in a call above."""


class Relay:
    """CPU shards, whose ranks carry their mail. `swap` posts some and waits for the answer."""

    def __init__(self, index: int, count: int, swap: Callable[[Mail], Mail]) -> None:
        self._index, self._count, self._swap = index, count, swap

    # Both send copies, since shards may share a process and the sender goes on writing.

    def all_gather(self, array: Array) -> Array:
        mail = self._swap(dict.fromkeys(range(self._count), array.copy()))
        return np.stack([mail[sender] for sender in range(self._count)])

    def shift(self, array: Array, distance: int, shape: tuple[int, ...]) -> Array:
        (received,) = self._swap({(self._index + distance) % self._count: array.copy()}).values()
        return received.reshape(shape)

    def close(self) -> None:
        pass


def _nccl() -> Any:
    if not (nccl := gpu_module("cupy.cuda.nccl")).available:
        raise DeviceError("CuPy finds no NCCL: install hpcmix with its cuda13 or cuda12 extra")
    return nccl


def configure_nccl(index: int, shared_gpus: bool, loopback: bool) -> None:
    """NCCL reads these once, so they last as long as the process."""
    if loopback:
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    if shared_gpus:
        # NCCL refuses two shards on one GPU unless it takes them for different hosts.
        os.environ["NCCL_HOSTID"] = f"hpcmix-shard-{index}"
        if loopback:
            os.environ.setdefault("NCCL_NET", "Socket")


def new_nccl_id() -> Any:
    return _nccl().get_unique_id()


class Nccl:
    """GPU shards, which exchange directly."""

    def __init__(self, index: int, count: int, nccl_id: Any) -> None:
        self._index, self._count = index, count
        self._cupy, self._nccl = require_cupy(), _nccl()
        self._open: Any = self._nccl.NcclCommunicator(count, nccl_id, index)

    @property
    def _communicator(self) -> Any:
        # Aborting wakes a shard that waits for its neighbours, and frees what it would use next.
        if self._open is None:
            raise ClusterError("the run was stopped")
        return self._open

    def all_gather(self, array: Array) -> Array:
        array = self._cupy.ascontiguousarray(array)
        gathered = self._cupy.empty((self._count, *array.shape), array.dtype)
        stream = self._cupy.cuda.get_current_stream().ptr
        self._communicator.allGather(
            array.data.ptr, gathered.data.ptr, array.nbytes, self._nccl.NCCL_UINT8, stream
        )
        return gathered

    def shift(self, array: Array, distance: int, shape: tuple[int, ...]) -> Array:
        array = self._cupy.ascontiguousarray(array)
        received = self._cupy.empty(shape, array.dtype)
        stream, byte = self._cupy.cuda.get_current_stream().ptr, self._nccl.NCCL_UINT8
        above, below = ((self._index + way * distance) % self._count for way in (1, -1))
        communicator = self._communicator
        self._nccl.groupStart()
        communicator.send(array.data.ptr, array.nbytes, byte, above, stream)
        communicator.recv(received.data.ptr, received.nbytes, byte, below, stream)
        self._nccl.groupEnd()
        return received

    def close(self) -> None:
        communicator, self._open = self._open, None
        communicator.abort()


class Alone:
    """The only shard."""

    def all_gather(self, array: Array) -> Array:
        return array[None]

    def shift(self, array: Array, distance: int, shape: tuple[int, ...]) -> Array:
        return array

    def close(self) -> None:
        pass
