"""The benchmark kernels, and their inputs. Arrays of points have a row for each coordinate."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

import hpcmix
from hpcmix.control.metrics import Metric
from hpcmix.solvers.gravity import pull
from hpcmix.solvers.hotspot import Model, diffuse

FEATURES, RADIUS = 8, 2
_TAIL = 1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530


def _normal_cdf(d: Any) -> Any:
    """Abramowitz and Stegun, 26.2.17."""
    t, series = 1 / (1 + 0.2316419 * abs(d)), _TAIL[0]
    for coefficient in _TAIL[1:]:
        series = series * t + coefficient
    tail = np.exp(-0.5 * d * d) * (series * t) * (1 / math.sqrt(math.tau))
    return np.where(d > 0, 1 - tail, tail)


@hpcmix.kernel
def black_scholes(
    i: Any, spot: Any, strike: Any, years: Any, rate: Any, volatility: Any, call: Any, put: Any
) -> None:
    spread = volatility * np.sqrt(years[i])
    d = (np.log(spot[i] / strike[i]) + (rate + volatility**2 / 2) * years[i]) / spread
    discounted = strike[i] * np.exp(-rate * years[i])
    first, second = _normal_cdf(d), _normal_cdf(d - spread)
    call[i] = spot[i] * first - discounted * second
    put[i] = discounted * (1 - second) - spot[i] * (1 - first)


@hpcmix.kernel
def nbody(i: Any, targets: Any, sources: Any, softening: Any, out: Any) -> None:
    totals = hpcmix.sum(sources.shape[1], lambda j: pull(targets, i, sources, j, softening)[0])
    for axis, total in enumerate(totals):
        out[axis, i] = total


@hpcmix.kernel
def mri_q(i: Any, voxels: Any, samples: Any, out: Any) -> None:
    def term(j: Any) -> tuple[Any, Any]:
        x, y, z = (math.tau * samples[axis, j] for axis in range(3))
        phase = x * voxels[0, i] + y * voxels[1, i] + z * voxels[2, i]
        return samples[3, j] * np.cos(phase), samples[3, j] * np.sin(phase)

    out[0, i], out[1, i] = hpcmix.sum(samples.shape[1], term)


@hpcmix.kernel
def coulomb(index: Any, ys: Any, xs: Any, atoms: Any, out: Any) -> None:
    row, column = index

    def term(j: Any) -> Any:
        dx, dy = xs[column] - atoms[0, j], ys[row] - atoms[1, j]
        return atoms[3, j] * (dx * dx + (dy * dy + atoms[2, j] ** 2)) ** -0.5

    out[row, column] = hpcmix.sum(atoms.shape[1], term)


@hpcmix.kernel
def inverse_kinematics(i: Any, x: Any, y: Any, shoulder: Any, elbow: Any) -> None:
    """Of an arm with two links of length ½."""
    reach = x[i] * x[i] + y[i] * y[i]
    elbow[i] = bend = np.arccos(np.clip(2 * reach - 1, -1.0, 1.0))
    sine = (y[i] * (0.5 + 0.5 * np.cos(bend)) - 0.5 * x[i] * np.sin(bend)) / reach
    shoulder[i] = np.arcsin(np.clip(sine, -1.0, 1.0))


@hpcmix.kernel
def kmeans(i: Any, points: Any, centres: Any, labels: Any) -> None:
    def nearer(j: Any, best: tuple[Any, Any]) -> tuple[Any, Any]:
        first, *others = ((points[f, i] - centres[f, j]) ** 2 for f in range(FEATURES))
        distance = sum(others, first)
        closer = distance < best[0]
        return np.where(closer, distance, best[0]), np.where(closer, j, best[1])

    labels[i] = hpcmix.loop(centres.shape[1], nearer, (np.inf, 0))[1]


@hpcmix.kernel
def bilateral(index: Any, image: Any, sharpness: Any, out: Any) -> None:
    y, x = index
    total, weights = image[y, x], 1.0
    for dy, dx in np.argwhere(np.ones((2 * RADIUS + 1,) * 2)) - RADIUS:
        if dy or dx:
            value = image[y + dy, x + dx]
            weight = np.exp(-sharpness * (value - image[y, x]) ** 2 - (dy**2 + dx**2) / 8)
            total, weights = total + weight * value, weights + weight
    out[y, x] = total / weights


@hpcmix.kernel
def gaussian_matrix(index: Any, left: Any, right: Any, sharpness: Any, out: Any) -> None:
    i, j = index
    x, y, z = (left[axis, i] - right[axis, j] for axis in range(3))
    out[i, j] = np.exp(-sharpness * (x * x + y * y + z * z))


class Case(NamedTuple):
    kernel: hpcmix.Kernel
    arguments: list[Any]
    metric: Metric = "l2"


def cases(xp: ModuleType, shrink: int = 1) -> dict[str, Callable[[], Case]]:
    """Each makes its seeded inputs. `shrink` divides a grid's side, and its square the rest."""

    def uniform(seed: int, low: float, high: float, *shape: int) -> Any:
        return xp.random.RandomState(seed).uniform(low, high, shape)

    many, side, targets = 2**25 // shrink**2, 8192 // shrink, 8 * (67_584 // shrink**2)
    sources, empty = 4096 // shrink, xp.empty

    def points(seed: int, count: int, weight: float) -> Any:
        return xp.vstack([uniform(seed, -1, 1, 3, count), uniform(seed + 1, 0, weight, 1, count)])

    def options() -> list[Any]:
        ranges = (5, 30), (1, 100), (0.25, 10)
        drawn = [uniform(seed, *ends, many) for seed, ends in enumerate(ranges)]
        return [*drawn, 0.02, 0.3, empty(many), empty(many)]

    def grid() -> list[Any]:
        line = xp.linspace(-1, 1, side // 8)
        return [line, line.copy(), points(0, sources // 2, 1), empty((len(line),) * 2)]

    def chip() -> list[Any]:
        field, source = uniform(0, -10, 10, side, side), uniform(1, 0, 1e-3, side, side)
        return [field, source, *Model.of(512, 512, 1.458e-7)[1:], empty((side, side))]

    def arms() -> list[Any]:
        shoulder, elbow = uniform(0, 0.1, 1.4, many), uniform(1, 0.2, 1.5, many)
        ends = [(wave(shoulder) + wave(shoulder + elbow)) / 2 for wave in (xp.cos, xp.sin)]
        return [*ends, empty(many), empty(many)]

    def clusters() -> list[Any]:
        drawn = uniform(0, -1, 1, FEATURES, many // 8), uniform(1, -1, 1, FEATURES, 64)
        return [*drawn, empty(many // 8, np.int32)]

    def bodies() -> list[Any]:
        return [uniform(2, -1, 1, 3, targets), points(0, sources, 0.01), 0.1, empty((3, targets))]

    def scan() -> list[Any]:
        return [uniform(2, -1, 1, 3, targets), points(0, sources // 2, 1), empty((2, targets))]

    def picture() -> list[Any]:
        return [uniform(0, 0, 1, side // 2, side // 2), 8.0, empty((side // 2,) * 2)]

    def pairs() -> list[Any]:
        return [uniform(0, -1, 1, 3, side), uniform(1, -1, 1, 3, side), 1.0, empty((side, side))]

    return {
        "black_scholes": lambda: Case(black_scholes, options()),
        "nbody": lambda: Case(nbody, bodies()),
        "mri_q": lambda: Case(mri_q, scan()),
        "coulomb": lambda: Case(coulomb, grid()),
        "hotspot": lambda: Case(diffuse, chip()),
        "inverse_kinematics": lambda: Case(inverse_kinematics, arms()),
        "kmeans": lambda: Case(kmeans, clusters(), "mismatch"),
        "bilateral": lambda: Case(bilateral, picture()),
        "gaussian_matrix": lambda: Case(gaussian_matrix, pairs()),
    }
