"""Packing, fusion, discarding and sampling, against NumPy."""

import math

import numpy as np
import pytest

import hpcmix
from hpcmix import Split
from hpcmix.control.tuning.approximation import Approximation
from hpcmix.control.tuning.attempt import attempt_for
from hpcmix.core.arrays import to_host
from hpcmix.kernels.calling import call
from hpcmix.kernels.cuda.variant import Tiling
from tests.kernels.support import TILINGS
from tests.support import relative_error

tilings = pytest.mark.parametrize("tiling", [Tiling(**each) for each in TILINGS], ids=str)


def attempted(kernel, *args, metric=None, seed=0, **variant):
    """Run one variant, whatever its error, and give the bound on that."""
    bounds, variant = [], Approximation(**variant)

    def launch(site):
        binding = kernel.bind(*site.values)
        attempt, packings = attempt_for(binding, site, variant, metric, 0.1, {})
        bounds.append(attempt.run(site.values, packings, seed, math.inf))

    call(kernel.definition, args, {}, launch)
    return bounds[0]


@hpcmix.kernel
def slope(index, x, out):
    i, j = index
    out[i, j] = x[i, j] + x[i - 1, j + 1]


def slopes(x):
    return x + np.pad(x, 1, "edge")[:-2, 2:]


@hpcmix.kernel(over="x")
def count(i, x, out):
    hpcmix.atomic_add(out, x[i], 1)


def leaders(size, factor):
    return np.minimum(np.arange(size) // factor * factor + factor // 2, size - 1)


@tilings
@pytest.mark.parametrize("dtype", ["u1", "f2", "f8"])
@pytest.mark.parametrize("fuse", [(4, 1), (1, 2), (2, 8)])
def test_fusion_copies_the_middle_result(xp, random, fuse, dtype, tiling):
    for shape in (37, 128), (38, 61):
        x = random.integers(100, size=shape).astype(dtype)
        frame = xp.full((shape[0] + 2, shape[1] + 16), 7, dtype)
        attempted(slope, xp.asarray(x), frame[1:-1, :-16], fuse=fuse, tiling=tiling)
        wanted = slopes(x)[np.ix_(*map(leaders, shape, fuse))]
        np.testing.assert_array_equal(
            to_host(frame), np.pad(wanted, [(1, 1), (0, 16)], constant_values=7)
        )


@pytest.mark.parametrize("split", [Split(), Split(fp16=0.5, fp32=0.25)], ids=["exact", "mixed"])
def test_fusion_of_loops_with_several_strided_outputs(xp, split):
    @hpcmix.kernel(over="x")
    def powers(i, x, rows, columns):
        def store(j, _):
            rows[j, i], columns[i, j] = x[i] * j, x[i] + j

        hpcmix.loop(3, store)

    x, rows, columns = np.arange(20_001.0) % 50, xp.zeros((3, 40_010)), xp.zeros((20_005, 3))
    attempted(powers, xp.asarray(x), rows[:, ::2], columns, fuse=(4,), split=split)
    led, j = x[leaders(len(x), 4)], np.arange(3)
    np.testing.assert_array_equal(to_host(rows[:, :40_002:2]), np.outer(j, led))
    np.testing.assert_array_equal(to_host(columns[:-4]), np.add.outer(led, j))
    assert not any(part.any() for part in (rows[:, 1::2], rows[:, 40_002:], columns[-4:]))


@tilings
@pytest.mark.parametrize("bits", [16, 8, 4, 2])
def test_packing_rounds_to_even_steps_of_the_range(xp, random, bits, tiling):
    for shape in (9, 128), (9, 61), (1, 1):
        x, out = random.uniform(-3, 5, shape), xp.zeros(shape)
        attempted(slope, hpcmix.prepare(xp.asarray(x)), out, bits=bits, tiling=tiling)
        step = np.ptp(x) / (2**bits - 1) or 1
        wanted = slopes(x.min() + np.rint((x - x.min()) / step) * step)
        np.testing.assert_allclose(to_host(out), wanted, atol=1e-13)


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("u1", 0, 255), ("i1", -128, 127), ("i8", -7, 8)]
)
def test_packed_integers_stay_in_their_range_and_few_values_lose_nothing(xp, dtype, low, high):
    @hpcmix.kernel
    def same(i, x, out):
        out[i] = x[i]

    x = np.tile(np.arange(low, high + 1), 3)
    attempted(same, hpcmix.prepare(xp.asarray(x, dtype)), out := xp.zeros(len(x), int), bits=4)
    found = to_host(out)
    assert len(set(found)) == 16
    assert low <= found.min() < found.max() <= high
    assert abs(found - x).max() == (high - low + 1) // 32


def test_discarding_is_unbiased_and_spares_only_contended_adds(xp, random):
    @hpcmix.kernel
    def tally(i, x, few, many, out):
        out[i] = 2 * x[i]
        hpcmix.atomic_add(few, x[i] % 4, 1)
        hpcmix.atomic_add(many, x[i], 1)

    x, results = random.integers(5000, size=100_003), []
    for seed in range(24):
        few, many, out = xp.ones(4, int), xp.zeros(5000, int), xp.zeros(len(x), int)
        attempted(tally, xp.asarray(x), few, many, out, discard=16, seed=seed)
        results.append(to_host(few) - 1)
    np.testing.assert_array_equal(to_host(many), np.bincount(x, minlength=5000))
    np.testing.assert_array_equal(to_host(out), 2 * x)
    assert not (np.array(results) % 16).any()
    errors = [relative_error(each, np.bincount(x % 4)) for each in (*results, np.mean(results, 0))]
    assert errors[-1] < 0.01 < np.median(errors) < 0.04


@pytest.mark.parametrize("shape", [(300_001,), (547, 549), (100, 1001, 3)])
def test_a_sample_of_adds_reaches_every_edge_alike(xp, shape):
    x = np.zeros(shape, "u1")
    x[-shape[0] // 10 :], x[..., -1:] = 1, 2
    totals = xp.zeros(3, int)
    for seed in range(20):
        attempted(count, xp.asarray(x), totals, discard=4, seed=seed)
    np.testing.assert_allclose(to_host(totals) / 20, np.bincount(x.ravel()), rtol=0.25, atol=1)


@hpcmix.kernel(over="x")
def _in_place(index, x, out):
    out[index] += x[index] * x[index]
    out[index] = np.sqrt(out[index])


@hpcmix.kernel
def _in_rows(i, x, out):
    hpcmix.loop(x.shape[1], lambda j, _: out.__setitem__((i, j), out[i, j] / x[i, j]))


@hpcmix.kernel(over="x")
def _shifted(index, x, out):
    out[index[0] + 1, index[1]] = np.exp(x[index])


@hpcmix.kernel(over="x")
def long_sums(index, x, out):
    def term(j):
        inner = hpcmix.sum(2, lambda k: x[j, k])
        return inner * x[index] ** 4, x[j, 0] > x[index]

    total, count = hpcmix.sum(501, term)
    out[index] = total + count


def test_long_sums_are_shared_by_a_warp_in_the_exact_sample(xp, random):
    x, exact = random.uniform(1, 2, (1200, 7)), np.zeros((1200, 7))
    long_sums(x, exact)
    assert long_sums.bind(x, exact).flops > 1024 * x.size
    bound = attempted(
        long_sums, xp.asarray(x), out := xp.zeros(x.shape), metric="l2", split=Split(fp32=1)
    )
    assert 0 < relative_error(to_host(out), exact) <= bound < 1e-6


@pytest.mark.parametrize(
    ("kernel", "variant"),
    [
        (slope, {"split": Split(fp16=1, math="fast")}),
        (slope, {"split": Split(fp32=0.5, bf16=0.5)}),
        (slope, {"fuse": (4, 2), "bits": 4}),
        (_in_place, {"split": Split(fp16=1), "bits": 8}),
        (_in_rows, {"split": Split(bf16=1)}),
        (_shifted, {"split": Split(fp16=1)}),
    ],
)
@pytest.mark.parametrize("metric", ["l2", "mean_relative", lambda a, b: abs(a - b).mean()])
def test_a_sample_bounds_the_error_closely(xp, random, kernel, variant, metric):
    x = random.uniform(1, 2, (30_011, 7))
    start = np.pad(x[::-1][1:], [(1, 0), (0, 0)]) * (kernel is not _shifted)
    exact, out = start.copy(), xp.array(start)
    kernel(x, exact)
    bound = attempted(kernel, hpcmix.prepare(xp.asarray(x)), out, metric=metric, **variant)
    found, exact = to_host(out)[1:], exact[1:]
    errors = {"l2": relative_error(found, exact), "mean_relative": abs(found / exact - 1).mean()}
    error = errors.get(metric) or metric(found, exact)
    assert error <= bound <= 1.15 * error
