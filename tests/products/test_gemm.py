import numpy as np
import pytest

import hpcmix
from hpcmix.core.arrays import to_host
from tests.products.support import normal, same
from tests.products.test_matmul import LAYOUTS


@pytest.mark.parametrize("method", ["native", "crt"])
@pytest.mark.parametrize(
    ("alpha", "beta"), [(1, 0), (-1, 1), (0.5, 0), (2, -0.25), (0, 3), (1j, 1 - 1j)]
)
def test_alpha_and_beta_for_every_layout_of_out(xp, random, method, alpha, beta):
    parts = 1 + isinstance(alpha, complex)
    a, b, c = (normal(random, shape, parts) for shape in ((9, 30), (30, 7), (9, 7)))
    for layout in (lambda _, x: x, *LAYOUTS.values()):
        out, x, y = (layout(xp, xp.array(each)) for each in (c, a, b))
        with hpcmix.record() as log:
            assert hpcmix.gemm(x, y, alpha=alpha, beta=beta, out=out, method=method) is out
        np.testing.assert_allclose(to_host(out), alpha * (a @ b) + beta * c, rtol=0, atol=1e-13)
        assert log[0].method == (method if alpha else "native")


@pytest.mark.parametrize("method", ["native", "crt"])
def test_what_is_multiplied_by_zero_is_not_read(xp, random, parts, method):
    a = xp.asarray(normal(random, (5, 5), parts))
    nans = xp.full_like(a, np.nan)
    found = hpcmix.gemm(a, a, alpha=2, out=nans.copy(), method=method)
    np.testing.assert_allclose(to_host(found), to_host(2 * a @ a), atol=1e-13)
    assert same(hpcmix.gemm(nans, a, alpha=0, beta=2, out=a.copy(), method=method), 2 * a)
    assert not hpcmix.gemm(nans, a, alpha=0, out=nans.copy(), method=method).any()


@pytest.mark.parametrize("method", ["native", "crt"])
def test_out_may_be_an_operand_and_symmetry_is_kept(xp, random, parts, method):
    a = normal(random, (40, 40), parts)
    a += a.conj().T
    x = xp.array(a)
    hpcmix.gemm(x, x.conj().T, alpha=-1, beta=2, out=x, method=method)
    np.testing.assert_allclose(to_host(x), 2 * a - a @ a, atol=1e-12)
    assert same(x, x.conj().T)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
@pytest.mark.parametrize(("left", "right"), [((4, 2, 3), (3, 5)), ((3,), (3,)), ((2, 0), (0, 5))])
def test_other_shapes_and_types(xp, random, left, right, dtype):
    a, b = (random.integers(-9, 9, shape).astype(dtype) for shape in (left, right))
    out = xp.ones((a @ b).shape, dtype)
    hpcmix.gemm(xp.asarray(a), xp.asarray(b), alpha=2, beta=3, out=out)
    assert same(out, 2 * (a @ b) + 3)


def test_a_scalar_that_integers_cannot_hold_is_refused():
    with pytest.raises(hpcmix.InputError, match=r"alpha = 0\.5, but the result is int64"):
        hpcmix.gemm([[1]], [[1]], alpha=0.5)
