"""Which certificate is used, and what is left to FP64."""

import numpy as np
import pytest

import hpcmix
from tests.products.support import EMULATIONS, multiply, normal, spread, within_contract
from tests.support import U


@pytest.mark.parametrize(
    ("phi", "zeros", "bound", "certificate", "most"),
    [
        (0, 0, "norm", "norms", 14),
        (0, 0, "entry", "rows", 14),
        (0, 0.6, "entry", "magnitudes", 14),
        (2, 0, "entry", "magnitudes", 15),
        (4, 0, "entry", "magnitudes", 19),
    ],
)
def test_the_cheapest_tier_that_holds_is_used(xp, random, phi, zeros, bound, certificate, most):
    a, b = (
        spread(random, s, phi + 0.1) * (random.random(s) >= zeros) for s in ((6, 4096), (4096, 6))
    )
    call = within_contract(xp, a, b, bound)
    assert (call.certificate, call.native_share) == (certificate, 0)
    assert call.planes <= most


@pytest.mark.parametrize("method", EMULATIONS)
@pytest.mark.parametrize("phi", [0, 2], ids=["by the scans", "by magnitudes"])
@pytest.mark.parametrize("workspace", [None, 8 << 20], ids=["whole", "in blocks"])
def test_a_few_bad_rows_and_columns_cost_only_themselves(xp, random, phi, workspace, method):
    a, b = spread(random, (300, 200), phi), spread(random, (200, 400), phi)
    a[:, :2] = b[:2] = 0
    rows, columns = [0, 131, 299], [7, 256, 257, 399]
    a[rows, 0], b[1, columns] = [1e20, 1e60, 1e40], [1e90, 1e25, 1e20, 1e30]
    c, call = multiply(xp, a, b, method=method, workspace=workspace)
    assert (call.method, call.native_share) == (method, pytest.approx(1 - 297 * 396 / 120_000))
    exact = a.astype(np.longdouble) @ b.astype(np.longdouble)
    assert (abs(c - exact) <= (call.bound + U) * (abs(a) @ abs(b))).all()


def test_one_term_far_below_the_rest_is_not_taken_for_a_zero(xp, random, parts):
    a, b = normal(random, (4, 60), parts), normal(random, (60, 4), parts)
    a[:, 30:] = b[:30] = 0
    assert within_contract(xp, a, b).native_share == 0
    for tiny in (1e-30, 1e-100, 1e-300):
        a[2, 45] = tiny
        assert within_contract(xp, a, b).native_share == 0.25


def test_entries_that_share_no_term_cost_nothing(xp, random):
    a = np.triu(np.tril(random.uniform(1, 2, (300, 300)), 2), -2)
    a[np.diag_indices(300)] *= 1e-12
    with hpcmix.precision(workspace=5 << 20):
        c, call = multiply(xp, xp.asarray(a), xp.asarray(a).T)
    assert (call.certificate, call.native_share) == ("magnitudes", 0)
    np.testing.assert_allclose(c, a @ a.T, rtol=1e-15, atol=0)
