"""How far an output is from the exact one."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from numbers import Real
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from hpcmix.core.arrays import Array, Floats, namespace, on_gpu, to_host
from hpcmix.core.errors import InputError
from hpcmix.core.formats import FORMATS
from hpcmix.core.split import Split
from hpcmix.kernels.convert import convert
from hpcmix.kernels.cuda.variant import Tiling
from hpcmix.kernels.kernel import kernel
from hpcmix.kernels.language import atomic_add
from hpcmix.kernels.moving import copied
from hpcmix.kernels.ready import Stage

Name = Literal["l2", "max", "mean_relative", "mismatch"]
Metric = Name | Callable[[Floats, Floats], float]

SAFE = 1e250
"""Sums of squares within this factor of 1 have neither overflowed nor lost their terms."""

_RESCALE = 2.0**560


# These run on whole arrays, and in a kernel on single values.
def _agree(found: Any, exact: Any) -> Any:
    return (found == exact) | ((found != found) & (exact != exact))


def _squares(found: Any, exact: Any, scale: Any) -> tuple[Any, Any]:
    size = exact.astype(float) * scale
    gap = found.astype(float) * scale - size
    return np.where(_agree(found, exact), 0, gap * gap), np.where(np.isfinite(size), size * size, 0)


def _ratios(found: Any, exact: Any, _: Any) -> tuple[Any, Any]:
    size = exact.astype(float)
    return np.where(_agree(found, exact), 0, abs((found.astype(float) - size) / size)), 1.0


def _differences(found: Any, exact: Any, _: Any) -> tuple[Any, Any]:
    return ~_agree(found, exact), 1.0


class Additive(NamedTuple):
    """A metric whose `power` is the sum of the entries' misses over the sum of their weights."""

    terms: Callable[[Any, Any, Any], tuple[Any, Any]]
    power: int


ADDITIVE: dict[Metric, Additive] = {
    "l2": Additive(_squares, 2),
    "mean_relative": Additive(_ratios, 1),
    "mismatch": Additive(_differences, 1),
}


def additive(metric: Metric) -> Additive | None:
    return ADDITIVE.get(metric) if isinstance(metric, str) else None


def check_metric(metric: Any) -> None:
    if not (callable(metric) or (isinstance(metric, str) and metric in get_args(Name))):
        raise InputError(
            f"metric = {metric!r}, but it must be one of {get_args(Name)}, or a function of "
            "(found, exact)"
        )


def widened(array: Array) -> Array:
    """In a type that CuPy computes with."""
    return convert(array, "fp64") if array.dtype in FORMATS and array.itemsize < 4 else array


@kernel(over="exact")
def _add_terms(i: Any, found: Any, exact: Any, terms: Any, scale: Any, row: Any, sums: Any) -> None:
    group = 0 if row is None else i // row % sums.shape[1]
    for at, term in enumerate(terms(found[i], exact[i], scale)):
        atomic_add(sums, (at, group), term)


class Sums:
    """Of a metric's terms over flat arrays like this one, in groups that take `row`s in turn."""

    def __init__(self, metric: Additive, like: Array, groups: int = 1, row: int = 1) -> None:
        self._terms, self._groups, self._row, self._stage = metric.terms, groups, row, None
        if on_gpu(like):
            tiling = Tiling(512, 8) if groups == 1 else Tiling(128, 1)
            self._stage = Stage(
                lambda given: _add_terms.bind(*given), like.device.id, Split(), tiling
            )

    def queue(self, found: Array, exact: Array, scale: float = 1.0) -> Array:
        groups, row = self._groups, self._row
        if self._stage:
            sums = namespace(exact).zeros((2, groups))
            self._stage([found, exact, self._terms, scale, row if groups > 1 else None, sums])
            return sums
        with np.errstate(all="ignore"):
            terms = (
                np.broadcast_to(each, exact.shape) for each in self._terms(found, exact, scale)
            )
            return np.array([each.reshape(-1, groups, row).sum((0, 2), float) for each in terms])

    def read(
        self, found: Array, exact: Array, queued: Array
    ) -> tuple[list[float], list[float], float]:
        """The misses, the weights, and a scale at which squares neither overflow nor vanish."""
        scale, (misses, weights) = 1.0, to_host(queued).tolist()
        if not 1 / SAFE < sum(weights) < SAFE:
            scale = 1 / _RESCALE if sum(weights) > 1 else _RESCALE
            misses, weights = to_host(self.queue(found, exact, scale)).tolist()
        return misses, weights, scale


def totalled(metric: Additive, found: Array, exact: Array) -> tuple[float, float, float]:
    with exact.device if on_gpu(exact) else nullcontext():
        sums, flat = Sums(metric, exact), (found.ravel(), exact.ravel())
        (miss,), (weight,), scale = sums.read(*flat, sums.queue(*flat))
    return miss, weight, scale


def ratio(miss: float, weight: float) -> float:
    return 0.0 if miss <= 0 else _or_infinite(miss / weight) if weight > 0 else math.inf


def _or_infinite(error: Any) -> float:
    return math.inf if math.isnan(error) else float(error)


def _users(metric: Any, found: Array, exact: Array) -> float:
    error = metric(*(copied(each, gpu=False).astype(float).ravel() for each in (found, exact)))
    if not isinstance(error, Real) or error < 0:
        raise InputError(
            f"the metric returned {error!r}, but it must be a number that is 0 or more"
        )
    return _or_infinite(error)


@np.errstate(all="ignore")
def _largest(found: Array, exact: Array) -> float:
    found, exact = widened(found), widened(exact)
    size = exact.astype(float)
    gap = np.where(_agree(found, exact), 0, abs(found.astype(float) - size)).max()
    most = np.where(np.isfinite(size), abs(size), 0).max()
    return ratio(float(gap), float(most))


def error_of(metric: Metric, found: Array, exact: Array) -> float:
    if not exact.size:
        return 0.0
    if not (parts := additive(metric)):
        return _largest(found, exact) if metric == "max" else _users(metric, found, exact)
    return float(ratio(*totalled(parts, found, exact)[:2]) ** (1 / parts.power))
