"""A tuned kernel keeps its tolerance as the data changes."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import pytest

import hpcmix
from hpcmix import Split
from hpcmix.control.tuning.approximation import Approximation
from hpcmix.core.arrays import to_host
from hpcmix.core.devices import require_cupy
from tests.control.tuning.support import N, decay, histogram, last_call, tuned_to
from tests.support import relative_error

FP32, FP16 = (Approximation(Split.whole(format, "fast")) for format in ("fp32", "fp16"))
SIDE = 192


@hpcmix.kernel
def smooth(index, x, out):
    i, j = index
    out[i, j] = np.sqrt((x[i - 1, j] ** 2 + x[i, j] ** 2 + x[i + 1, j] ** 2) / 3)


def smoothed(x):
    squares = np.pad(x, [(1, 1), (0, 0)], "edge") ** 2
    return np.sqrt((squares[:-2] + squares[1:-1] + squares[2:]) / 3)


@hpcmix.kernel
def step(i, x):
    x[i] = x[i] * x[i] + 0.25


@hpcmix.kernel(over="x")
def deposit(i, x, out):
    hpcmix.atomic_add(out, i % out.shape[0], x[i] * x[i])


@hpcmix.kernel(over="x")
def weighed(i, x, rate, out):
    hpcmix.atomic_add(out, 0, x[i] * np.exp(-rate * x[i]))


def changing(random, calls):
    """Fields that drift, and change abruptly every tenth call. The last sixth are easy again."""
    line = np.linspace(0, 1, SIDE)
    for call in range(calls):
        if call % 10 == 0:
            kind = random.integers(7) if call < calls * 5 // 6 else 0
            size, side = 10 ** random.uniform(-1, 1), int(SIDE * random.uniform(0.105, 0.3))
            region = tuple(slice(at, at + side) for at in random.integers(SIDE - side, size=2))
        field = 2 + np.sin(2 * line + call / 100) * np.cos(3 * line[:, None])
        noise, drift = random.standard_normal(field.shape), size * 1.2 ** (call % 10)
        if kind == 1:
            field *= drift**5
        elif kind == 2:
            field **= 1 + 2 * drift % 9
        elif kind == 3:
            field += 0.01 * drift * noise
        elif kind == 4:
            field[region] += 0.3 * drift * noise[region]
        elif kind == 5:
            field[region] *= 10 * drift
        elif kind == 6:
            field *= 1e-4 * drift
        yield field


def _fused(*factors):
    return Approximation(FP16.split, factors)


CASES = {
    "stencil": (smooth, smoothed, 0.06, [FP32, FP16, _fused(2, 1), _fused(2, 2)]),
    "in place": (step, lambda x: x * x + 0.25, 6e-4, [FP32, FP16]),
    "scatter": (
        deposit,
        lambda x: (x * x).reshape(-1, 2).sum(0),
        0.2,
        [FP32, Approximation(FP32.split, discard=4), Approximation(FP16.split, discard=16)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_thousand_calls_on_changing_data(xp, random, name):
    (kernel, truth, tolerance, path), errors, calls = CASES[name], [], []
    tuned = tuned_to(kernel, tolerance, *path)
    for field in changing(random, 1000):
        x = field if kernel is smooth else field.ravel()
        out = xp.array(x) if kernel is step else xp.zeros(2 if kernel is deposit else x.shape)
        calls.append(last_call(tuned, *[xp.asarray(x)] * (kernel is not step), out))
        errors.append(relative_error(to_host(out), truth(x)) / tolerance)
    assert np.mean(np.array(errors) <= 1) >= 0.99
    assert max(errors) <= 3
    assert sum(call.redone for call in calls) >= 10
    assert np.mean([call.variant != "exact" for call in calls]) > 0.5
    assert np.mean([call.variant == str(path[-1]) for call in calls[-80:]]) > 0.9


@pytest.mark.parametrize("shape", [(SIDE // 10 + 1,) * 2, (2, SIDE), (SIDE, 2)], ids=str)
def test_a_region_of_one_percent_is_caught_wherever_it_lies(xp, random, shape):
    for _ in range(12):
        x, out = np.ones((SIDE, SIDE)), xp.zeros((SIDE, SIDE))
        corner = random.integers(SIDE - np.array(shape) + 1)
        x[tuple(map(slice, corner, corner + shape))] = random.uniform(0, 9, shape)
        assert last_call(tuned_to(smooth, 0.05, _fused(2, 2)), xp.asarray(x), out).redone
        np.testing.assert_allclose(to_host(out), smoothed(x), rtol=1e-14)


def test_sharp_edges_of_a_small_region_do_not_slip_through_fusion(xp, random):
    base, out = 1 + np.sin(np.linspace(0, 6, N)) / 2, xp.zeros(N)
    for tolerance, metric in (2e-3, "l2"), (0.01, "l2"), (0.002, "mean_relative"):
        tuned = tuned_to(decay, tolerance, Approximation(fuse=(16,)), metric=metric)
        for start in random.integers(N - N // 50, size=40):
            x = base.copy()
            x[start : start + N // 50] *= 30
            tuned(xp.asarray(x), 0.0, out)
            errors = relative_error(to_host(out), x), np.mean(abs(to_host(out) / x - 1))
            assert errors[metric != "l2"] <= tolerance
    assert not last_call(
        tuned_to(decay, 0.1, Approximation(fuse=(16,))), xp.asarray(base), 0.0, out
    ).redone


@pytest.mark.parametrize(("kernel", "fuse"), [(decay, ()), (decay, (16,)), (weighed, ())])
def test_each_index_is_checked_in_the_format_that_it_ran_in(xp, kernel, fuse):
    half = Approximation(Split(fp32=0.5, fp16=0.5), fuse)
    boundary = 2 * 16 * 1024 if fuse else 20 * 1024
    for region, redone in (slice(boundary - 4000, boundary), True), (slice(boundary, None), False):
        x, out = xp.zeros(N), xp.zeros(N if kernel is decay else 1)
        x[region] = 1e-9
        assert last_call(tuned_to(kernel, 0.5, half), x, 0.0, out).redone == redone


def test_a_sample_of_zeros_vouches_for_nothing(xp):
    x, out = xp.zeros(N), xp.zeros(N)
    x[777] = 1e-9
    assert last_call(tuned_to(decay, 0.1, FP16), x, 0.0, out).redone
    assert out[777] == 1e-9


def test_samples_of_a_total_do_not_all_misjudge_a_region_alike(xp, random):
    for start in random.integers(N - N // 50, size=150):
        x, total = xp.ones(N), xp.zeros(1)
        x[start : start + N // 100 + start % 400] = 30
        tuned_to(deposit, 3e-3, Approximation(discard=16))(x, total)
        assert float(total[0]) == pytest.approx(float(x @ x), 3e-3)


@pytest.mark.parametrize("at", [0, 12_345, N - 1])
def test_one_overflow_is_always_caught(xp, at):
    x = np.ones(N)
    x[at] = 300
    assert last_call(tuned_to(step, 0.5, FP16), updated := xp.array(x)).redone
    assert (to_host(updated) == x * x + 0.25).all()
    assert last_call(tuned_to(deposit, 0.5, FP16), xp.array(x), total := xp.ones(1)).redone
    assert total[0] == 1 + x @ x


def test_an_overflow_of_narrow_storage_is_not_copied_to_neighbours(xp):
    x, out = xp.ones(N), xp.zeros(N, "f2")
    x[5] = 1e5
    assert last_call(tuned_to(decay, 0.5, Approximation(fuse=(2,))), x, 0.0, out).redone
    assert xp.isinf(out).sum() == 1


def test_a_scalar_that_does_not_fit_steps_back(xp):
    tuned, (x, out) = tuned_to(decay, 0.01, FP32, FP16), xp.ones((2, N))
    assert [last_call(tuned, x, 1e-9, out).method for _ in range(2)] == ["native", "fp32"]


def test_a_miss_leaves_nothing_where_the_exact_kernel_stores_nothing(xp, random):
    @hpcmix.kernel(over="x")
    def one_hot(i, x, out):
        out[i, (x[i] > 1).astype(int)] = 1

    out = xp.zeros((N, 2))
    assert last_call(tuned_to(one_hot, 0.1, FP16), xp.full(N, 1 + 1e-6), out).redone
    assert out.sum(0).tolist() == [0, N]


def test_a_total_is_judged_by_what_is_added_and_by_what_it_holds(xp, random):
    x, rough = random.uniform(1, 2, N), Approximation(discard=4)
    for start, tolerance, redone in (0, 0.05, False), (-x @ x, 0.05, True), (1e12, 1e-4, True):
        total = xp.full(1, float(start))
        call = last_call(tuned_to(deposit, tolerance, rough), xp.asarray(x), total)
        assert call.redone == redone
        assert float(total[0]) - start == pytest.approx(x @ x, 1e-7 if redone else tolerance)


def test_a_users_metric_checks_totals_too(xp, random):
    def variation(found, exact):
        return abs(found - exact).sum() / exact.sum()

    x, counts = random.uniform(0, 8, 4 * N), xp.zeros(8, int)
    call = last_call(
        tuned_to(histogram, 0.2, Approximation(discard=16), metric=variation), xp.asarray(x), counts
    )
    assert 0 < variation(to_host(counts), np.bincount(x.astype(int))) <= call.error


def test_a_failing_metric_loses_no_input(xp):
    def failing(found, exact):
        return 0 / float(found[0] - 1.25)

    tuned, x = tuned_to(step, 0.1, FP16, metric=failing), xp.ones(N)
    with pytest.raises(ZeroDivisionError):
        tuned(x)
    assert (x == 1).all()


def test_a_full_check_sees_what_samples_miss(xp):
    x, out = xp.full(N, 1e-3), xp.zeros(N)
    x[778] = 1
    tuned = tuned_to(decay, 0.1, FP32, Approximation(FP32.split, (2,)), due=0)
    calls = [last_call(tuned, x, 0.3, out) for _ in range(50)]
    assert (calls[0].check, calls[0].variant) == ("full", "exact")
    assert {call.variant for call in calls[1:]} <= {"exact", "fp32, fast math"}
    assert calls[-1].method == "fp32"


def test_packed_data_is_never_read_stale(xp, random):
    x, out = xp.asarray(random.uniform(1, 2, N)), xp.zeros(N)
    tuned, snapshot, old = tuned_to(decay, 0.01, Approximation(bits=8)), hpcmix.prepare(x), x.copy()
    x *= 2
    tuned(snapshot, 0.0, out)
    assert len(xp.unique(out)) == 256
    assert abs(out - old).max() < 0.002
    tuned(x, 0.0, out)
    assert (out == x).all()
    with pytest.raises(hpcmix.InputError, match="out is written, but is a prepared snapshot"):
        tuned(x, 0.0, snapshot)


def test_calls_unlike_the_tuned_one_are_exact_and_say_why(xp):
    tuned = tuned_to(decay, 0.1, Approximation(fuse=(2,)))
    for shape, reason in ((9,), "under 8192"), ((200, 200), "an index with 1 axes"):
        out = xp.zeros(shape)
        assert reason in last_call(tuned, xp.ones(shape), 1.0, out).reason
        np.testing.assert_allclose(to_host(out), np.exp(-1), rtol=1e-15)
    assert "updated in place" in last_call(tuned, x := xp.ones(N), 1.0, x).reason


@pytest.mark.parametrize("kernel", [decay, weighed])
def test_scalars_and_contents_may_change_in_the_same_arrays_in_any_thread(xp, kernel):
    tuned = tuned_to(kernel, 0.05, Approximation(FP16.split, discard=4))

    def calls(seed):
        random, x, found = np.random.default_rng(seed), xp.ones(N), []
        for rate in np.repeat([0.1, 0.2, 0.1], 8).tolist():
            x[:] = xp.asarray(given := random.uniform(1, 2, N) * random.choice([1, 2, 1e-8]))
            out, wanted = xp.zeros(N if kernel is decay else 1), given * np.exp(-rate * given)
            found.append(last_call(tuned, x, rate, out).method)
            assert relative_error(to_host(out), wanted.reshape(len(out), -1).sum(1)) <= 0.05
        return found

    with ThreadPoolExecutor(3) as pool:
        assert {*chain(*pool.map(calls, range(3)))} == {"fp16", "native"}


@pytest.mark.gpu
def test_checks_that_are_replayed_as_graphs_draw_the_same_samples_afresh():
    cp, rough = require_cupy(), Approximation(discard=4)
    x, found = cp.asarray(np.random.default_rng(0).uniform(1, 2, N)), {}
    for xp in np, cp:
        tuned, total, given = tuned_to(deposit, 0.1, rough), xp.zeros(1), xp.asarray(x.get())
        found[xp] = [(last_call(tuned, given, total).error, float(total[0])) for _ in range(9)]
        cp.get_default_memory_pool().free_all_blocks()
    assert len({error for error, _ in found[cp]}) == 9
    np.testing.assert_allclose(found[cp], found[np], rtol=1e-9)


@pytest.mark.gpu
def test_it_keeps_its_place_in_any_stream_and_is_exact_in_a_graph():
    cp, tuned = require_cupy(), tuned_to(decay, 0.01, FP16)
    with cp.cuda.Stream(non_blocking=True) as stream:
        x, out, busy = cp.zeros(N), cp.zeros(N), cp.ones((4096, 4096))
        for value, redone in (1 / 3, False), (1e-7, True):
            x[:] = (busy @ busy)[0, 0] * 0 + value
            assert last_call(tuned, x, 0.0, out).redone == redone
        x[:] = 1 / 3
        stream.begin_capture()
        call = last_call(tuned, x, 0.0, out)
        stream.end_capture().launch(stream)
        assert (out == 1 / 3).all()
        assert "wait for the GPU" in call.reason


@pytest.mark.gpu
def test_the_plan_may_move_it_to_the_gpu():
    tuned, out = tuned_to(decay, 0.01, FP16), np.zeros(N)
    with hpcmix.precision(device="gpu"):
        call = last_call(tuned, hpcmix.prepare(np.full(N, 1 / 3)), 0.0, out)
    assert (call.device, call.method) == ("gpu", "fp16")
    assert (out == np.float16(1 / 3)).all()
