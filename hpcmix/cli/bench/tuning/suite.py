"""The kernels, on data that scikit-image and scikit-learn ship, in the types that it comes in."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

import hpcmix
from hpcmix.cli.bench.kernels.suite import FEATURES, Case, kmeans
from hpcmix.core.errors import InputError

_CENTRES = 64


@hpcmix.kernel(over="image")
def histogram(index: Any, image: Any, counts: Any) -> None:
    hpcmix.atomic_add(counts, image[index], 1)


@hpcmix.kernel(over="features")
def naive_bayes(index: Any, features: Any, classes: Any, counts: Any) -> None:
    sample, feature = index
    hpcmix.atomic_add(counts, (classes[sample], features[index], feature), 1)


def _window(image: Any, y: Any, x: Any, weights: Sequence[int]) -> Any:
    """Columns first, whose sums neighbours share."""
    taps = list(enumerate(weights, -(len(weights) // 2)))
    return sum(a * sum(b * image[y + dy, x + dx] for dy, b in taps) for dx, a in taps)


@hpcmix.kernel
def mean_filter(index: Any, image: Any, out: Any) -> None:
    out[index] = (_window(image, index[0], index[1], (1, 1, 1)) + 4) // 9


@hpcmix.kernel
def gaussian_smoothing(index: Any, image: Any, out: Any) -> None:
    out[index] = _window(image, index[0], index[1], (1, 4, 6, 4, 1)) + 128 >> 8


@hpcmix.kernel
def binarisation(index: Any, image: Any, threshold: Any, out: Any) -> None:
    out[index] = np.where(image[index] > threshold, 255, 0)


def cases(xp: ModuleType, across: int = 64) -> dict[str, Callable[[int], Case]]:
    """Each tiles its data so many times, and `across` times that. Images are 512 pixels square."""
    try:
        from skimage import data, filters
        from sklearn import datasets
    except ImportError as error:
        raise InputError(f"{error}: install hpcmix with its bench extra") from error

    def tiled(image: Any, times: int) -> Any:
        return xp.tile(xp.asarray(image), (times, across))

    def filtering(image: Any, times: int, *scalars: int) -> list[Any]:
        return [tiled(image, times), *scalars, xp.empty((512 * times, 512 * across), np.uint8)]

    def digits(times: int) -> Case:
        features, classes = (xp.asarray(a, np.uint8) for a in datasets.load_digits(return_X_y=True))
        copies, counts = 2 * times * across, xp.zeros((10, 17, 64), np.int64)
        return Case(naive_bayes, [xp.tile(features, (copies, 1)), xp.tile(classes, copies), counts])

    def tumours(times: int) -> Case:
        points = datasets.load_breast_cancer().data[:, :FEATURES]
        points = (points - points.mean(0)) / points.std(0)
        centres = points[: 2 * _CENTRES].reshape(_CENTRES, 2, -1).mean(1)
        many = xp.tile(xp.asarray(points.T.copy()), 8 * times * across)
        labels = xp.empty(many.shape[1], np.int32)
        return Case(kmeans, [many, xp.asarray(centres.T.copy()), labels], "mismatch")

    camera, otsu = data.camera(), int(filters.threshold_otsu(data.camera()))
    astronaut = data.astronaut()[..., 1].copy()
    return {
        "histogram": lambda n: Case(histogram, [tiled(camera, n), xp.zeros(256, np.int64)]),
        "naive_bayes": digits,
        "mean_filter": lambda n: Case(mean_filter, filtering(camera, n)),
        "gaussian_smoothing": lambda n: Case(gaussian_smoothing, filtering(astronaut, n)),
        "binarisation": lambda n: Case(binarisation, filtering(camera, n, otsu), "mismatch"),
        "kmeans": tumours,
    }
