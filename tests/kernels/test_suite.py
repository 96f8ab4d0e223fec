"""The benchmark kernels against SciPy and NumPy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from hpcmix.cli.bench.kernels.suite import cases
from tests.kernels.support import narrowed, run
from tests.support import relative_error


def black_scholes(spot, strike, years, rate, volatility, *_):
    d = (np.log(spot / strike) + (rate + volatility**2 / 2) * years) / volatility / np.sqrt(years)
    return strike * np.exp(-rate * years) * ndtr(volatility * np.sqrt(years) - d) - spot * ndtr(-d)


def nbody(targets, sources, softening, _):
    offsets = sources[:3, None] - targets[:, :, None]
    return (offsets * sources[3] * ((offsets**2).sum(0) + softening**2) ** -1.5).sum(2)


def mri_q(voxels, samples, _):
    waves = np.exp(2j * np.pi * voxels.T @ samples[:3]) @ samples[3]
    return np.array([waves.real, waves.imag])


def coulomb(ys, xs, atoms, out):
    points = np.stack(np.broadcast_arrays(xs, ys[:, None], 0), axis=-1).reshape(-1, 3)
    return (1 / cdist(points, atoms[:3].T) @ atoms[3]).reshape(out.shape)


def hotspot(field, source, across, down, sink, _):
    edged = np.pad(field, 1, "edge")
    flows = across * np.diff(edged[1:-1], 2, axis=1) + down * np.diff(edged[:, 1:-1], 2, axis=0)
    return field + source + flows - sink * field


def inverse_kinematics(x, y, *_):
    return 2 * np.arccos(np.hypot(x, y))


def kmeans(points, centres, _):
    return cdist(points.T, centres.T).argmin(1)


def bilateral(image, sharpness, _):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 2, "edge"), (5, 5))
    far = (np.arange(-2, 3) ** 2 + np.arange(-2, 3)[:, None] ** 2) / 8
    weights = np.exp(-sharpness * (windows - image[..., None, None]) ** 2 - far)
    return (weights * windows).sum((2, 3)) / weights.sum((2, 3))


def gaussian_matrix(left, right, sharpness, _):
    return np.exp(-sharpness * cdist(left.T, right.T, "sqeuclidean"))


@pytest.mark.parametrize("name", cases(np))
def test_each_is_right_in_every_format(xp, name):
    kernel, arguments, _ = cases(np, 64)[name]()
    wanted = globals()[name](*arguments)
    exact = 1e-7 if name == "black_scholes" else 1e-13  # its normal distribution is a fit
    for format, math, most in [
        ("fp64", "accurate", exact),
        ("fp32", "fast", 2e-6),
        ("fp16", "approximate", 1e-2),
        ("bf16", "fast", 6e-2),
    ]:
        found = run(xp, narrowed(kernel, format, math), *arguments)
        error = np.mean(found != wanted) if name == "kmeans" else relative_error(found, wanted)
        assert error <= most
        assert format == "fp64" or name == "kmeans" or error > 1e-8
