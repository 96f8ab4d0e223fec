"""A·Aᵀ, A·Aᴴ and squares of symmetric matrices: half the work, and exactly symmetric."""

import numpy as np
import pytest

import hpcmix
from hpcmix.core.arrays import to_host
from tests.products.support import EMULATIONS, multiply, normal, same, within_contract
from tests.products.test_matmul import LAYOUTS


@pytest.mark.parametrize("n", [1, 70, 300])
def test_the_shortcut_gives_the_general_products_bits(xp, random, n, parts):
    a = xp.asarray(normal(random, (n, n), parts))
    h, adjoint = a + a.conj().T, a.conj().T
    for x, y in ((a, a.T), (a.T, a), (a, adjoint), (adjoint, a), (h, h)):
        c, call = multiply(xp, x, y)
        general, other = multiply(xp, x, xp.hstack([y, y]))
        assert (call.symmetric, other.symmetric) == (True, False)
        assert same(c, general[:, :n])
    if n > 1:
        h[-1, -2] += 1e-9
        assert not multiply(xp, h, h)[1].symmetric


@pytest.mark.parametrize("method", ["auto", *EMULATIONS, "fp32", "fp16"])
@pytest.mark.parametrize("shape", [(1, 5), (5, 1), (70, 33)])
def test_every_method_and_layout_is_exactly_symmetric(xp, random, shape, parts, method):
    host = normal(random, shape, parts)
    rtol = 5e-3 if method.startswith("fp") else 1e-13
    for layout in (lambda _, x: x, *LAYOUTS.values()):
        a = layout(xp, xp.asarray(host))
        for turn in (lambda x: x.T, lambda x: x.conj().T):
            out = xp.full((len(a), len(a)), np.nan, a.dtype)
            c = hpcmix.matmul(a, turn(a), method=method, rtol=rtol, out=out)
            assert same(c, turn(c))
            assert (abs(to_host(c) - host @ turn(host)) <= rtol * abs(host) @ abs(host).T).all()


def test_a_product_that_is_nearly_hermitian_is_left_so(xp, random):
    a = normal(random, (40, 50), 2)
    b = a.conj()
    b[17, 23] += 1e-3
    for method in ("native", "crt"):
        assert not within_contract(xp, a, xp.asarray(b).T, method=method).symmetric


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_rows_that_go_native_keep_the_symmetry(xp, random, parts):
    host = normal(random, (20, 256), parts)
    host[11] *= 1e-150
    a = xp.asarray(host)
    for turn in (lambda x: x.T, lambda x: x.conj().T):
        call = within_contract(xp, a, turn(a))
        assert (call.symmetric, call.native_share) == (True, pytest.approx(1 - 0.95**2))
        c = hpcmix.matmul(a, turn(a), method="crt")
        assert same(c, turn(c))


def test_a_misaligned_matrix_keeps_the_symmetry(random):
    a = np.zeros(9 * 65 * 8 + 1, "B")[1:].view("d").reshape(9, 65)
    a[...] = random.standard_normal(a.shape)
    c = hpcmix.matmul(a, a.T)
    assert same(c, c.T)
