"""Timing a call on the GPU, and finding its best shape of launch."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from hpcmix.core.devices import require_cupy
from hpcmix.kernels.cuda.variant import THREADS, WIDTHS, Tiling

_TIMED_SECONDS = 0.01
_USUAL_THREADS = 256
_CLEARLY = 0.99

TILINGS = [Tiling(threads, width) for threads in THREADS[1:] for width in WIDTHS]


def device_seconds(call: Callable[[], object]) -> float:
    cuda, repeats, seconds = require_cupy().cuda, 1, math.inf
    call()
    for _ in range(3):
        start, stop = cuda.Event(), cuda.Event()
        call()  # keeps the device busy while the host starts the next
        start.record()
        for _ in range(repeats):
            call()
        stop.record()
        stop.synchronize()
        seconds = min(seconds, cuda.get_elapsed_time(start, stop) / 1e3 / repeats)
        repeats = min(math.ceil(_TIMED_SECONDS / max(seconds, 1e-6)), 100)
    return seconds


def compile_all(calls: Iterable[Callable[[], object]]) -> None:
    """Make each call once, in this stream, from threads that can compile at the same time."""
    cuda = require_cupy().cuda
    device, stream = cuda.runtime.getDevice(), cuda.get_current_stream()

    def make(call: Callable[[], object]) -> None:
        with cuda.Device(device), stream:
            call()

    with ThreadPoolExecutor() as pool:
        list(pool.map(make, calls))


def best_tiling(
    usual: float, seconds_with: Callable[[list[Tiling]], Iterable[float]]
) -> tuple[Tiling, float]:
    """The best width, and then the best number of threads, unless the usual ones are as good."""
    widths = [each for each in TILINGS if each.threads == _USUAL_THREADS]
    times = dict(zip(widths, seconds_with(widths), strict=True))
    width = min(times, key=times.__getitem__).width
    others = [each for each in TILINGS if each.width == width and each not in times]
    times.update(zip(others, seconds_with(others), strict=True))
    best = min(times, key=times.__getitem__)
    return (best, times[best]) if times[best] < _CLEARLY * usual else (Tiling(), usual)
