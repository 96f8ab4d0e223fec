"""The accuracy contract, against exact arithmetic, on every device."""

import numpy as np
import pytest
import scipy.sparse

import hpcmix
from hpcmix.products.formats.crt import Crt
from tests.products.support import EMULATIONS, multiply, normal, spread, within_contract
from tests.support import U

PUBLIC = [
    *("bcsstk13", "west0479", "1138_bus", "young1c", "h2o_300_H", "h2o_300_S", "poly.512"),
    *("skew_fp64", "full_symmetric"),
]


@pytest.mark.parametrize("method", EMULATIONS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 68, 61), (1, 300, 1), (33, 2, 1), (2, 1, 260)])
def test_forced_emulation_of_small_shapes(xp, random, shape, parts, method):
    m, k, n = shape
    a, b = normal(random, (m, k), parts), normal(random, (k, n), parts)
    call = within_contract(xp, a, b, method=method)
    assert (call.method, call.native_share) == (method, 0)


@pytest.mark.parametrize(("method", "counts"), [("crt", range(3, 15)), ("slices", range(2, 8))])
def test_each_looser_rtol_takes_fewer_planes_and_still_holds(xp, random, parts, method, counts):
    a, b = normal(random, (5, 200), parts), normal(random, (200, 6), parts)
    tolerances = np.geomspace(0.9, 4e-16, 30)
    planes = [within_contract(xp, a, b, rtol=rtol, method=method).planes for rtol in tolerances]
    assert planes == sorted(planes)
    assert set(planes) >= set(counts)


@pytest.mark.parametrize(("method", "most"), [("crt", 20), ("slices", 12)])
def test_the_largest_counts_serve_the_widest_spans(xp, random, parts, method, most):
    """Each side has one large entry, which meets a zero of the other's."""
    a, b = normal(random, (3, 50), parts), normal(random, (50, 3), parts)
    a[:, 1] = b[0] = 0
    planes = set()
    for span in range(0, 24):
        a[:, 0] = b[1] = 1.1 * 2.0**span
        planes.add(within_contract(xp, a, b, method=method).planes)
    assert planes >= {0, *range(most - 4, most + 1)}


@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_layouts_spans_zeros_and_tolerances(xp, seed):
    random, parts = np.random.default_rng(seed), 1 + (seed % 3 == 0)
    m, n, k = random.integers(1, 14), random.integers(1, 14), random.integers(20, 400)
    phi, zeros = random.choice([0, 0.5, 1, 2, 4, 12]), random.choice([0, 0, 0.1, 0.9])
    a, b = (spread(random, s, phi, parts) * (random.random(s) >= zeros) for s in ((m, k), (k, n)))
    a *= 2.0 ** random.integers(-200, 200, (m, 1))
    b *= 2.0 ** random.integers(-200, 200, n)
    a, b = (x.copy(random.choice(["C", "F"])) for x in (a, b))
    rtol = 10.0 ** random.uniform(-13, -2)
    for method in EMULATIONS:
        within_contract(xp, a, b, "entry", rtol=rtol, method=method)
        call = within_contract(xp, a, b, "norm", rtol=rtol, method=method)
        assert (call.method, call.native_share) == (method, 0)
    for method in ("fp32", "fp16"):
        within_contract(xp, a, b, "entry", rtol=2e-3, method=method)
    assert within_contract(xp, a, b, "norm", rtol=2e-3, method="fp16").method == "fp16"


@pytest.mark.parametrize(("method", "rtol"), [("fp32", 1e-4), ("fp16", 2e-3)])
def test_narrow_floats_run_where_their_bound_allows(xp, random, parts, method, rtol):
    a, b = normal(random, (9, 300), parts) * 1e-70, normal(random, (300, 7), parts) * 1e50
    call = within_contract(xp, a, b, rtol=rtol, method=method)
    assert (call.method, call.planes, call.native_share) == (method, 0, 0)
    assert within_contract(xp, a, b, rtol=rtol / 10, method=method).method == "native"
    a[:, 0], a[:, 1:], b[0] = 1e-70, a[:, 1:] * 1e-50, 0
    assert within_contract(xp, a, b, rtol=rtol, method=method).method == "native"


def test_fp16_sums_of_like_terms_keep_their_bound(xp):
    """Tensor cores truncate, so every small term that meets a large sum errs the same way."""
    a = np.full((2, 20_000), 2.0**-12 * 0.999)
    a[:, 0] = 1
    assert within_contract(xp, a, a.T.copy(), "norm", rtol=1e-2, method="fp16").method == "fp16"


@pytest.mark.parametrize(("phi", "planes"), [(0, 14), (0.5, 14), (1, 15)])
def test_default_accuracy_takes_the_known_number_of_moduli(xp, random, phi, planes):
    call = within_contract(xp, spread(random, (6, 4096), phi), spread(random, (4096, 6), phi))
    assert (call.planes, call.native_share) == (planes, 0)


@pytest.mark.parametrize("planes", [3, 9, 14])
@pytest.mark.parametrize("k", [1, 50, 1024])
def test_constant_rows_at_the_norm_limit_do_not_wrap(xp, planes, k, parts):
    table = Crt(planes, parts).basis
    near = np.array([Crt(planes, parts).limit(k), table.radius])[:, None] / np.sqrt(k)
    a = np.repeat((near * (1 + np.array([-1e-4, -1e-6, -1e-9, 0, 1e-9]))).reshape(-1, 1), k, 1)
    a = a if parts == 1 else a * np.exp(1j * np.pi / 8)  # where sizes fall shortest
    for slack in (3, 6, 12):
        rtol = min(slack * k / table.radius, 0.9)
        if rtol > 3 * U:
            assert within_contract(xp, a, a.T.conj(), "norm", rtol=rtol).method == "crt"


def test_small_integers_and_cancelling_sums_are_exact(xp, random):
    a, b = (random.integers(-99, 99, s).astype(float) for s in ((30, 500), (500, 20)))
    c, call = multiply(xp, a, b)
    assert np.array_equal(c, a.astype(int) @ b.astype(int))
    assert (call.method, call.bound) == ("crt", 2 * U)

    x, y = random.standard_normal((2, 8, 40))
    c, call = multiply(xp, np.hstack([x, x]), np.vstack([y.T, -y.T]))
    assert not c.any()
    assert call.native_share == 0


@pytest.mark.parametrize("method", EMULATIONS)
@pytest.mark.parametrize("k", [70_000, 131_073])
def test_long_sums_of_like_residues_do_not_overflow(xp, random, k, method):
    whole = random.integers(2**40, size=(12, 1))
    whole[0] = 0x3F7F7F7F7F80  # every slice is -128
    a = np.repeat(whole.astype(float), k, axis=1)
    c, call = multiply(xp, a, a.T.copy(), method=method)
    wanted = (k * np.outer(whole.astype(object), whole.astype(object))).astype(float)
    assert call.native_share == 0
    assert (abs(c - wanted) <= (call.bound + U) * wanted).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("method", EMULATIONS)
def test_special_rows_go_native_and_the_rest_is_emulated(xp, random, method):
    a, b = random.standard_normal((40, 64)), random.standard_normal((64, 40))
    a[1, 3], a[2, 5], b[7, 4] = np.inf, np.nan, -np.inf
    a[3], a[4], a[5], b[:, 6] = 0, a[4] * 1e-320, a[5] * 1e200, b[:, 6] * 1e-200
    c, call = multiply(xp, a, b, method=method)
    native = a @ b
    assert (call.method, call.native_share) == (method, pytest.approx(1 - 36 * 38 / 1600))
    finite = np.isfinite(native)
    assert np.array_equal(c[~finite], native[~finite], equal_nan=True)
    assert (abs(c - native) <= 2 * call.bound * (abs(a) @ abs(b)) + 64 * 2.0**-1074)[finite].all()


def test_a_subnormal_among_ordinary_numbers_is_emulated(xp, random):
    a, b = random.standard_normal((4, 200)), random.standard_normal((200, 4))
    a[1, 1] = 5e-324
    assert within_contract(xp, a, b, "norm").native_share == 0


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("special", [complex(0, np.inf), complex(np.nan, 1), complex(1, 1e300)])
def test_a_special_part_of_a_complex_entry_sends_its_row_native(xp, random, special):
    a, b = normal(random, (10, 64), 2), normal(random, (64, 10), 2)
    a[3, 5] = special
    c, call = multiply(xp, a, b)
    assert (call.method, call.native_share) == ("crt", pytest.approx(0.1))
    finite = np.isfinite(a @ b)
    assert np.array_equal(np.isfinite(c), finite)
    np.testing.assert_allclose(c[finite], (a @ b)[finite], rtol=1e-12)


def test_scaling_that_cancels_between_the_operands_goes_native(xp, random):
    scale = 2.0 ** random.integers(-300, 300, 100)
    a, b = random.uniform(1, 2, (8, 100)) * scale, random.uniform(1, 2, (100, 8)) / scale[:, None]
    assert within_contract(xp, a, b).method == "native"


@pytest.mark.parametrize("name", PUBLIC)
@pytest.mark.parametrize("bound", ["entry", "norm"])
def test_real_matrices_entry_by_entry_under_every_method(xp, data, name, bound):
    matrix = hpcmix.load(data / f"{name}.mtx")
    matrix[np.isinf(matrix)] = 1e100
    step = max(1, len(matrix) // 12)
    a, b = matrix[::step], matrix[:, ::step]
    for method, rtol in (("auto", 0), ("native", 0), ("crt", 0), ("slices", 0), ("fp32", 1e-3)):
        call = within_contract(xp, a, b, bound, method=method, **{"rtol": rtol} if rtol else {})
        assert bound == "entry" or method not in EMULATIONS or call.native_share == 0
    call = within_contract(xp, a, b, bound, method="fp16", rtol=1e-2)
    assert bound == "entry" or call.method == "fp16"


@pytest.mark.parametrize("name", ["bcsstk13", "west0479", "1138_bus", "young1c"])
@pytest.mark.parametrize("method", EMULATIONS)
def test_every_entry_of_a_sparse_square(xp, data, name, method):
    matrix = hpcmix.load(data / f"{name}.mtx")
    c, call = multiply(xp, matrix, matrix, method=method)
    sparse = scipy.sparse.csr_array(matrix.astype(np.result_type(matrix, np.longdouble)))
    errors, sizes = abs(c - (sparse @ sparse).toarray()), (abs(sparse) @ abs(sparse)).toarray()
    assert (errors <= (call.bound + U / 8) * sizes).all()
    assert name == "bcsstk13" or (call.method, call.native_share < 0.5) == (method, True)


def test_an_rtol_beyond_fp64_is_met_or_refused(xp, random):
    a, b = random.standard_normal((5, 1000)), random.standard_normal((1000, 5))
    assert within_contract(xp, a, b, rtol=3 * U, method="auto").method == "crt"
    for options in ({"rtol": U}, *({"rtol": 3 * U, "method": name} for name in ("native", "fp32"))):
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
