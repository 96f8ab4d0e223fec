"""Large copies between the host and the current GPU, by threads that each have pinned memory.

CUDA's own copies of ordinary memory go through one thread, at a sixth of the bus's speed or less.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from hpcmix.core.arrays import Array, on_gpu, pinned, runs
from hpcmix.core.devices import require_cupy

_PIECE_BYTES = 1 << 23
_MOST_THREADS = 16


def _as_matrices(host: Array, device: Array) -> tuple[Array, Array]:
    """Alike, with `device` contiguous by rows. `host` is a matrix, or has the same layout."""
    if not device.flags.c_contiguous:
        host, device = host.T, device.T
    return (host, device) if host.ndim == 2 else (host.reshape(1, -1), device.reshape(1, -1))


def _later(host: Array, device: Array, up: bool) -> Callable[[], None]:
    """What copies, after the work that is queued so far. Any thread may call it."""
    cupy, (host, device) = require_cupy(), _as_matrices(host, device)
    ready, most = cupy.cuda.get_current_stream().record(), _PIECE_BYTES // device.itemsize
    pieces: SimpleQueue[tuple[slice, slice]] = SimpleQueue()
    for rows in runs(len(host), max(most // max(host.shape[1], 1), 1)):
        for columns in runs(host.shape[1], most):
            pieces.put((rows, columns))

    def work(_: int) -> None:
        room = pinned((most,), device.dtype)
        with device.device, cupy.cuda.Stream(non_blocking=True) as stream:
            stream.wait_event(ready)
            while True:
                try:
                    piece = pieces.get_nowait()
                except Empty:
                    return
                staged = room[: host[piece].size].reshape(host[piece].shape)
                if up:
                    np.copyto(staged, host[piece])
                    device[piece].set(staged, stream)
                    stream.synchronize()
                else:
                    np.copyto(host[piece], device[piece].get(stream, out=staged))

    def copy() -> None:
        count = max(min(len(os.sched_getaffinity(0)), _MOST_THREADS, pieces.qsize()), 1)
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(work, range(count)))

    return copy


def upload_later(host: Array) -> tuple[Array, Callable[[], None]]:
    """A GPU array for a matrix, in the order that it is nearer to, and what fills it."""
    order = "C" if abs(host.strides[1]) <= abs(host.strides[0]) else "F"
    device = require_cupy().empty(host.shape, host.dtype.newbyteorder("="), order)
    return device, _later(host, device, up=True)


def download_later(device: Array, host: Array) -> Callable[[], None]:
    """What copies a contiguous GPU matrix into one on the host."""
    return _later(host, device, up=False)


def moved(array: Array, gpu: bool) -> Any:
    """On the current GPU or on the host: itself, or else a copy."""
    if on_gpu(array) == gpu:
        return array
    if gpu and array.ndim == 2 and array.nbytes > 4 * _PIECE_BYTES:
        device, fill = upload_later(array)
        fill()
        return device
    if gpu:
        return require_cupy().asarray(array)
    if not (array.flags.c_contiguous and array.nbytes > 4 * _PIECE_BYTES):
        return array.get()
    with array.device:
        download_later(array, host := np.empty(array.shape, array.dtype))()
    return host
