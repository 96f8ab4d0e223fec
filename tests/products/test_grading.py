"""The four tests by which Demmel and others grade a BLAS. A pass might be the fallback's."""

import numpy as np
import pytest

from tests.products.support import EMULATIONS, multiply, spread
from tests.support import U

pytestmark = pytest.mark.parametrize("method", EMULATIONS)
N = 64


def relative_errors(a, b, c):
    """Over |A||B|, against long double."""
    a, b = a.astype(np.longdouble), b.astype(np.longdouble)
    return (abs(c - a @ b) / (abs(a) @ abs(b))).astype(float)


def test_zeros(xp, random, method):
    a, b = random.standard_normal((2, N, N))
    pairs = random.permutation(N)[: N // 2], random.permutation(N)[: N // 2]
    for i, j in zip(*pairs, strict=True):
        chosen = random.random(N) < 0.5
        a[i, chosen] = b[~chosen, j] = 0
    c, call = multiply(xp, a, b, method=method)
    assert (call.method, call.native_share) == (method, 0)
    assert not c[pairs].any()
    assert np.count_nonzero(c) == N * N - N // 2


@pytest.mark.parametrize("reach", [0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 504])
def test_span(xp, random, method, reach):
    index = np.arange(N)
    x, d = random.uniform(1, 2, N), 2.0 ** (reach - 2 * reach * index // (N - 1))
    turned = (index[:, None] + index) % N
    a, b = (x * d)[turned], (x / d)[turned]
    c, call = multiply(xp, a, b, method=method)
    assert relative_errors(a, b, c).max() <= 10 * N * U
    assert (
        reach == 16 or (call.method, call.native_share) == (("native", 1), (method, 0))[reach < 16]
    )


@pytest.mark.parametrize("reach", [0, 1, 2, 4, 8, 32, 128, 500])
def test_scaling(xp, random, method, reach):
    d = 2.0 ** np.linspace(-reach, reach, N).round()
    a, b = random.uniform(1, 2, (N, N)) * d, random.uniform(1, 2, (N, N)) / d[:, None]
    c, call = multiply(xp, a, b, method=method)
    assert relative_errors(a, b, c).max() <= 10 * N * U
    assert (call.method, call.native_share) == ((method, 0) if reach <= 8 else ("native", 1))


def test_grade_a(xp, random, method):
    sizes, errors = 2 ** np.arange(4, 11), []
    for n in sizes:
        a, b = random.random((2, n, n))
        c, call = multiply(xp, a, b, method=method)
        assert (call.method, call.native_share) == (method, 0)
        step = max(1, n // 32)
        errors.append(relative_errors(a[::step], b, c[::step]).max() / U)
    assert (errors <= sizes).all()
    assert np.polyfit(np.log(sizes), np.log(errors), 1)[0] <= 1


@pytest.mark.gpu
@pytest.mark.parametrize("k", [1024, 4096, 10_000])
@pytest.mark.parametrize("kind", ["normal", "uniform", 0.5, 1, 2, 4])
def test_the_largest_error_is_at_most_twice_cublass(random, method, kind, k):
    cp = pytest.importorskip("cupy")
    draw = {"normal": random.standard_normal, "uniform": random.random}.get(kind)
    a, b = (draw(s) if draw else spread(random, s, kind) for s in ((64, k), (k, 64)))
    c, call = multiply(cp, a, b, method=method)
    assert call.method == method
    # In a large product, where cuBLAS does not split its sums.
    native = (cp.tile(cp.asarray(a), (32, 1)) @ cp.tile(cp.asarray(b), 32))[:64, :64].get()
    assert relative_errors(a, b, c).max() <= 2 * relative_errors(a, b, native).max()
