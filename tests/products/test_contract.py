"""The accuracy contract, against exact arithmetic, on every device."""

import numpy as np
import pytest

import hpcmix
from hpcmix.core.arrays import to_host
from hpcmix.products.moduli import basis
from tests.support import U, exact_errors, yardstick


def multiply(xp, a, b, **options):
    with hpcmix.record() as log:
        c = hpcmix.matmul(xp.asarray(a), xp.asarray(b), **{"method": "crt"} | options)
    assert isinstance(c, xp.ndarray)
    return to_host(c), log[-1]


def within_contract(xp, a, b, bound="entry", **options):
    c, call = multiply(xp, a, b, bound=bound, **options)
    k = a.shape[1]
    assert call.bound <= options.get("rtol", (k + 2) * U)
    assert (exact_errors(a, b, c) <= call.bound * yardstick(a, b, bound) + k * 2.0**-1074).all()
    return call


def spread(random, shape, phi):
    return (random.random(shape) - 0.5) * np.exp(phi * random.standard_normal(shape))


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 68, 61), (1, 300, 1), (33, 2, 1), (2, 1, 260)])
def test_forced_emulation_of_small_shapes(xp, random, shape):
    m, k, n = shape
    call = within_contract(xp, random.standard_normal((m, k)), random.standard_normal((k, n)))
    assert (call.method, call.native_share) == ("crt", 0)


def test_each_looser_rtol_takes_fewer_moduli_and_still_holds(xp, random):
    a, b = random.standard_normal((9, 200)), random.standard_normal((200, 11))
    calls = [within_contract(xp, a, b, rtol=rtol) for rtol in np.geomspace(0.9, 4e-16, 30)]
    planes = [call.planes for call in calls]
    assert planes == sorted(planes)
    assert set(planes) >= set(range(3, 15))


@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_spans_zeros_and_tolerances(xp, seed):
    random = np.random.default_rng(seed)
    m, n, k = random.integers(1, 14), random.integers(1, 14), random.integers(20, 400)
    phi, zeros = random.choice([0, 0.5, 1, 2, 4, 12]), random.choice([0, 0, 0.1, 0.9])
    a, b = (spread(random, s, phi) * (random.random(s) >= zeros) for s in ((m, k), (k, n)))
    a *= 2.0 ** random.integers(-200, 200, (m, 1))
    b *= 2.0 ** random.integers(-200, 200, n)
    rtol = 10.0 ** random.uniform(-13, -2)
    within_contract(xp, a, b, "entry", rtol=rtol)
    assert within_contract(xp, a, b, "norm", rtol=rtol).native_share == 0


@pytest.mark.parametrize(("phi", "planes"), [(0, 14), (0.5, 14), (1, 15)])
def test_default_accuracy_takes_the_known_number_of_moduli(xp, random, phi, planes):
    call = within_contract(xp, spread(random, (6, 4096), phi), spread(random, (4096, 6), phi))
    assert (call.planes, call.native_share) == (planes, 0)


@pytest.mark.parametrize("planes", [3, 9, 14])
@pytest.mark.parametrize("k", [1, 50, 1024])
def test_constant_rows_at_the_norm_limit_do_not_wrap(xp, planes, k):
    table = basis(planes)
    near = np.array([table.norm_limit(k), table.radius])[:, None] / np.sqrt(k)
    a = np.repeat((near * (1 + np.array([-1e-4, -1e-6, -1e-9, 0, 1e-9]))).reshape(-1, 1), k, 1)
    for slack in (3, 6, 12):
        rtol = min(slack * k / table.radius, 0.9)
        if rtol > 3 * U:
            assert within_contract(xp, a, a.T, "norm", rtol=rtol).method == "crt"


def test_small_integers_and_cancelling_sums_are_exact(xp, random):
    a, b = (random.integers(-99, 99, s).astype(float) for s in ((30, 500), (500, 20)))
    c, call = multiply(xp, a, b)
    assert np.array_equal(c, a.astype(int) @ b.astype(int))
    assert (call.method, call.bound) == ("crt", 2 * U)

    x, y = random.standard_normal((2, 8, 40))
    c, call = multiply(xp, np.hstack([x, x]), np.vstack([y.T, -y.T]))
    assert not c.any()
    assert call.native_share == 0


@pytest.mark.parametrize("k", [70_000, 131_073])
def test_long_sums_of_like_residues_do_not_overflow(xp, random, k):
    whole = random.integers(2**40, size=(12, 1))
    a = np.repeat(whole.astype(float), k, axis=1)
    c, call = multiply(xp, a, a.T.copy())
    wanted = (k * np.outer(whole.astype(object), whole.astype(object))).astype(float)
    assert call.native_share == 0
    assert (abs(c - wanted) <= (call.bound + U) * wanted).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_special_rows_go_native_and_the_rest_is_emulated(xp, random):
    a, b = random.standard_normal((40, 64)), random.standard_normal((64, 40))
    a[1, 3], a[2, 5], b[7, 4] = np.inf, np.nan, -np.inf
    a[3], a[4], a[5], b[:, 6] = 0, a[4] * 1e-320, a[5] * 1e200, b[:, 6] * 1e-200
    c, call = multiply(xp, a, b)
    native = a @ b
    assert (call.method, call.native_share) == ("crt", pytest.approx(1 - 36 * 38 / 1600))
    finite = np.isfinite(native)
    assert np.array_equal(c[~finite], native[~finite], equal_nan=True)
    assert (abs(c - native) <= 2 * call.bound * (abs(a) @ abs(b)) + 64 * 2.0**-1074)[finite].all()


def test_a_subnormal_among_ordinary_numbers_is_emulated(xp, random):
    a, b = random.standard_normal((4, 200)), random.standard_normal((200, 4))
    a[1, 1] = 5e-324
    assert within_contract(xp, a, b, "norm").native_share == 0


def test_a_row_that_cannot_be_certified_costs_only_itself(xp, random):
    a, b = random.standard_normal((20, 256)), random.standard_normal((256, 20))
    a[11] *= 2.0 ** random.integers(-100, 100, 256)
    call = within_contract(xp, a, b)
    assert (call.method, call.native_share) == ("crt", pytest.approx(0.05))
    x = xp.asarray(a)
    c, call = multiply(xp, x, x.T)
    assert call.symmetric
    assert np.array_equal(c, c.T)
    assert (exact_errors(a, a.T, c) <= call.bound * yardstick(a, a.T, "entry")).all()


def test_scaling_that_cancels_between_the_operands_goes_native(xp, random):
    scale = 2.0 ** random.integers(-300, 300, 100)
    a, b = random.uniform(1, 2, (8, 100)) * scale, random.uniform(1, 2, (100, 8)) / scale[:, None]
    assert within_contract(xp, a, b).method == "native"


@pytest.mark.parametrize("name", ["bcsstk13", "west0479", "1138_bus", "h2o_300_H"])
@pytest.mark.parametrize("bound", ["entry", "norm"])
def test_real_matrices_entry_by_entry(xp, data, name, bound):
    matrix = hpcmix.load(data / f"{name}.mtx")
    step = len(matrix) // 24
    call = within_contract(xp, matrix[::step], matrix[:, ::step], bound)
    assert bound == "entry" or call.native_share == 0


def test_an_rtol_beyond_fp64_is_met_or_refused(xp, random):
    a, b = random.standard_normal((5, 1000)), random.standard_normal((1000, 5))
    assert within_contract(xp, a, b, rtol=3 * U, method="auto").method == "crt"
    for options in ({"rtol": U}, {"rtol": 3 * U, "method": "native"}):
        with pytest.raises(hpcmix.AccuracyError, match="below FP64's own bound"):
            multiply(xp, a, b, **options)
    a[0, 0] = np.inf
    with pytest.raises(hpcmix.AccuracyError, match="k = 1000"):
        multiply(xp, a, b, rtol=3 * U)


def test_an_ambient_rtol_beyond_fp64_allows_native(xp, random):
    a = random.standard_normal((5, 5))
    with hpcmix.precision(rtol=1e-30):
        assert multiply(xp, a, a, method="auto")[1].method == "native"
        assert multiply(xp, a, a)[1].method == "crt"
