"""`hpcmix.solve`: a factorisation in low precision, refined until FP64 could do no better."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from hpcmix.core.arrays import Array, namespace, on_gpu, packed, runs
from hpcmix.core.devices import gpu_module
from hpcmix.core.errors import InputError
from hpcmix.core.foreign import visiting
from hpcmix.core.plan import Method, Plan, current_plan
from hpcmix.core.record import Outcome, open_logs, stopwatch, unrecorded
from hpcmix.core.transfer import moved
from hpcmix.products.arguments import as_operand, place
from hpcmix.products.bounds import UNIT_ROUNDOFF
from hpcmix.products.offload import pays
from hpcmix.products.prepared import unwrapped
from hpcmix.products.recording import enter
from hpcmix.products.route import HEAVY, backend_of, is_fp64

_LEAST_SIZE = {False: 1500, True: 16000}  # at which refining pays, on a CPU and on a GPU
_SIDES = 400  # the rows that each right-hand side needs, for it to pay
_CYCLES, _DIRECTIONS = 5, 24
_PATIENCE = 6  # directions in which the error must halve
_TINY = 2.0**-1000
_RUN_ENTRIES = {False: 1 << 16, True: 1 << 25}

Corrector = Callable[[Array], Array]


class SingularError(InputError, np.linalg.LinAlgError):
    """Code that was written for `numpy.linalg.solve` catches it too."""


def _lapack(a: Array, scale: float) -> Corrector:
    from scipy.linalg import get_lapack_funcs

    narrow = np.multiply(a, scale, out=np.empty(a.shape, "F" if a.dtype.kind == "c" else "f", "F"))
    getrf, getrs = get_lapack_funcs(("getrf", "getrs"), (narrow,))
    factors, pivots, _ = getrf(narrow, overwrite_a=True)
    return lambda sides: getrs(factors, pivots, sides.astype(factors.dtype))[0]


def _times(a: Array, x: Array) -> Array:
    """On a CPU, by SciPy's BLAS. NumPy has its own, whose threads would fight with LAPACK's."""
    if on_gpu(a):
        return backend_of(a.device.id).matmul(a, x)
    from scipy.linalg import get_blas_funcs

    turned = a.flags.c_contiguous
    return get_blas_funcs("gemm", (a, x))(1, a.T if turned else a, x, trans_a=turned)


def _largest(a: Array) -> float:
    """Within a factor of √2, and with no temporary."""
    parts = (a.real, a.imag) if a.dtype.kind == "c" else (a,)
    return float(np.max([abs(float(end())) for part in parts for end in (part.max, part.min)]))


def _yardstick(a: Array, x: Array, b: Array) -> Array:
    """|a||x| + |b|."""
    sizes, found = abs(x), abs(b)
    for rows in runs(len(a), max(_RUN_ENTRIES[on_gpu(a)] // len(a), 1)):
        found[rows] += _times(abs(a[rows]), sizes)
    return found.clip(math.ulp(0.0))


def _correction(
    times: Corrector, guess: Corrector, residual: Array, yardstick: Array, aim: float
) -> Array:
    """By conjugate residuals (GCR), which make each column of residual / yardstick least.

    Plain refinement would diverge on the few directions in which the factors are far off.
    """
    left, total, errors = residual / yardstick, 0 * residual, [math.inf] * _PATIENCE
    done: list[tuple[Array, Array]] = []
    while len(done) < _DIRECTIONS:
        image = times(step := guess(left * yardstick)) / yardstick
        for old_step, old_image in done:
            overlap = (old_image.conj() * image).sum(axis=0)
            step, image = step - overlap * old_step, image - overlap * old_image
        length = namespace(image).linalg.norm(image, axis=0).clip(_TINY)
        done.append((step := step / length, image := image / length))
        stride = (image.conj() * left).sum(axis=0)
        total, left = total + stride * step, left - stride * image
        errors.append(float(abs(left).max()))
        if not aim / 2 < errors[-1] < errors[-1 - _PATIENCE] / 2:
            break
    return total


def _refined(a: Array, b: Array, correct: Corrector, scale: float) -> tuple[Array, float] | None:
    """The solution and its backward error, entry by entry (Oettli and Prager), if that settles."""
    times = partial(_times, a)
    # Rounding may leave about √n units in a residual, as it does in a native solution's.
    aim, allowed = ((2 + factor * math.sqrt(len(a))) * UNIT_ROUNDOFF for factor in (1 / 8, 4))

    def guess(sides: Array) -> Array:
        sizes = abs(sides).max(axis=0).clip(_TINY)
        return correct(sides / sizes) * (scale * sizes)

    x, before = guess(b), math.inf
    for cycle in range(_CYCLES + 1):
        residual, yardstick = b - times(x), _yardstick(a, x, b)
        error = float((abs(residual) / yardstick + 0 * yardstick).max())  # NaN on overflow
        if cycle == _CYCLES or not aim < error < before / 4:
            break
        x, before = x + _correction(times, guess, residual, yardstick, aim), error
    return (x, error) if error <= allowed else None


def _obstacle(a: Array, b: Array, method: Method) -> str | None:
    gpu = on_gpu(a)
    if method == "native":
        return "asked for"
    if not (is_fp64(a.dtype) and a.ndim == b.ndim == 2 and b.size):
        return "only one float64 or complex128 system is refined"
    if gpu and (a.dtype.kind == "c" or not backend_of(a.device.id).emulates):
        return "a GPU refines real systems only, on tensor cores"
    if method == "auto" and len(a) < max(_LEAST_SIZE[gpu], _SIDES * b.shape[1]):
        return "native is faster for this shape"
    return None


def _natively(a: Array, b: Array) -> Array:
    xp = namespace(a)
    try:
        x = xp.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        raise SingularError("a is singular") from None
    if not xp.isfinite(x).all():  # a GPU does not raise
        for label, array in {"a": a, "b": b}.items():
            if not xp.isfinite(array).all():
                raise InputError(f"{label} holds Inf or NaN")
        raise SingularError("a is singular, or the solution overflows")
    return x


def _solved(a: Array, b: Array, method: Method) -> tuple[Array, Outcome]:
    if not (reason := _obstacle(a, b, method)):
        a, reason = packed(a), "the matrix is too hard for refinement"
        scale = 2.0 ** -min(max(math.frexp(_largest(a))[1], -1000), 1000)
        factor = gpu_module("hpcmix.products.gpu.lu").Factors if on_gpu(a) else _lapack
        with np.errstate(all="ignore"), unrecorded():
            found = _refined(a, b, factor(a, scale), scale)
        if found:
            narrow: Any = "fp16" if on_gpu(a) else "fp32"
            return found[0], Outcome.floating(found[1], "refinement converged", method=narrow)
    return _natively(a, b), Outcome.floating(math.inf, reason)


def _checked(a: Any, b: Any) -> tuple[Array, Array]:
    a, b = as_operand("a", a), as_operand("b", b)
    if place(a) != place(b):
        raise InputError(f"a is on {place(a)}, but b is on {place(b)}")
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise InputError(f"a has shape {a.shape}, but it must be square")
    try:
        np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise InputError(f"shapes {a.shape} and {b.shape} do not broadcast") from None
    if b.shape[-min(2, b.ndim)] != a.shape[-1]:
        raise InputError(f"a has shape {a.shape}, but b has {b.shape}: their rows differ")
    dtype = np.result_type(*(x.dtype if x.dtype.kind in "fc" else float for x in (a, b)), "f")
    if dtype.char in "gG":
        raise InputError(f"{dtype} cannot be solved: convert a and b to float64 or complex128")
    return a.astype(dtype, copy=False), b.astype(dtype, copy=False)


def _wants_gpu(a: Array, b: Array, flops: float, plan: Plan) -> bool:
    if plan.device != "auto":
        return plan.device == "gpu"
    if on_gpu(a) or flops < HEAVY or not is_fp64(a.dtype):
        return on_gpu(a)
    sent = a.nbytes + 2 * b.nbytes
    return pays(flops, lambda free: sent if 3 * sent < free else math.inf)


def solve(a: Any, b: Any, *, method: Method | None = None, name: str | None = None) -> Any:
    """`numpy.linalg.solve`, from a low-precision LU factorisation if that is faster.

    The solution is then refined in FP64, until it exactly solves a system whose every entry is
    within (2 + 4√n)·2⁻⁵³ of this one's, relatively. A matrix that is too hard for that is solved
    natively. `method="native"` goes there at once, and any other but "auto" tries refining first.
    """
    plan = current_plan(None, None, method)
    given = [unwrapped(value, 0)[0] for value in (a, b)]
    with visiting(given) as give:
        a, b = _checked(*given)
        flops = (4 if a.dtype.kind == "c" else 1) * a.shape[-1] * (2 * a.size / 3 + 2 * b.size)
        with a.device if (home := on_gpu(a)) else nullcontext():
            gpu = _wants_gpu(a, b, flops, plan)
            stop = stopwatch(gpu_module("cupy") if gpu else np) if open_logs() else None
            sides = moved(b[:, None] if b.ndim == 1 else b, gpu)
            x, outcome = _solved(moved(a, gpu), sides, plan.method)
            if stop:
                about = {"device": "gpu" if gpu else "cpu", "flops": flops, "elapsed": stop()}
                enter([(x.size, outcome)], name=name, **about)
            return give(moved(x[..., 0] if b.ndim == 1 else x, home))
