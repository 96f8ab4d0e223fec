"""Launching a chain of small kernels as one CUDA graph, once it has come up a few times."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from hpcmix.core.arrays import Array, on_gpu
from hpcmix.core.devices import require_cupy

_SIGHTINGS, _MOST_KEPT, _MOST_BYTES = 2, 16, 16 << 20


class _Graph(NamedTuple):
    graph: Any
    changing: Array
    queued: Any
    memory: list[Any]
    """All that it allocated, which must last as long as it does."""


class Chain[Queued]:
    """A function that queues work on its values, reads nothing back, and keeps none of them.

    Calls have the same layouts and constants. The caller must wait for what one queued, before the
    next in that thread, which may use the same memory. `changing` is a small array that may lie
    anywhere.
    """

    def __init__(self, function: Callable[[list[Any], Array], Queued]) -> None:
        self._function, self._seen = function, dict[Hashable, int | _Graph]()

    def _captured(self, values: list[Any], changing: Array) -> _Graph:
        cuda, own, memory = require_cupy().cuda, changing.copy(), []
        outer, allocate = cuda.get_current_stream(), cuda.get_allocator()

        def keeping(size: int) -> Any:
            with outer:
                memory.append(allocate(size))
            return memory[-1]

        with cuda.Stream(non_blocking=True) as stream, cuda.using_allocator(keeping):
            stream.begin_capture()
            try:
                queued = self._function(values, own)
            finally:
                graph = stream.end_capture()
        return _Graph(graph, own, queued, memory)

    def __call__(self, values: list[Any], changing: Array) -> Queued:
        if not on_gpu(changing):
            return self._function(values, changing)
        array = type(changing)
        given = [each.data.ptr if type(each) is array else repr(each) for each in values]
        key = threading.get_ident(), *given
        if isinstance(found := self._seen.get(key, 0), int):
            if len(self._seen) > _MOST_KEPT:
                self._seen = {}
            self._seen[key] = found + 1
            if found != _SIGHTINGS:
                return self._function(values, changing)
            found = self._captured(values, changing)
            if sum(each.mem.size for each in found.memory) <= _MOST_BYTES:
                self._seen[key] = found
            else:
                return self._function(values, changing)
        found.changing.data.copy_from_device_async(changing.data, changing.nbytes)
        found.graph.launch()
        queued: Queued = found.queued
        return queued
