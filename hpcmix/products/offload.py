"""Products of host matrices on the GPU, in blocks that travel while others are multiplied."""

import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec

import numpy as np

from hpcmix.core.arrays import Array, ceil_div, even_run, runs, same_view
from hpcmix.core.devices import require_cupy, visible_gpus
from hpcmix.core.transfer import download_later, moved, upload_later
from hpcmix.products.choice import Request
from hpcmix.products.dispatch import Outcomes, Task, compute
from hpcmix.products.operand import KeptOperand
from hpcmix.products.product import evident_shape, found_symmetry
from hpcmix.products.route import backend_of, route

_BUS, _FIXED_SECONDS = 16e9, 0.005  # bytes a second, with the host's own copies; for each call
_MARGIN = 1.5
_START_SECONDS = 2.0  # for CUDA and the kernels
_PANELS, _PANEL_ROWS = 4, 4096  # enough to overlap, and to emulate at nearly full speed
_HELD, _PANEL = 6, 16  # the room over the right block's bytes, and over a panel's
_forgone = 0.0


@cache
def _installed() -> bool:
    return bool(find_spec("cupy") and find_spec("triton"))


def room() -> int:
    """The bytes that the current GPU has free."""
    cupy = require_cupy()
    return int(cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())


def pays(flops: float, traffic: Callable[[int], float]) -> bool:
    """Whether work on host arrays is done sooner on a GPU. `traffic` is its bytes, given room.

    A program that has not imported CuPy starts it once the time that it would have saved is enough.
    """
    global _forgone
    if not _installed():
        return False
    here = flops / backend_of(None).rates.fp64
    if "cupy" not in sys.modules:
        _forgone += max(here - _MARGIN * traffic(1 << 62) / _BUS, 0.0)
        if _forgone < _START_SECONDS:
            return False
    if not visible_gpus():
        return False
    try:
        backend, free = backend_of(require_cupy().cuda.runtime.getDevice()), room()
    except RuntimeError:  # it is full, or another process has it to itself
        return False
    there = flops / backend.rates.fp64 + traffic(free) / _BUS + _FIXED_SECONDS
    return _MARGIN * there < here


def _blocks(m: int, n: int, k: int, size: int, free: int) -> tuple[int, int]:
    """The rows of a panel of the left matrix, and the columns of a block of the right one."""
    columns = even_run(n, free // _HELD // (k * size))
    most = min(free // _PANEL // ((k + columns) * size), max(ceil_div(m, _PANELS), _PANEL_ROWS))
    return even_run(m, most), columns


def product_pays(a: Array, b: Array, dtype: np.dtype[np.generic]) -> bool:
    (m, k), n, size = a.shape, b.shape[1], dtype.itemsize

    def traffic(free: int) -> float:
        if free < 4 * _PANEL * k * size:
            return np.inf
        return float(size * (m * k * ceil_div(n, _blocks(m, n, k, size, free)[1]) + (k + m) * n))

    return pays((8.0 if dtype.kind == "c" else 2.0) * m * n * k, traffic)


def _on_gpu(task: Task, out: Array, request: Request) -> Outcomes:
    a, b = task.a, task.b
    way = route(a.device.id, a.shape, b.shape, a.dtype, b.dtype, request)
    return compute(way, task, out, request)


def _whole(task: Task, out: Array, request: Request) -> Outcomes:
    """So that the GPU sees any symmetry."""
    a = moved(task.a, gpu=True)
    b = a if task.b is task.a else a.T if same_view(task.a, task.b.T) else moved(task.b, gpu=True)
    result = moved(out, gpu=True) if task.beta else require_cupy().empty(out.shape, out.dtype)
    outcomes = _on_gpu(task._replace(a=a, b=b), result, request)
    download_later(result, out)()
    return outcomes


def _streamed(task: Task, out: Array, request: Request, free: int) -> Outcomes:
    cupy, outcomes, (m, k) = require_cupy(), [], task.a.shape
    height, width = _blocks(m, out.shape[1], k, out.itemsize, free)
    with ThreadPoolExecutor(1) as up, ThreadPoolExecutor(1) as down:

        def fetched(matrix: Array) -> Callable[[], Array]:
            device, fill = upload_later(matrix)
            filled = up.submit(fill)
            return lambda: filled.result() or device

        leaving: Future[None] = down.submit(lambda: None)
        for columns in runs(out.shape[1], width):
            right, panels = fetched(task.b[:, columns]), runs(m, height)
            coming, b = fetched(task.a[panels[0]]), right()
            again = len(panels) > 1 and not request.cap
            kept = KeptOperand(backend_of(b.device.id), b.T) if again else None
            for rows, later in zip(panels, [*panels[1:], None], strict=True):
                a, part = coming(), out[rows, columns]
                coming = fetched(task.a[later]) if later else coming
                result = moved(part, gpu=True) if task.beta else cupy.empty(part.shape, out.dtype)
                outcomes += _on_gpu(task._replace(a=a, b=b, kept=(None, kept)), result, request)
                copy = download_later(result, part)
                leaving.result()
                leaving = down.submit(copy)
            del right, b, kept
        leaving.result()
    return outcomes


def offloaded(task: Task, out: Array, request: Request) -> Outcomes:
    """All three are matrices on the host, and none is empty. They may outgrow the GPU."""
    task, free = task._replace(kept=(None, None)), min(room(), request.cap or 1 << 62)
    a, b, host = task.a, task.b, backend_of(None)
    square = a.shape == b.shape[::-1]
    alike = square and (a.dtype.kind == "c" or b is a or same_view(a, b.T))
    if alike and 2 * (a.nbytes + b.nbytes + out.nbytes) <= free:
        return _whole(task, out, request)
    symmetry = alike and (evident_shape(a, b.T).symmetry or found_symmetry(host, a, b.T))
    overlaps = any(np.may_share_memory(out, operand) for operand in (a, b))
    if not (overlaps or (symmetry and (task.alpha, task.beta) != (1, 0))):
        result = out
    else:
        result, task, given = np.empty_like(out), task._replace(alpha=1, beta=0), task
    outcomes = _streamed(task, result, request, free)
    if symmetry:
        host.mirror(result, symmetry)
    if result is not out and given.beta:
        host.update(out, result, given.alpha, given.beta)
    elif result is not out:
        np.multiply(result, given.alpha, out=out)
    return outcomes
