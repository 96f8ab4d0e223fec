"""The public products: they find the device, check their arguments, and record what ran."""

import math
from contextlib import nullcontext
from typing import Any

import numpy as np

from hpcmix.core.arrays import Array, namespace, on_gpu, same_view
from hpcmix.core.devices import require_cupy
from hpcmix.core.errors import InputError
from hpcmix.core.foreign import is_lazy, note_written, visiting
from hpcmix.core.plan import Bound, Method, Plan, current_plan
from hpcmix.core.record import open_logs, stopwatch
from hpcmix.core.transfer import moved
from hpcmix.products.arguments import (
    as_pair,
    as_scalar,
    as_target,
    check_out,
    place,
)
from hpcmix.products.batches import without_repeats
from hpcmix.products.choice import Request
from hpcmix.products.dispatch import (
    Outcomes,
    Task,
    compute,
    mirrored_at_once,
    multiply,
    suspected_symmetry,
)
from hpcmix.products.offload import offloaded, product_pays
from hpcmix.products.prepared import Prepared, unwrapped
from hpcmix.products.recording import enter
from hpcmix.products.route import Route, route


def _request(plan: Plan, firm: bool) -> Request:
    cap = plan.workspace.nbytes if on_gpu(plan.workspace) else plan.workspace  # type: ignore[union-attr]
    return Request(plan.rtol, plan.bound, plan.method, cap, firm, plan.sync)


def _plain_route(a: Any, b: Any, out: Any, request: Request) -> Route | None:
    """The route, if the arguments need no converting, moving or explaining."""
    kind, ordinal = type(a), None
    if kind is not type(b):
        return None
    if kind is not np.ndarray:
        if not on_gpu(a) or (ordinal := a.data.device_id) != b.data.device_id:
            return None
        if ordinal != require_cupy().cuda.runtime.getDevice():
            return None
    if not (a.ndim and b.ndim and a.dtype.kind in "fc" and b.dtype.kind in "fc"):
        return None
    if a.ndim + b.ndim > 3 and 0 in a.strides[:-2] + b.strides[:-2]:
        return None
    way = route(ordinal, a.shape, b.shape, a.dtype, b.dtype, request)
    if out is None:
        return way
    if type(out) is not kind or out.shape != way.shape or out.dtype != way.dtype:
        return None
    if not (out.flags.writeable if ordinal is None else out.data.device_id == ordinal):
        return None
    overlaps = way.backend.xp.may_share_memory
    return way if out.flags.c_contiguous and not (overlaps(out, a) or overlaps(out, b)) else None


def _at_once(a: Any, b: Any, out: Any, plan: Plan, firm: bool) -> Array | None:
    """The product, if the call is a plain one. The device is idle until this reaches it."""
    if plan.device != "auto" or not plan.sync or open_logs():
        return None
    request = _request(plan, firm)
    if prepared := type(a) is Prepared or type(b) is Prepared:
        a, b = unwrapped(a, 0)[0], unwrapped(b, 1)[0]
    if (way := _plain_route(a, b, out, request)) is None or way.heavy:
        return None
    if prepared and not way.settled:
        return None
    suspected = way.native and suspected_symmetry(way, a, b)
    if way.native and not suspected:
        return way.backend.matmul(a, b, out)
    if plan.workspace is not None or not way.shape:
        return None
    out = way.backend.xp.ndarray(way.shape, way.dtype) if out is None else out
    if not suspected or mirrored_at_once(way, a, b, out, suspected) is None:
        multiply(way, Task(a, b, (None, None), 1, 0), out, request)
    return out


def _check_workspace(plan: Plan, task: Task, out: Array, home: bool) -> None:
    gpu, workspace = on_gpu(task.a), plan.workspace
    if not plan.sync and gpu != home:
        raise InputError(
            f'sync = False cannot wait for the copies that device = "{plan.device}" needs'
        )
    if not plan.sync and gpu and not on_gpu(workspace):
        raise InputError(
            f"sync = False needs a workspace allocated beforehand, not workspace = {workspace}: "
            'give one such as cupy.empty(2**30, "uint8")'
        )
    if gpu and on_gpu(workspace):
        if place(workspace) != place(task.a):
            raise InputError(f"workspace is on {place(workspace)}, but a is on {place(task.a)}")
        for label, array in {"a": task.a, "b": task.b, "out": out}.items():
            if namespace(array).may_share_memory(workspace, array):
                raise InputError(f"workspace overlaps {label}")


def _in_workspace(way: Route, task: Task, out: Array, plan: Plan, request: Request) -> Outcomes:
    if not (on_gpu(out) and on_gpu(plan.workspace)):
        return compute(way, task, out, request)
    try:
        with way.backend.arena(plan.workspace):
            return compute(way, task, out, request)
    except MemoryError as error:
        raise InputError(f"workspace = {request.cap} bytes is too small: {error}") from error


def _wants_gpu(a: Array, b: Array, plan: Plan, request: Request) -> bool:
    if plan.device != "auto":
        return plan.device == "gpu"
    if on_gpu(a) or not plan.sync:
        return on_gpu(a)
    way = route(None, a.shape, b.shape, a.dtype, b.dtype, request)
    return way.heavy and product_pays(a, b, way.dtype)


def _on_device(task: Task, out: Array, gpu: bool, plan: Plan, request: Request) -> Outcomes:
    """With whole copies, if the arrays are elsewhere."""
    a, b, home = task.a, task.b, on_gpu(out)
    turned = gpu != home and a.ndim == b.ndim == 2 and same_view(a, b.T)
    a = moved(without_repeats(a), gpu)
    b = a.T if turned else moved(without_repeats(b), gpu)
    way = route(a.data.device_id if gpu else None, a.shape, b.shape, a.dtype, b.dtype, request)
    task, xp = task._replace(a=a, b=b), way.backend.xp
    result = moved(out, gpu) if task.beta or gpu == home else xp.empty(out.shape, out.dtype)
    if plan.workspace is not None or not plan.sync:
        _check_workspace(plan, task, result, home)
    outcomes = _in_workspace(way, task, result, plan, request)
    if result is not out:
        namespace(out).copyto(out, moved(result, home))
    return outcomes


def _own(task: Task, out: Array | None, plan: Plan, firm: bool, name: str | None) -> Array:
    """Its result is a NumPy or CuPy array, whatever the operands are."""
    a, b, shape = as_pair(task.a, task.b)
    dtype, home = np.result_type(a.dtype, b.dtype), on_gpu(a)
    alpha, beta = task.alpha, task.beta
    if not (type(alpha) is type(beta) is int and (alpha, beta) == (1, 0)):
        alpha, beta = as_scalar("alpha", alpha, dtype), as_scalar("beta", beta, dtype)
    if out is not None:
        check_out(out, a, shape, dtype)
    elif beta:
        raise InputError(f"beta = {beta} needs an out to add to")
    task, request = Task(a, b, task.kept, alpha, beta), _request(plan, firm)
    gpu = _wants_gpu(a, b, plan, request)

    with a.device if home else nullcontext():
        stop = stopwatch(require_cupy() if gpu else np) if open_logs() else None
        out = namespace(a).empty(shape, dtype) if out is None else out
        matrices = a.ndim == b.ndim == 2 and a.size and b.size and alpha
        if gpu and not home and matrices and plan.sync and not on_gpu(plan.workspace):
            outcomes = offloaded(task, out, request)
        else:
            outcomes = _on_device(task, out, gpu, plan, request)
        if stop:
            flops = (8.0 if dtype.kind == "c" else 2.0) * math.prod(shape) * a.shape[-1]
            enter(outcomes, name=name, device="gpu" if gpu else "cpu", flops=flops, elapsed=stop())
    return out


def _general(task: Task, out: Any, plan: Plan, firm: bool, name: str | None) -> Any:
    (a, kept_a), (b, kept_b) = unwrapped(task.a, 0), unwrapped(task.b, 1)
    task = Task(a, b, (kept_a, kept_b), task.alpha, task.beta)
    with visiting((a, b, out), plan.sync) as give:
        if out is None:
            result = _own(task, None, plan, firm, name)
            return give(result if result.ndim or on_gpu(result) else result[()])
        _own(task, as_target(out), plan, firm, name)
        note_written(out)
        return out


def matmul(
    a: Any,
    b: Any,
    *,
    rtol: float | None = None,
    bound: Bound | None = None,
    method: Method | None = None,
    out: Array | None = None,
    name: str | None = None,
    workspace: int | Array | None = None,
    sync: bool | None = None,
) -> Array:
    """`a @ b`, by the fastest arithmetic that is proved to meet `rtol` on this data.

    With `bound="entry"`, entry ij is off by at most rtol·(|a| @ |b|)[i, j]. With `bound="norm"`
    it is off by at most rtol·‖a[i]‖₂·‖b[:, j]‖₂. The default `rtol` is FP64's own bound,
    (k + 2)·2⁻⁵³, times √2 if complex; a tighter one is met or refused with `AccuracyError`.

    `method` is "auto", "native", "crt", "slices", "fp32" or "fp16"; none weakens the bound.
    Arguments left as None come from the ambient `precision`, and `name` labels the call in a
    `record`. The result is of the operands' library, be it NumPy, CuPy, PyTorch, JAX or Dask, by
    NumPy's rules for vectors and batches. `out` may be an operand.
    """
    plan = current_plan(rtol, bound, method, None, workspace, sync, site=name)
    firm = rtol is not None
    if (result := _at_once(a, b, out, plan, firm)) is not None:
        return result
    if out is None and (is_lazy(a) or is_lazy(b)):
        from hpcmix.products.lazy import lazy_product

        return lazy_product(a, b, plan, firm, name)
    return _general(Task(a, b, (None, None), 1, 0), out, plan, firm, name)


def gemm(
    a: Any,
    b: Any,
    *,
    alpha: complex = 1,
    beta: complex = 0,
    out: Array | None = None,
    rtol: float | None = None,
    bound: Bound | None = None,
    method: Method | None = None,
    name: str | None = None,
    workspace: int | Array | None = None,
    sync: bool | None = None,
) -> Array:
    """`out = alpha * (a @ b) + beta * out`, with the product as `matmul` gives it.

    As in BLAS, `out` is not read if `beta` is zero, nor are `a` and `b` if `alpha` is.
    """
    plan = current_plan(rtol, bound, method, None, workspace, sync, site=name)
    return _general(Task(a, b, (None, None), alpha, beta), out, plan, rtol is not None, name)
