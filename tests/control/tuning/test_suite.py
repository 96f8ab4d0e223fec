"""The tuning benchmarks against SciPy and NumPy, exact and at 90% quality."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist

import hpcmix
from hpcmix.cli.bench.tuning import peers
from hpcmix.cli.bench.tuning.suite import cases
from hpcmix.core import nvrtc
from hpcmix.core.arrays import to_host
from hpcmix.core.devices import require_cupy
from tests.control.tuning.support import last_call
from tests.support import relative_error

pytest.importorskip("skimage")
pytest.importorskip("sklearn")


def _filtered(image, weights):
    window = np.outer(weights, weights)
    return (
        ndimage.convolve(image.astype(int), window, mode="nearest") + window.sum() // 2
    ) // window.sum()


def _counts(features, classes, counts):
    places = np.broadcast_arrays(classes[:, None], features, np.arange(64))
    flat = np.ravel_multi_index(places, counts.shape).ravel()
    return np.bincount(flat, minlength=counts.size).reshape(counts.shape)


TRUTHS = {
    "histogram": (lambda image, _: np.bincount(image.ravel(), minlength=256), "atomics"),
    "naive_bayes": (_counts, "atomics"),
    "mean_filter": (lambda image, _: _filtered(image, [1, 1, 1]), "fused"),
    "gaussian_smoothing": (lambda image, _: _filtered(image, [1, 4, 6, 4, 1]), "fused"),
    "binarisation": (lambda image, threshold, _: 255 * (image > threshold), "fused"),
    "kmeans": (lambda points, centres, _: cdist(points.T, centres.T).argmin(1), "fp16"),
}


@pytest.mark.parametrize("name", TRUTHS)
def test_each_is_right_and_tunes_by_the_rewrite_that_suits_it(name):
    truth, rewrite = TRUTHS[name]
    kernel, arguments, metric = cases(np, 1)[name](
        {"histogram": 48, "naive_bayes": 48, "kmeans": 4}.get(name, 1)
    )
    wanted, out = truth(*arguments), arguments[-1]
    tuned = hpcmix.tune(kernel, *arguments, tolerance=0.1, metric=metric)
    kernel(*arguments)
    np.testing.assert_array_equal(out, wanted)
    out[...] = 0
    assert rewrite in last_call(tuned, *arguments).variant
    assert (np.mean(out != wanted) if metric == "mismatch" else relative_error(out, wanted)) <= 0.1


@pytest.mark.gpu
@pytest.mark.parametrize("name", list(TRUTHS)[:-1])
def test_the_gpu_and_the_peers_are_right(name):
    kernel, arguments, _ = cases(require_cupy(), 4)[name](2)
    wanted = TRUTHS[name][0](*(a if np.isscalar(a) else to_host(a) for a in arguments))
    for run in (lambda: kernel(*arguments), peers.peer(name, arguments)):
        arguments[-1].fill(0)
        run()
        np.testing.assert_array_equal(to_host(arguments[-1]), wanted)


def test_the_peers_compile():
    pytest.importorskip("cuda.bindings.nvrtc")
    assert nvrtc.compiled(peers.SOURCE, "-arch=sm_90", "-std=c++17").startswith(b"\x7fELF")
