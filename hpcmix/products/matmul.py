"""`hpcmix.matmul`: checks its arguments, finds the device, and records what ran."""

import math
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np

from hpcmix.core.arrays import Array, namespace, on_gpu, to_host
from hpcmix.core.devices import gpu_module, require_cupy
from hpcmix.core.errors import AccuracyError, InputError
from hpcmix.core.plan import Bound, Method, Plan, current_plan
from hpcmix.core.record import Call, open_logs, stopwatch
from hpcmix.products.backend import Backend
from hpcmix.products.bounds import native_bound
from hpcmix.products.cpu import CpuBackend
from hpcmix.products.product import Outcome, product

_CPU = CpuBackend()


@cache
def _gpu_backend(ordinal: int) -> Backend:
    backend: Backend = gpu_module("hpcmix.products.gpu.device").GpuBackend(ordinal)
    return backend


def current_backend(gpu: bool) -> Backend:
    """The back end of CuPy's current device, or of the CPU."""
    return _gpu_backend(require_cupy().cuda.runtime.getDevice()) if gpu else _CPU


def _operand(label: str, value: Any) -> Array:
    array = value if on_gpu(value) else np.asarray(value)
    if array.ndim == 0 or array.dtype.kind not in "biufc":
        raise InputError(f"{label} must be a dense array of numbers, not {type(value).__name__}")
    if isinstance(value, np.ma.MaskedArray):
        raise InputError(f"{label} is a masked array: fill it first")
    return array


def _place(array: Array) -> str:
    return f"GPU {array.device.id}" if on_gpu(array) else "the host"


def _result_shape(a: Array, b: Array) -> tuple[int, ...]:
    if a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise InputError(f"cannot multiply shapes {a.shape} and {b.shape}: the inner sizes differ")
    if a.ndim == b.ndim == 2:
        return len(a), b.shape[1]
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise InputError(f"shapes {a.shape} and {b.shape} do not broadcast") from None
    return (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])


def _check_out(out: Any, a: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if not (on_gpu(out) or isinstance(out, np.ndarray)):
        raise InputError(f"out must be an array, not {type(out).__name__}")
    if _place(out) != _place(a):
        raise InputError(f"out is on {_place(out)}, but the operands are on {_place(a)}")
    if out.shape != shape or out.dtype != dtype:
        raise InputError(f"out is {out.dtype} {out.shape}, but the result is {dtype} {shape}")
    if not on_gpu(out) and not out.flags.writeable:
        raise InputError("out is read-only")


def _other_product(a: Array, b: Array, plan: Plan, firm: bool) -> tuple[Array, Outcome]:
    """Anything but two non-empty FP64 matrices."""
    k, dtype = a.shape[-1], np.result_type(a.dtype, b.dtype)
    bound = 0.0
    if dtype.kind in "fc" and a.size and b.size:
        bound = native_bound(k, float(np.finfo(dtype).eps) / 2)
        bound *= math.sqrt(2) if dtype.kind == "c" else 1
    if firm and plan.rtol and plan.rtol < bound:
        raise AccuracyError(
            f"rtol = {plan.rtol:g} is below the native bound of {bound:.3g} for {dtype} at "
            f"k = {k}, and only products of two float64 matrices are emulated"
        )
    return a @ b, Outcome(bound, "only products of two float64 matrices are emulated")


def _fp64_product(
    backend: Backend, a: Array, b: Array, out: Array | None, plan: Plan, firm: bool
) -> tuple[Array, Outcome]:
    xp = backend.xp
    a, b = a.astype(np.float64, copy=False), b.astype(np.float64, copy=False)
    if (
        out is None
        or not out.flags.c_contiguous
        or xp.may_share_memory(out, a)
        or xp.may_share_memory(out, b)
    ):
        out = xp.empty((len(a), b.shape[1]))
    return out, product(backend, a, b, out, plan, firm)


def _moved(array: Array, gpu: bool) -> Array:
    if on_gpu(array) == gpu:
        return array
    return require_cupy().asarray(array) if gpu else to_host(array)


def matmul(
    a: Any,
    b: Any,
    *,
    rtol: float | None = None,
    bound: Bound | None = None,
    method: Method | None = None,
    out: Array | None = None,
    name: str | None = None,
) -> Array:
    """`a @ b`, by the fastest arithmetic that is proved to meet `rtol` on this data.

    With `bound="entry"`, entry ij is off by at most rtol·(|a| @ |b|)[i, j]. With `bound="norm"`
    it is off by at most rtol·‖a[i]‖₂·‖b[:, j]‖₂. The default `rtol` is FP64's own bound,
    (k + 2)·2⁻⁵³; a tighter one is met by emulation or refused with `AccuracyError`.

    `method` is "auto", "native" or "crt" (emulation in INT8); none weakens the bound. Arguments
    left as None come from the ambient `precision`, and `name` labels the call in a `record`.
    NumPy operands give a NumPy result and CuPy operands a CuPy one. `out` may be an operand.
    """
    plan = current_plan(rtol=rtol, bound=bound, method=method)
    a, b = _operand("a", a), _operand("b", b)
    if _place(a) != _place(b):
        raise InputError(f"a is on {_place(a)}, but b is on {_place(b)}")
    shape, dtype = _result_shape(a, b), np.result_type(a.dtype, b.dtype)
    if out is not None:
        _check_out(out, a, shape, dtype)
    home = on_gpu(a)
    gpu = home if plan.device == "auto" else plan.device == "gpu"
    logs = open_logs()

    with a.device if home else nullcontext():
        backend = current_backend(gpu)
        stop = stopwatch(backend.xp) if logs else None
        a, b, firm = _moved(a, gpu), _moved(b, gpu), rtol is not None
        if dtype == np.float64 and a.ndim == b.ndim == 2 and a.size and b.size:
            target = out if gpu == home else None
            result, outcome = _fp64_product(backend, a, b, target, plan, firm)
        else:
            result, outcome = _other_product(a, b, plan, firm)
        result = _moved(result, home)
        if out is not None and result is not out:
            namespace(out).copyto(out, result)
            result = out
        if stop:
            call = Call(
                name=name,
                device=backend.name,
                method="crt" if outcome.planes else "native",
                flops=2.0 * math.prod(shape) * a.shape[-1],
                elapsed=stop(),
                **vars(outcome),
            )
            for log in logs:
                log.append(call)
    return result
