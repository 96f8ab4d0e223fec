"""What kernels can say, against NumPy and SciPy."""

import functools
import pickle
import types

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse

import hpcmix
from hpcmix.core.arrays import to_host
from tests.kernels.support import NARROW, TILINGS, narrowed, run
from tests.support import python, succeeded

tilings = pytest.mark.parametrize("tiling", TILINGS, ids=str)
SCALE = 2.0


@hpcmix.kernel
def decay(i, x, rate, out):
    out[i] = x[i] * np.exp(-rate * x[i])


@tilings
@pytest.mark.parametrize("shape", [(0,), (1,), (7,), (1024,), (2051,), (5, 8), (33, 35), (3, 0, 2)])
def test_a_map_of_any_size(xp, random, shape, tiling):
    x = random.random(shape)
    found = run(xp, decay.using(**tiling), x, 0.3, np.zeros(shape))
    np.testing.assert_allclose(found, x * np.exp(-0.3 * x), rtol=1e-15)


@tilings
@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.T,
        lambda a: a[::-1, ::-1],
        lambda a: a[1::2, ::3],
        lambda a: a[:, 1:17],
        lambda a: a[:, :16],
        lambda a: a[2, 1:],
        lambda a: a.reshape(4, 6, 24).transpose(1, 0, 2),
    ],
)
def test_any_strides_and_the_gaps_stay(xp, random, view, tiling):
    x, wanted, out = random.random((24, 24)), np.full((24, 24), 7.0), xp.full((24, 24), 7.0)
    decay.using(**tiling)(view(xp.asarray(x)), 0.3, view(out))
    view(wanted)[...] = view(x * np.exp(-0.3 * x))
    np.testing.assert_allclose(to_host(out), wanted, rtol=1e-15)


@tilings
@pytest.mark.parametrize("shape", [(1,), (1030,), (9, 16), (7, 13), (4, 5, 8), (1, 1)])
@pytest.mark.parametrize("dtype", ["f8", "f2"])
def test_stencils_clamp_at_the_edges(xp, random, shape, dtype, tiling):
    weights = random.integers(-3, 4, (3,) * (len(shape) - 1) + (5,))

    @hpcmix.kernel
    def stencil(index, x, out):
        index = index if isinstance(index, tuple) else (index,)
        out[index] = sum(
            weight
            * x[tuple(i + (a - n // 2) for i, a, n in zip(index, at, weights.shape, strict=True))]
            for at, weight in np.ndenumerate(weights)
        )

    x = random.integers(-5, 5, shape).astype(dtype)
    kernel = narrowed(stencil, "fp64" if dtype == "f8" else "fp16").using(**tiling)
    wanted = scipy.ndimage.correlate(x.astype(float), weights, mode="nearest")
    np.testing.assert_array_equal(run(xp, kernel, x, np.zeros_like(x)), wanted)


@hpcmix.kernel
def pairs(i, x, y, out):
    def term(j):
        distance = abs(x[i] - 2 * y[j])
        return distance, distance < 0.5, j * y[j]

    out[i, 0], out[i, 1], out[i, -1] = hpcmix.sum(y.shape[0], term)


@tilings
@pytest.mark.parametrize(("n", "m"), [(3, 0), (1, 1), (1100, 300), (70, 513)])
def test_all_pairs_with_several_sums(xp, random, n, m, tiling):
    x, y = random.random(n), random.random(m)
    distances = abs(x[:, None] - 2 * y)
    wanted = distances.sum(1), (distances < 0.5).sum(1), np.full(n, np.arange(m) @ y)
    found = run(xp, pairs.using(**tiling), x, y, np.zeros((n, 3)))
    np.testing.assert_allclose(found.T, wanted, rtol=1e-13)


@pytest.mark.parametrize("format", NARROW)
@pytest.mark.parametrize("math", ["accurate", "fast"])
def test_sums_accumulate_wide(xp, format, math):
    @hpcmix.kernel
    def count(i, x, out):
        out[i] = hpcmix.sum(x.shape[0], lambda j: x[j]) + 1

    assert (run(xp, narrowed(count, format, math), np.ones(4099), np.zeros(3)) == 4100).all()


@tilings
def test_loops_carry_values_and_nest(xp, random, tiling):
    @hpcmix.kernel
    def nearest(i, points, centres, out):
        def closer(c, best):
            d = hpcmix.sum(points.shape[1], lambda f: (points[i, f] - centres[c, f]) ** 2)
            return np.minimum(d, best[0]), np.where(d < best[0], c, best[1])

        out[i] = hpcmix.loop(centres.shape[0], closer, (np.inf, -1))[1]

    points, centres = random.random((300, 5)), random.random((11, 5))
    wanted = ((points[:, None] - centres) ** 2).sum(2).argmin(1)
    for format in ("fp64", "fp32"):
        kernel = narrowed(nearest, format).using(**tiling)
        np.testing.assert_array_equal(run(xp, kernel, points, centres, np.zeros(300, "i2")), wanted)


def test_a_carried_value_widens_to_what_the_body_gives(xp):
    @hpcmix.kernel
    def grow(i, out):
        a, b, c, d = hpcmix.loop(40, lambda j, v: (v[0] * 3, v[1] + 0.5, v[3], v[2]), (1, 0, i, 0))
        out[i] = a % 1000 + b + c - d

    wanted = (3**40 - 2**64) % 1000 + 20 + np.arange(5)
    np.testing.assert_array_equal(run(xp, grow, np.zeros(5)), wanted)


@tilings
def test_counts_may_differ_by_index(xp, random, tiling):
    @hpcmix.kernel
    def sparse(i, starts, columns, values, x, out):
        first, count = starts[i], starts[i + 1] - starts[i]
        out[0, i] = hpcmix.sum(count, lambda j: values[first + j] * x[columns[first + j]])
        out[1, i] = hpcmix.loop(count, lambda j, top: np.maximum(top, values[first + j]), 0)

    @hpcmix.kernel(over="rows")
    def transposed(i, rows, starts, columns, values, out):
        def add(j, _):
            hpcmix.atomic_add(out, columns[starts[i] + j], values[starts[i] + j] * rows[i])

        hpcmix.loop(starts[i + 1] - starts[i], add)

    a, x = (
        scipy.sparse.random_array((200, 200), density=0.02, rng=random).tocsr(),
        random.random(200),
    )
    stored = a.indptr, a.indices, a.data
    found = run(xp, sparse.using(**tiling), *stored, x, np.zeros((2, 200)))
    np.testing.assert_allclose(found, [a @ x, a.toarray().max(1)], rtol=1e-14)
    found = run(xp, transposed.using(**tiling), x, *stored, np.zeros(200))
    np.testing.assert_allclose(found, x @ a, rtol=1e-14)


@tilings
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i4"])
def test_scatters_drop_what_falls_outside(xp, random, dtype, tiling):
    @hpcmix.kernel(over="x")
    def histogram(i, x, out):
        hpcmix.atomic_add(out, np.floor(x[i] * out.shape[0]).astype(int), 1)

    x = random.uniform(-0.5, 1.5, (50, 61))
    x[0, :4] = np.nan, np.inf, -np.inf, 1e300
    wanted = 1 + np.histogram(x[np.isfinite(x)], 16, (0, 1))[0]
    np.testing.assert_array_equal(run(xp, histogram.using(**tiling), x, np.ones(16, dtype)), wanted)


@tilings
def test_reductions(xp, random, tiling):
    @hpcmix.kernel(over="x")
    def moments(i, x, total, out):
        hpcmix.atomic_add(total, (), x[i] > 0.5)
        hpcmix.loop(3, lambda j, _: hpcmix.atomic_add(out, j, x[i] ** j))

    x, total, out = random.random(9001), xp.zeros((), int), xp.ones(3)
    moments.using(**tiling)(xp.asarray(x), total, out)
    assert int(total) == (x > 0.5).sum()
    np.testing.assert_allclose(to_host(out), [1 + (x**j).sum() for j in range(3)], rtol=1e-13)


@tilings
def test_no_subscript_leaves_its_array(xp, tiling):
    @hpcmix.kernel(over="at")
    def wild(i, at, x, got, put):
        got[i] = x[at[i]]
        put[at[i]] = 1

    at = xp.asarray([-(2**63), -(2**32), -1, 2, 4, 2**32 + 1, 2**63 - 1])
    x, got, put = xp.arange(12.0), xp.zeros(7), xp.zeros(12)
    wild.using(**tiling)(at, x[4:8], got, put[4:8])
    assert got.tolist() == [4, 4, 4, 6, 7, 7, 7]
    assert xp.flatnonzero(put).tolist() == [6]


@tilings
def test_an_array_that_is_passed_twice_is_one_array(xp, tiling):
    @hpcmix.kernel
    def in_order(i, x, y, z):
        y[i] = x[i] + 1
        y[i] *= x[i]
        z[i] = hpcmix.loop(2, lambda j, _: x.__setitem__(i, x[i] + 1)) or x[i]

    x, z = xp.arange(9.0), xp.zeros(9)
    in_order.using(**tiling)(x, x[:], z)
    assert x.tolist() == z.tolist() == ((np.arange(9) + 1) ** 2 + 2).tolist()


def test_interleaved_views_do_not_overlap(xp):
    both = xp.ones((9, 2))
    decay(both[:, 0], 0.0, both[:, 1])
    decay(both[:, 1], np.log(2), both[:, 0])
    np.testing.assert_allclose(to_host(both), np.tile([0.5, 1], (9, 1)), rtol=1e-15)


def test_constants_keywords_and_defaults(xp):
    @hpcmix.kernel
    def general(i, x, out, twice=False, by=(1, 2), then=np.negative, shift=0):
        out[i] = then(x[i] * (2 if twice else 1) * by[1]) + shift

    x, out = xp.ones(3, np.uint8), xp.zeros(3)
    for options, wanted in [
        ({}, -2),
        ({"twice": np.True_, "by": (0, 3)}, -6),
        ({"then": lambda v: v * v, "shift": np.float32(0.5)}, 4.5),
        ({"shift": 2**40}, 2**40 - 2),
    ]:
        general(x, out=out, **options)
        assert out.tolist() == [wanted] * 3


def scaled(value):
    return SCALE * value


def test_rebinding_a_name_that_a_helper_reads_is_noticed(xp, monkeypatch):
    offset = 1.0

    @hpcmix.kernel
    def shifted(i, out):
        out[i] = scaled(i) + offset

    assert run(xp, shifted, np.zeros(2)).tolist() == [1, 3]
    offset = 2.0
    assert run(xp, shifted, np.zeros(2)).tolist() == [2, 4]
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert run(xp, shifted, np.zeros(2)).tolist() == [2, 7]


@pytest.mark.parametrize("route", ["argument", "module", "partial", "late"])
def test_rebinding_is_noticed_however_the_helper_is_reached(route):
    helpers = types.ModuleType("helpers")
    exec("def twice(v): return G * v", vars(helpers))
    space = {"helpers": helpers, "bound": functools.partial(helpers.twice)}
    body = {"argument": "f(1)", "module": "helpers.twice(1)", "partial": "bound(1)", "late": "G"}
    exec(f"def body(i, f, out): out[i] = {body[route]}", space)
    kernel, given = hpcmix.kernel(space["body"]), helpers.twice if route == "argument" else None
    with pytest.raises(hpcmix.InputError, match="NameError"):
        kernel(given, np.zeros(1))
    for helpers.G in (2.0, 3.0):
        space["G"] = helpers.G
        assert run(np, kernel, given, np.zeros(1)) == helpers.G


def test_kernels_can_be_sent_to_other_processes():
    assert pickle.loads(pickle.dumps(decay)) is decay
    sent = pickle.loads(pickle.dumps(narrowed(decay, "fp16").using(width=2)))
    assert (sent.split, sent.tiling.width) == (hpcmix.Split(fp16=1), 2)
    assert run(np, sent, np.full(1, 0.1), 0.0, np.zeros(1)) == np.float16(0.1)


def test_names_and_lines_stay_text_in_the_source(xp):
    space = {}
    exec(compile("def f(i, é, int, p):\n p[i] = é[i] + int", "a\n#error \\", "exec"), space)
    kernel = hpcmix.kernel(space["f"])
    assert "\n#error" not in kernel.source(np.ones(1), 2, np.ones(1))
    assert run(xp, kernel, np.ones(1), 2, np.ones(1)) == 3


@tilings
@pytest.mark.parametrize("bins", [5, 700, 9000, 20_000])
@pytest.mark.parametrize("dtype", ["f8", "i8", "i4"])
def test_totals_of_any_size_and_stride_carry_beyond_32_bits(xp, random, bins, dtype, tiling):
    @hpcmix.kernel(over="at")
    def scatter(i, at, weights, counts, sums):
        hpcmix.atomic_add(counts, at[i], -1)
        hpcmix.atomic_add(sums, at[i], weights[i])

    at = random.integers(-1, bins + 1, min(20 * bins + 3000, 150_000))
    weights = random.integers(-(2**15), 2**15, len(at)) * (1 if dtype == "i4" else 2**20 + 1)
    counts, sums = xp.zeros(bins, dtype), xp.zeros(2 * bins, dtype)
    scatter.using(**tiling)(xp.asarray(at), xp.asarray(weights), counts, sums[::2])
    np.testing.assert_array_equal(to_host(counts), -np.bincount(at + 1, None, bins + 2)[1:-1])
    np.testing.assert_array_equal(to_host(sums[::2]), np.bincount(at + 1, weights, bins + 2)[1:-1])
    assert not sums[1::2].any()


@pytest.mark.parametrize("format", ["fp16", "bf16"])
def test_a_loops_count_is_exact_in_any_format(xp, format):
    @hpcmix.kernel
    def march(i, distance, step, weight, out):
        def leg(_, state):
            left, total = state
            turns = np.ceil(left / step[i]).astype(int)
            return left / 2, total + hpcmix.sum(turns, lambda _: weight[i])

        out[i] = hpcmix.loop(2, leg, (distance[i], 0.0))[1]

    arguments = np.full(9, 80_001.0), np.full(9, 20_000.0), np.full(9, 1 + 1e-4), np.zeros(9)
    assert (run(xp, narrowed(march, format, "fast"), *arguments) == 5 + 3).all()


def test_a_scripts_kernel_can_be_pickled_by_name_and_by_value():
    script = """if True:
        import cloudpickle, pickle, numpy as np, hpcmix
        @hpcmix.kernel
        def twice(i, x):
            x[i] *= 2
        x = np.ones(1)
        for dumps in pickle.dumps, cloudpickle.dumps, pickle.dumps:
            pickle.loads(dumps(twice.using(width=2)))(x)
        print(x)
    """
    assert succeeded(python("-c", script)).stdout == "[8.]\n"
