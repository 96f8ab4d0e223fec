"""Running launches beside one another, in streams that each thread keeps."""

import threading
from collections.abc import Sequence
from typing import Any

from hpcmix.core.devices import require_cupy
from hpcmix.kernels.cuda.launch import Launch

_own = threading.local()


def side_stream(device: int, number: int, priority: int = 0) -> Any:
    """Of the current device. It is this thread's, since a capture may take it over."""
    streams, key = vars(_own), f"{device} {number} {priority}"
    if key not in streams:
        streams[key] = require_cupy().cuda.Stream(non_blocking=True, priority=priority)
    return streams[key]


def side_by_side(launches: list[Launch], device: int) -> Launch:
    """Slow thread blocks leave much of a GPU idle as a launch ends, unless others can fill in."""
    cuda = require_cupy().cuda

    def launch(arguments: Sequence[Any]) -> None:
        current = cuda.get_current_stream()
        forked = current.record(cuda.Event(disable_timing=True))
        launches[0](arguments)
        for number, other in enumerate(launches[1:]):
            side = side_stream(device, number)
            side.wait_event(forked)
            with side:
                other(arguments)
            current.wait_event(side.record(cuda.Event(disable_timing=True)))

    return launch
