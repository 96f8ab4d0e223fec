"""What is known of a product before its data is read: the accuracy it needs, and what may pay."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from hpcmix.core.errors import AccuracyError
from hpcmix.core.plan import Bound, Method
from hpcmix.products.backend import Backend
from hpcmix.products.bounds import expected, native_bound, native_level
from hpcmix.products.formats.base import Ladder
from hpcmix.products.formats.crt import crt_ladder
from hpcmix.products.formats.slices import halves_ladder, slices_ladder
from hpcmix.products.schedule import Setting, native_seconds, scan_seconds, schedule
from hpcmix.products.shape import Shape, Symmetry
from hpcmix.products.single import single_bound, single_bytes

# Below this, emulation's launches alone outlast a native product on any GPU.
_LEAST_WORK = 512**3
_MARGIN = 0.96  # of the native time, since the model is not exact and certifying may fail
_HOST_LATENCIES = 4  # the host's whole work on an emulated product, hidden or not
_RIVALS = 1.3  # a method expected to take this much longer than the best is not tried

_LADDERS: dict[str, Callable[[int], Ladder]] = {
    "crt": crt_ladder,
    "slices": slices_ladder,
    "fp16": halves_ladder,
}


class Request(NamedTuple):
    """What a plan and a call's arguments ask of a product."""

    rtol: float | None
    bound: Bound
    method: Method
    cap: int | None
    firm: bool
    """Whether `rtol` was an argument, so that one below FP64's own bound rules native out."""
    sync: bool
    spare: int = 0
    """Bytes of the workspace that are set aside for the caller's temporaries."""


class Outlook(NamedTuple):
    setting: Setting
    rtol: float
    """To plan for."""
    reason: str
    ladders: tuple[Ladder, ...] = ()
    """The methods worth certifying, the most promising first."""
    forced: bool = False
    """Whether to emulate as much as possible, however long it takes."""
    hoped: float = 0.0
    """Seconds after the scans, if the data is ordinary."""
    single: bool = False
    """Whether FP32 is to be tried before FP64, for what is not emulated."""
    baseline: float = math.inf
    """Seconds that emulation must beat."""

    @property
    def native(self) -> bool:
        return not (self.ladders or self.single)


def beyond_native(shape: Shape, request: Request) -> bool:
    return bool(request.firm and (request.rtol or 1) < native_bound(shape.k, shape.parts))


def refusal(shape: Shape, request: Request, cause: str) -> AccuracyError:
    return AccuracyError(
        f"rtol = {request.rtol:g} is below FP64's own bound of "
        f"{native_bound(shape.k, shape.parts):.3g} at k = {shape.k}, and {cause}"
    )


def _weighed(backend: Backend, view: Outlook, bound: Bound, single: bool) -> Outlook:
    """Weigh every method by the device's rates."""
    setting, shape, rates = view.setting, view.setting.shape, backend.rates
    baseline = _MARGIN * native_seconds(shape, rates)
    if baseline < _HOST_LATENCIES * rates.latency:
        return view._replace(reason="native is faster for this shape")
    if single := single and native_seconds(shape, rates, single=True) < baseline:
        baseline = native_seconds(shape, rates, single=True)
    hopes = []
    for ladder in (make(shape.parts) for make in _LADDERS.values() if backend.emulates):
        if scheme := expected(ladder, shape.k, bound, view.rtol):
            plan = schedule(scheme, setting)
            if plan.memory <= setting.workspace:
                hopes.append((plan.seconds, ladder))
    hopes.sort(key=lambda hope: hope[0])
    hoped = hopes[0][0] if hopes else math.inf
    most = min(_RIVALS * hoped, baseline - scan_seconds(setting, rates))
    ladders = tuple(ladder for seconds, ladder in hopes if seconds < most)
    reason = "faster" if ladders or single else "native is faster for this shape"
    return view._replace(
        reason=reason, ladders=ladders, hoped=hoped, single=single, baseline=baseline
    )


@lru_cache(1024)
def outlook(
    backend: Backend, shape: Shape, request: Request, kept: tuple[bool, bool] = (False, False)
) -> Outlook:
    level, method = native_level(shape.k, shape.parts), request.method
    rtol = request.rtol if request.firm and request.rtol else max(request.rtol or 0, level)
    setting = Setting(shape, (request.cap or backend.workspace) - request.spare, None, kept)
    single = request.sync and single_bound(shape) <= rtol
    single = single and single_bytes(shape) <= setting.workspace
    large = shape.m * shape.n * shape.k * shape.parts**2 >= _LEAST_WORK

    if beyond := beyond_native(shape, request):
        if not request.sync:
            raise refusal(shape, request, "sync=False cannot refuse data that misses it")
        if method not in ("auto", "crt", "slices"):
            raise refusal(shape, request, f'method = "{method}" cannot do better')
    if method == "native":
        return Outlook(setting, rtol, "asked for")
    if method == "fp32":
        reason = "asked for" if single else "FP32 cannot be used with this rtol and workspace"
        return Outlook(setting, rtol, reason, single=single)
    if large and backend.emulates:
        setting = setting._replace(rates=backend.rates)
    if method != "auto" or beyond:
        reason = "beyond FP64's own bound" if beyond else "asked for"
        ladder = _LADDERS.get(method, crt_ladder)(shape.parts)
        return Outlook(setting, rtol, reason, (ladder,), forced=True)
    if not large:
        return Outlook(setting, rtol, "too small to gain from emulation")
    if not (backend.emulates or single):
        return Outlook(setting, rtol, "native is faster on this device")
    return _weighed(backend, Outlook(setting, rtol, ""), request.bound, single)


def outlook_if_hermitian(backend: Backend, shape: Shape, request: Request) -> Outlook | None:
    """None unless knowing that the product is Hermitian would repay a wait to find out."""
    if not (request.sync and shape.parts == 2 and shape.m == shape.n):
        return None
    view = outlook(backend, shape._replace(symmetry=Symmetry.HERMITIAN), request)
    return view if not view.native or backend.halves_natively(shape) else None
