"""One FP64 product on one device: decide how to compute it, then do so."""

from contextlib import suppress
from dataclasses import dataclass

from hpcmix.core.arrays import Array, address
from hpcmix.core.errors import AccuracyError
from hpcmix.core.plan import Plan
from hpcmix.products import crt
from hpcmix.products.backend import Backend
from hpcmix.products.bounds import moduli_hoped, native_bound, native_level
from hpcmix.products.choice import Emulation, Shape, emulations, fastest
from hpcmix.products.operand import Operand
from hpcmix.products.selftest import check_kernels

# Below this, emulation's launches alone outlast a native product on any GPU.
_LEAST_WORK = 512**3
# Moduli that ordinary data needs beyond `moduli_hoped`. More suggests a few hard rows.
_ORDINARY_EXCESS = 2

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


def _why_not_try(backend: Backend, shape: Shape, plan: Plan, rtol: float) -> str | None:
    """A reason to go native that is known before the data is read."""
    if plan.method != "auto":
        return "asked for" if plan.method == "native" else None
    if shape.m * shape.n * shape.k < _LEAST_WORK:
        return "too small to gain from emulation"
    rates = backend.rates
    if not rates or rates.emulated_seconds(shape, moduli_hoped(rtol)) > rates.native_seconds(shape):
        return "native is faster for this shape on this device"
    return None


def _operands(
    backend: Backend, left: Array, right: Array, shape: Shape, plan: Plan, guess: int | None
) -> tuple[Operand, Operand]:
    """Queue the scans, and then splits for `guess` moduli to run while the host certifies."""
    operands = [Operand(backend, rows) for rows in ((left,) if left is right else (left, right))]
    workspace = plan.workspace or backend.workspace
    if guess and crt.plane_bytes(shape, guess, max(shape.m, shape.n)) <= workspace:
        with suppress(MemoryError):
            for operand in operands:
                operand.split_ahead(guess)
    return operands[0], operands[-1]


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

    def native(reason: str) -> Outcome:
        backend.native(left, right, out)
        return Outcome(native_bound(k), reason, symmetric=left is right)

    if beyond_native and plan.method == "native":
        raise _refusal(rtol, k, 'method = "native" cannot do better')
    if not beyond_native and (reason := _why_not_try(backend, shape, plan, rtol)):
        return native(reason)
    if left is not right and _same_view(a, b) and _is_symmetric(backend, a):
        right, shape = left, shape._replace(symmetric=True)

    kind = (k.bit_length(), plan.bound, moduli_hoped(rtol))
    guess = _last_planes.pop(kind, None) if backend.name == "gpu" else None
    rows, columns = _operands(backend, left, right, shape, plan, guess)
    options = emulations(rows.stats, columns.stats, plan.bound, rtol)
    emulation: Emulation | None
    if beyond_native:
        emulation, reason = next(options, None), "beyond FP64's own bound"
        if emulation is None or emulation.native_share:
            raise _refusal(rtol, k, "no number of moduli can be proved to meet it on this data")
    elif plan.method == "crt" or not backend.rates:
        emulation, reason = next(options, None), "asked for"
    else:
        good_enough = moduli_hoped(rtol) + _ORDINARY_EXCESS
        emulation, reason = fastest(options, shape, backend.rates, good_enough), "faster"
    if emulation is None:
        return native("too little of this data can be certified for emulation to pay")

    if backend.name == "gpu":
        check_kernels(backend, left, right, emulation.planes)
        _last_planes[kind] = emulation.planes
    crt.emulate(backend, rows, columns, emulation, plan.workspace, out)
    share = emulation.native_share
    bound = max(emulation.bound, native_bound(k)) if share else emulation.bound
    return Outcome(bound, reason, emulation.planes, share, shape.symmetric)
