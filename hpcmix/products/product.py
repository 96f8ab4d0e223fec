"""One FP64 product on one device: decide how to compute it, then do so."""

from dataclasses import dataclass

from hpcmix.core.arrays import Array, address
from hpcmix.core.errors import AccuracyError
from hpcmix.core.plan import Plan
from hpcmix.products import crt
from hpcmix.products.backend import Backend
from hpcmix.products.bounds import moduli_expected, native_bound, native_level
from hpcmix.products.choice import Emulation, Shape, emulations, fastest
from hpcmix.products.operand import Operand

# Below this, emulation's launches alone outlast a native product on any GPU.
_LEAST_WORK = 512**3

# The moduli that the last product of each kind took. A guess changes timing, never a result.
_last_planes: dict[tuple[int, str, int], int] = {}


@dataclass(frozen=True)
class Outcome:
    bound: float
    reason: str
    planes: int = 0
    native_share: float = 1.0
    symmetric: bool = False


def _same_view(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.strides == b.strides and address(a) == address(b)


def _is_symmetric(backend: Backend, a: Array) -> bool:
    # The first row settles most matrices that are not.
    return bool(backend.xp.array_equal(a[0], a[:, 0]) and backend.xp.array_equal(a, a.T))


def _why_not_try(backend: Backend, shape: Shape, plan: Plan, expected: int) -> str | None:
    """A reason to go native that is known before the data is read."""
    if plan.method != "auto":
        return "asked for" if plan.method == "native" else None
    if shape.m * shape.n * shape.k < _LEAST_WORK:
        return "too small to gain from emulation"
    if not (rates := backend.rates):
        return "native is faster on this device"
    hoped = rates.scan_seconds(shape) + rates.emulated_seconds(shape, expected)
    if hoped > rates.native_seconds(shape):
        return "native is faster for this shape"
    return None


def _refusal(rtol: float, k: int, cause: str) -> AccuracyError:
    return AccuracyError(
        f"rtol = {rtol:g} is below FP64's own bound of {native_bound(k):.3g} at k = {k}, "
        f"and {cause}"
    )


def product(backend: Backend, a: Array, b: Array, out: Array, plan: Plan, firm: bool) -> Outcome:
    """Write a @ b into `out`, which has contiguous rows and overlaps neither operand.

    None of the three is empty. With `firm`, an rtol below FP64's own bound rules native out.
    """
    left, right = a, b.T
    if _same_view(left, right):
        right = left
    k = a.shape[1]
    rtol = plan.rtol or native_level(k)
    beyond_native = firm and rtol < native_bound(k)
    if not firm:
        rtol = max(rtol, native_level(k))
    shape = Shape(len(left), len(right), k, left is right)
    expected = moduli_expected(k, plan.bound, rtol)

    def native(reason: str) -> Outcome:
        backend.native(left, right, out)
        return Outcome(native_bound(k), reason, symmetric=left is right)

    if beyond_native and plan.method == "native":
        raise _refusal(rtol, k, 'method = "native" cannot do better')
    if not beyond_native and (reason := _why_not_try(backend, shape, plan, expected)):
        return native(reason)
    if left is not right and _same_view(a, b) and _is_symmetric(backend, a):
        right, shape = left, shape._replace(symmetric=True)

    rows = Operand(backend, left)
    columns = rows if left is right else Operand(backend, right)
    kind, begun = (k.bit_length(), plan.bound, expected), None
    if backend.name == "gpu" and (guess := _last_planes.pop(kind, None)):
        begun = crt.head_start(backend, rows, columns, guess, plan.workspace)
    options = emulations(rows.stats, columns.stats, plan.bound, rtol)
    emulation: Emulation | None
    if beyond_native:
        emulation, reason = next(options, None), "beyond FP64's own bound"
        if emulation is None or emulation.native_share:
            raise _refusal(rtol, k, "no number of moduli can be proved to meet it on this data")
    elif plan.method == "crt" or not backend.rates:
        emulation, reason = next(options, None), "asked for"
    else:
        emulation, reason = fastest(options, shape, backend.rates, expected), "faster"
    if emulation is None:
        return native("too little of this data can be certified for emulation to pay")

    if backend.name == "gpu":
        _last_planes[kind] = emulation.planes
    if begun and begun.planes == emulation.planes:
        begun.finish(out)
    else:
        del begun  # frees its memory
        crt.emulate(backend, rows, columns, emulation.planes, plan.workspace, out)
    if share := emulation.native_share:
        crt.patch_natively(backend, left, right, emulation, out)
    bound = max(emulation.bound, native_bound(k)) if share else emulation.bound
    return Outcome(bound, reason, emulation.planes, share, shape.symmetric)
