"""How far an output is from the exact one: in full, or as a bound from a sample of it."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from hpcmix.core.arrays import Array, Floats, on_gpu, to_host
from hpcmix.core.errors import InputError
from hpcmix.core.formats import FORMATS
from hpcmix.core.split import Split
from hpcmix.kernels.convert import convert
from hpcmix.kernels.kernel import kernel
from hpcmix.kernels.language import atomic_add
from hpcmix.kernels.moving import copied, zeros

Name: TypeAlias = Literal["l2", "max", "mean_relative", "mismatch"]
Metric: TypeAlias = Name | Callable[[Floats, Floats], float]

GROUPS = 16
"""A sample's rows are dealt into so many groups, whose spread gives its standard error."""

_STANDARD_ERRORS = 3
_UNSEEN = 3  # wrong entries that a sample may well have just missed
_SAFE, _RESCALE = 1e250, 2.0**560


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
    group = 0 if row is None else i // row % GROUPS
    for at, term in enumerate(terms(found[i], exact[i], scale)):
        atomic_add(sums, (at, group), term)


_ADD_ALL, _ADD_SOME = (
    _add_terms.using(Split(), threads=512, width=8),
    _add_terms.using(Split(), threads=256, width=1),
)


def _by_group(metric: Additive, found: Array, exact: Array, groups: int, scale: float) -> Floats:
    """The misses and the weights, of one group or of GROUPS, which take rows in turn."""
    row = exact.size // max(len(exact), 1) or 1
    if on_gpu(exact):
        add, sums = _ADD_SOME if groups > 1 else _ADD_ALL, zeros(exact, (2, groups), float)
        add(found.ravel(), exact.ravel(), metric.terms, scale, row if groups > 1 else None, sums)
        return to_host(sums)
    terms = (np.broadcast_to(term, exact.shape) for term in metric.terms(found, exact, scale))
    return np.array([term.reshape(-1, groups, row).sum((0, 2), float) for term in terms])


@np.errstate(all="ignore")
def summed(metric: Additive, found: Array, exact: Array, groups: int = 1) -> tuple[Floats, float]:
    """With the scale at which the squares neither overflow nor vanish."""
    sums = _by_group(metric, found, exact, groups, 1.0)
    if 1 / _SAFE < (weight := sums[1].sum()) < _SAFE:
        return sums, 1.0
    scale = 1 / _RESCALE if weight > 1 else _RESCALE
    return _by_group(metric, found, exact, groups, scale), scale


@np.errstate(all="ignore")
def _ratio(miss: Any, weight: Any) -> Any:
    return np.where(miss == 0, 0.0, miss / weight)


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
    return _or_infinite(_ratio(np.float64(float(gap)), float(most)))


def error_of(metric: Metric, found: Array, exact: Array) -> float:
    if not exact.size:
        return 0.0
    if not (parts := additive(metric)):
        return _largest(found, exact) if metric == "max" else _users(metric, found, exact)
    sums, _ = summed(parts, found.reshape(-1), exact.reshape(-1))
    return _or_infinite(_ratio(*sums[:, 0]) ** (1 / parts.power))


def _is_discrete(metric: Metric, dtype: np.dtype[Any]) -> bool:
    """Whether errors may be few and large."""
    return bool(additive(metric)) and (metric == "mismatch" or dtype not in FORMATS)


def rows_needed(metric: Metric, dtype: np.dtype[Any], tolerance: float) -> float:
    """For the wrong entries that a sample misses to be well within the tolerance."""
    if not _is_discrete(metric, dtype):
        return 0
    return 8 * _UNSEEN / max(tolerance, 1e-100) ** ADDITIVE[metric].power


def bound_from(metric: Metric, pair: Array, rows: int) -> float:
    """The error in so many rows of `pair[0]`, plus three standard errors by the jackknife."""
    if not pair.size:
        return 0.0
    parts = additive(metric)
    pair = (pair if parts else copied(pair, gpu=False))[:, :rows]
    if parts:
        (misses, weights), _ = summed(parts, pair[0], pair[1], GROUPS)
        with np.errstate(invalid="ignore"):
            whole = _ratio(misses.sum(), weights.sum())
            without = _ratio(misses.sum() - misses, weights.sum() - weights)
    else:
        group, whole = np.arange(pair.shape[1]) % GROUPS, _users(metric, *pair)
        without = np.array([_users(metric, *pair[:, group != left]) for left in range(GROUPS)])
    if not np.isfinite(without).all():
        return math.inf
    bound = whole + _STANDARD_ERRORS * math.sqrt(GROUPS - 1) * without.std()
    bound *= rows / (rows - GROUPS)  # the last few may be empty
    bound += _is_discrete(metric, pair.dtype) * _UNSEEN / pair.shape[1]
    return _or_infinite(bound ** (1 / parts.power if parts else 1))
