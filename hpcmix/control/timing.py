"""Timing a call on the GPU, and finding its best shape of launch."""

import math
from collections.abc import Callable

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


def best_tiling(usual: float, seconds_with: Callable[[Tiling], float]) -> tuple[Tiling, float]:
    """The best width, and then the best number of threads, unless the usual ones are as good."""
    times = {each: seconds_with(each) for each in TILINGS if each.threads == _USUAL_THREADS}
    width = min(times, key=times.__getitem__).width
    times |= {t: seconds_with(t) for t in TILINGS if t.width == width and t not in times}
    best = min(times, key=times.__getitem__)
    return (best, times[best]) if times[best] < _CLEARLY * usual else (Tiling(), usual)
