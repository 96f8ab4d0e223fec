"""Everyday kernels, beside the array library's expressions for the same."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import scipy.special

import hpcmix
from hpcmix.cli.bench.timing import Entry, Race, Run

_BINS = _ROWS = 100


@hpcmix.kernel
def decay(i: Any, x: Any, rate: Any, out: Any) -> None:
    out[i] = x[i] * np.exp(-rate * x[i])


@hpcmix.kernel
def _multiply_add(i: Any, x: Any, y: Any, z: Any, out: Any) -> None:
    out[i] = x[i] * y[i] + z[i]


@hpcmix.kernel
def _apply(i: Any, function: Any, x: Any, out: Any) -> None:
    out[i] = function(x[i])


@hpcmix.kernel
def _blur(index: Any, image: Any, out: Any) -> None:
    y, x = index
    out[y, x] = (image[y, x] + image[y, x + 1] + image[y + 1, x]) / 3


@hpcmix.kernel
def _gather(i: Any, x: Any, places: Any, out: Any) -> None:
    out[i] = x[places[i]]


@hpcmix.kernel
def _row_sums(i: Any, x: Any, out: Any) -> None:
    out[i] = hpcmix.sum(x.shape[1], lambda j: x[i, j])


@hpcmix.kernel(over="x")
def _histogram(i: Any, x: Any, counts: Any) -> None:
    hpcmix.atomic_add(counts, (x[i] * _BINS).astype(int), 1)


def _sine(x: Any) -> Any:
    return np.sin(x)


def _erf(x: Any) -> Any:
    return scipy.special.erf(x)


def contenders(xp: ModuleType, n: int) -> dict[str, tuple[Run, Run]]:
    (x, y, z, out), side = xp.random.default_rng(0).random((4, n)), math.isqrt(n)
    image, sums = x[: side * side].reshape(side, side), out[:side]
    wide = x[: n - n % _ROWS].reshape(_ROWS, -1)
    inner = out[: (side - 1) ** 2].reshape(side - 1, -1)
    places, counts = (y * n).astype(int), xp.zeros(_BINS, int)
    narrow, narrow_out = x.astype("f"), out.astype("f")
    erf: Callable[..., Any] = import_module(f"{'' if xp is np else 'cupyx.'}scipy.special").erf
    return {
        "map": (partial(decay, x, 0.3, out), lambda: x * xp.exp(-0.3 * x)),
        "strided map": (
            partial(decay, x[::3], 0.3, out[::3]),
            lambda: x[::3] * xp.exp(-0.3 * x[::3]),
        ),
        "x * y + z": (partial(_multiply_add, x, y, z, out), lambda: x * y + z),
        "stencil": (
            partial(_blur, image, inner),
            lambda: (image[:-1, :-1] + image[:-1, 1:] + image[1:, :-1]) / 3,
        ),
        "gather": (partial(_gather, x, places, out), lambda: x[places]),
        "histogram": (partial(_histogram, x, counts), lambda: xp.bincount((x * _BINS).astype(int))),
        "row sums": (partial(_row_sums, image, sums), lambda: image.sum(axis=1)),
        "sums of 100 rows": (partial(_row_sums, wide, out[:_ROWS]), lambda: wide.sum(axis=1)),
        "sin in FP32": (
            partial(_apply.using(hpcmix.Split(fp32=1)), _sine, narrow, narrow_out),
            lambda: xp.sin(narrow),
        ),
        "erf": (partial(_apply, _erf, x, out), lambda: erf(x)),
    }


def _race(xp: ModuleType, name: str, n: int) -> Race:
    ours, plain = contenders(xp, n)[name]
    ours(), plain()  # compiles
    return Race(ours, {xp.__name__: plain}, {})


def kernel_entries(xp: ModuleType) -> Iterator[Entry]:
    for name in contenders(xp, _ROWS):
        for n in (10**5 + 3, 10**7 + 19):
            yield Entry(f"kernel, {name}, {n:.0e}", partial(_race, xp, name, n))
