"""What follows from a call's shapes, types and plan alone. It is worked out once for each."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from hpcmix.core.devices import gpu_module
from hpcmix.core.errors import AccuracyError
from hpcmix.core.record import Outcome
from hpcmix.products.arguments import result_shape
from hpcmix.products.backend import Backend
from hpcmix.products.batches import step_shape
from hpcmix.products.bounds import native_bound
from hpcmix.products.choice import Outlook, Request, outlook, outlook_if_hermitian
from hpcmix.products.cpu.backend import CpuBackend
from hpcmix.products.rates import Rates

Size = tuple[int, ...]

HEAVY = 4e9
"""The flops below which host arrays always stay there."""


class Route(NamedTuple):
    backend: Backend
    shape: Size
    dtype: np.dtype[Any]
    """Of the result."""
    native: Outcome | None
    """Set if the array library's own product serves, unless it has a symmetry."""
    may_mirror: bool = False
    """Whether the shapes and types leave room for a symmetry."""
    if_hermitian: Outlook | None = None
    heavy: bool = False
    """Whether it is a product of host matrices that a GPU might do sooner."""
    settled: bool = False
    """Whether it would be native even if both operands had been prepared."""


@cache
def backend_of(ordinal: int | None) -> Backend:
    """Of a GPU, which must be the current device, or of the CPU."""
    if ordinal is None:
        return CpuBackend()
    backend: Backend = gpu_module("hpcmix.products.gpu.device").GpuBackend(ordinal)
    return backend


def is_fp64(dtype: np.dtype[Any]) -> bool:
    return dtype.char in "dD"


def _other_type(k: int, dtype: np.dtype[Any], request: Request) -> Outcome:
    bound, reason = 0.0, "only float64 and complex128 products are emulated"
    if dtype.kind in "fc":
        bound = native_bound(k, 1 + (dtype.kind == "c"), float(np.finfo(dtype).eps) / 2)
    if request.firm and request.rtol and request.rtol < bound:
        raise AccuracyError(
            f"rtol = {request.rtol:g} is below the native bound of {bound:.3g} for {dtype} at "
            f"k = {k}, and {reason}"
        )
    return Outcome.floating(bound, reason)


@lru_cache(1024)
def route(
    ordinal: int | None,
    a: Size,
    b: Size,
    a_type: np.dtype[Any],
    b_type: np.dtype[Any],
    request: Request,
) -> Route:
    backend, shape, dtype = backend_of(ordinal), result_shape(a, b), np.result_type(a_type, b_type)
    if not (math.prod(a) and math.prod(b)):
        return Route(backend, shape, dtype, Outcome.floating(0.0, "there is nothing to add"))
    if not is_fp64(dtype):
        return Route(backend, shape, dtype, _other_type(a[-1], dtype, request))
    step = step_shape(a, b, 1 + (dtype.kind == "c"))
    view = outlook(backend, step, request)
    native = Outcome.floating(native_bound(step.k, step.parts), view.reason)
    may_mirror = len(a) == 2 and a == b[::-1]
    hermitian = outlook_if_hermitian(backend, step, request) if may_mirror else None
    heavy = ordinal is None and len(a) == len(b) == 2 and 2 * math.prod(step[:4]) >= HEAVY
    known = native if view.native else None
    settled = view.native and outlook(backend, step, request, (True, True)).native
    return Route(backend, shape, dtype, known, may_mirror, hermitian, heavy, settled)


def known_rates(backend: Backend) -> Rates | None:
    """Those that it chooses methods by, if any product has needed them."""
    return vars(backend).get("rates")


def _set_rates(backend: Backend, rates: Rates | None) -> None:
    vars(backend).pop("rates", None)
    vars(backend).update({"rates": rates} if rates else {})
    route.cache_clear()
    outlook.cache_clear()


@contextmanager
def assuming_rates(backend: Backend, rates: Sequence[float]) -> Iterator[None]:
    """Choose methods as a device with these rates did."""
    own = known_rates(backend)
    _set_rates(backend, Rates(*rates))
    try:
        yield
    finally:
        _set_rates(backend, own)
