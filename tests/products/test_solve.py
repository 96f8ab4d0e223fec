import numpy as np
import pytest
import scipy.linalg

import hpcmix
from hpcmix.core.arrays import to_host
from hpcmix.products.solve import _refined
from tests.products.support import normal
from tests.support import U, relative_error, with_spectrum


def backward_error(a, x, b):
    wide = np.result_type(a, np.longdouble)
    return (abs(b - a.astype(wide) @ x) / (abs(a) @ abs(x) + abs(b))).max()


def solved(xp, a, b, **options):
    with hpcmix.record() as log:
        x = to_host(hpcmix.solve(xp.asarray(a), xp.asarray(b), **{"method": "fp32"} | options))
    return x, *log


@pytest.mark.parametrize(("size", "sides"), [(1, ()), (70, (3,)), (1100, ()), (2117, (2,))])
@pytest.mark.parametrize("scale", [1, 1e-200])
def test_refinement_reaches_fp64s_backward_error(xp, random, size, sides, scale):
    a, b = random.standard_normal((size, size)).T * scale, random.standard_normal((size, *sides))
    given = a.copy()
    x, call = solved(xp, a, b)
    assert call.method == ("fp32" if xp is np else "fp16")
    assert max(backward_error(a, x, b), call.bound) <= (2 + size**0.5) * U
    assert np.array_equal(a, given)


def test_a_complex_system_is_solved(xp, random):
    a, b = normal(random, (90, 90), 2), random.standard_normal(90)
    x, call = solved(xp, a, b)
    assert call.method == ("fp32" if xp is np else "native")
    assert backward_error(a, x, b) < 12 * U


HARD = {
    "ill-conditioned": lambda random: with_spectrum(np.logspace(0, -14, 300), random),
    "hilbert": lambda _: scipy.linalg.hilbert(200) + 1e-13 * np.eye(200),
    "beyond fp32": lambda random: random.standard_normal((80, 80)) * np.logspace(-100, 100, 80),
    "singular in fp32": lambda _: np.array([[1, 1], [1, 1 + 1e-12]]),
}


@pytest.mark.parametrize("kind", HARD)
def test_a_hard_matrix_is_solved_natively(xp, random, kind):
    a = HARD[kind](random)
    b = random.standard_normal(len(a))
    x, call = solved(xp, a, b)
    assert (call.method, call.reason) == ("native", "the matrix is too hard for refinement")
    assert np.array_equal(x, to_host(xp.linalg.solve(xp.asarray(a), xp.asarray(b))))


def test_a_matrix_at_the_edge_of_fp32_is_refined(xp, random):
    a = with_spectrum(np.r_[1e-7, 3e-7, random.uniform(0.1, 1, 298)], random)
    x, call = solved(xp, a, b := random.standard_normal(300))
    assert call.method != "native"
    assert backward_error(a, x, b) < 20 * U


def test_a_few_directions_that_the_factors_miss_are_mended(xp, random):
    a, b = with_spectrum(random.uniform(0.1, 1, 100), random), random.standard_normal((100, 1))
    # Plain refinement would multiply these three errors by 4, 9 and -5 in each step.
    rough = np.linalg.inv(a) @ with_spectrum(np.r_[-3, -8, 6, np.ones(97)], random)
    x, _ = _refined(xp.asarray(a), xp.asarray(b), xp.asarray(rough).dot, 1.0)
    assert backward_error(a, to_host(x), b) < 20 * U


def test_a_solution_with_zeros_is_refined_in_either_layout(xp, random):
    matrix = random.standard_normal((3000, 3000))
    for a in matrix, matrix.T:
        x, call = solved(xp, a, a[:, 0].copy())
        assert call.method != "native"
        assert abs(x - np.eye(1, 3000)[0]).max() < 1e-11


def test_small_entries_of_the_solution_are_right_too(xp, random):
    a, units = random.standard_normal((200, 200)), np.logspace(-3, 3, 200)
    b = np.c_[a.sum(axis=1), np.zeros(200)]
    x, _ = solved(xp, a * units, b)
    assert abs(x[:, 0] * units - 1).max() < 1e-10
    assert not x[:, 1].any()


@pytest.mark.parametrize(
    ("a", "b", "dtypes"),
    [
        ((3, 3), (3,), "ii"),
        ((2, 3, 3), (3,), "ff"),
        ((3, 3), (4, 3, 2), "fD"),
        ((0, 0), (0,), "dd"),
    ],
)
def test_shapes_and_types_follow_numpy(random, a, b, dtypes):
    a, b = ((9 * random.standard_normal(s)).astype(t) for s, t in zip((a, b), dtypes, strict=True))
    found, wanted = hpcmix.solve(a, b), np.linalg.solve(a, b)
    np.testing.assert_allclose(found, wanted, 1e-5, strict=True)


@pytest.mark.parametrize("method", ["auto", "fp32"])
def test_what_has_no_solution_is_refused(xp, method):
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        hpcmix.solve(xp.ones((4, 4)), xp.arange(4.0), method=method)
    for a, b, message in [
        (xp.full((2, 2), np.nan), xp.ones(2), "a holds Inf or NaN"),
        (xp.eye(3)[:2], xp.ones(2), "must be square"),
        (xp.eye(3), xp.ones(2), "rows differ"),
    ]:
        with pytest.raises(hpcmix.InputError, match=message):
            hpcmix.solve(a, b, method=method)


def test_host_arrays_may_be_solved_on_the_device(device, random):
    a, b = random.standard_normal((2200, 2200)), random.standard_normal(2200)
    with hpcmix.precision(device=device):
        x, call = solved(np, a, b, method="auto")
    assert (call.device, call.method) == (device, "fp32" if device == "cpu" else "native")
    assert relative_error(a @ x, b) < 1e-10
