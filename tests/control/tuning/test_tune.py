"""What `tune` chooses, says and saves."""

import json
import math
import pickle

import numpy as np
import pytest
from distributed import Client, LocalCluster

import hpcmix
from hpcmix.control.tuning.approximation import Approximation
from hpcmix.core.arrays import to_host
from tests.control.tuning.support import N, decay, histogram, last_call, tuned_to
from tests.support import relative_error

METRICS = {
    "l2": relative_error,
    "mean_relative": lambda found, exact: np.mean(abs(found - exact) / exact),
    "mismatch": lambda found, exact: np.mean(found != exact),
}


@pytest.fixture
def x(random):
    return random.uniform(1, 2, N)


@pytest.fixture(scope="module")
def tuned():
    return hpcmix.tune(
        decay, np.random.default_rng(0).uniform(1, 2, N), 0.3, np.empty(N), tolerance=1e-3
    )


@pytest.mark.parametrize(
    ("tolerance", "metric", "variant"),
    [
        (1e-6, "l2", "fp32, fast math"),
        (1e-6, "mean_relative", "fp32, fast math"),
        (2e-3, "l2", "fp16, fast math"),
        (1e-6, lambda found, exact: abs(found - exact).mean(), "fp32, fast math"),
    ],
)
def test_the_roughest_variant_within_the_tolerance_is_chosen(x, tolerance, metric, variant):
    out = np.full(N, 7.0)
    with hpcmix.record() as log:
        tuned = hpcmix.tune(decay, x, 0.3, out, tolerance=tolerance, metric=metric)
    assert (out == 7).all()
    assert not log
    call = last_call(tuned, x, 0.3, out)
    assert (call.variant, call.check, call.redone) == (variant, "sample", False)
    assert 0 < METRICS.get(metric, metric)(out, x * np.exp(-0.3 * x)) <= call.error <= tolerance
    speedups = [step.speedup for step in tuned.tuning.path]
    assert speedups == sorted(speedups)
    assert "modelled speedup" in str(tuned)


def test_tuning_changes_no_array_that_is_updated_or_added_to(xp, x):
    @hpcmix.kernel
    def both(i, x, total):
        x[i] = np.sqrt(x[i])
        hpcmix.atomic_add(total, 0, x[i])

    given, total = xp.array(x), xp.ones(1)
    hpcmix.tune(both, given, total, tolerance=0.01, knobs=["precision", "discarding"])
    assert (to_host(given) == x).all()
    assert total[0] == 1


def test_bf16_is_taken_where_fp16_overflows(x):
    tuned = hpcmix.tune(decay, x * 1e9, 1e-9, x, tolerance=0.02)
    assert tuned.variant.startswith("bf16")


@pytest.mark.parametrize(
    ("size", "options", "reason"),
    [
        (N, {"tolerance": 1e-12}, "no approximation meets 1e-12, so it is exact"),
        (N, {"metric": "max"}, "no sample can vouch for a maximum"),
        (N, {"metric": lambda a, b: abs(a / b - 1).max()}, "no sample can vouch for a maximum"),
        (N, {"metric": lambda a, b: np.linalg.norm(a - b)}, "grows with the number of entries"),
        (N, {"knobs": ["discarding"]}, "no approximation applies"),
        (100, {}, "with under 8192 indices"),
        (0, {}, "with under 8192 indices"),
    ],
)
def test_the_exact_kernel_is_given_with_its_reason(xp, x, size, options, reason):
    x, out, exact = xp.asarray(x[:size]), xp.zeros(size), xp.zeros(size)
    tuned = hpcmix.tune(decay, x, 0.3, out, **{"tolerance": 0.1} | options)
    call = last_call(tuned, x, 0.3, out)
    decay(x, 0.3, exact)
    assert (out == exact).all()
    assert call.variant.startswith("exact")
    assert reason in call.reason
    assert reason in str(tuned)


def test_each_rewrite_says_why_it_does_not_apply(random, x):
    @hpcmix.kernel
    def in_place(i, x):
        x[i] *= 3

    @hpcmix.kernel(over="x")
    def one_hot(i, x, out):
        out[i, (x[i] > 1.5).astype(int)] = x[i]

    def skipped(kernel, *args):
        return hpcmix.tune(kernel, *args, tolerance=1e-12).tuning.skipped

    assert skipped(in_place, x) == {
        "math": "it has no function or sum with a faster form",
        "packing": "no input is a snapshot: pass one as hpcmix.prepare(x)",
        "fusion": "x is updated in place, so neighbours do not share a result",
        "discarding": "no entry is added to by several indices",
    }
    found = skipped(histogram, hpcmix.prepare(random.integers(N // 10, size=N)), np.zeros(N // 10))
    assert found["packing"] == "x gives subscripts or the counts of loops"
    assert found["fusion"].startswith("counts is added into")
    assert found["discarding"].startswith("an entry gets only 10 adds")
    found = skipped(one_hot, hpcmix.prepare(np.append(x[1:], np.inf)), np.zeros((N, 2)))
    assert found["packing"] == "x has no finite range to divide"
    assert found["fusion"].startswith("out is not stored at the index itself")


def test_what_no_sample_can_stand_for_stays_exact(x):
    @hpcmix.kernel(over="x")
    def place(i, x, cells, out):
        cells[i] = (x[i] * N).astype(int) - N
        out[cells[i]] = i

    tuned = hpcmix.tune(place, x, np.zeros(N, int), out=np.zeros(N), tolerance=0.5)
    assert "out is stored at subscripts that depend on floats" in tuned.tuning.reason
    tuned = hpcmix.tune(histogram, x, np.zeros(3, int), tolerance=0.5, metric="mismatch")
    assert "cannot vouch for its mismatch" in tuned.tuning.reason


def test_a_saved_tuning_gives_the_same_results_after_a_full_check(tuned, x, tmp_path):
    tuned.save(tmp_path / "decay.json")
    loaded, (ours, theirs) = hpcmix.Tuned.load(tmp_path / "decay.json", decay), np.zeros((2, N))
    assert loaded.tuning.table() == tuned.tuning.table()
    assert last_call(loaded, x, 0.3, theirs).check == "full"
    assert last_call(loaded, x, 0.3, theirs).variant == last_call(tuned, x, 0.3, ours).variant
    assert (ours == theirs).all()


def test_format_1_opens(request, x):
    loaded = hpcmix.Tuned.load(request.path.with_name("format-1.json"), decay)
    assert loaded.variant == "fp16, fast math"
    assert (loaded.tuning.tolerance, len(loaded.tuning.trials)) == (1e-3, 11)
    assert math.isnan(loaded.tuning.seconds)


@pytest.mark.parametrize(
    ("change", "kernel", "message"),
    [
        ({}, histogram, "tuned for the kernel decay, and not histogram"),
        ({"metric": None}, decay, "pass it as metric"),
        ({"format": 2}, decay, "format: Input should be 1"),
        ({"tolerance": 2}, decay, "tolerance: Input should be less than 1"),
        ({"path": [{"variant": {"fuse": [3]}, "error": 0, "speedup": 1}]}, decay, "fuse = 3"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(tuned, tmp_path, change, kernel, message):
    tuned.save(file := tmp_path / "decay.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(hpcmix.InputError, match=message):
        hpcmix.Tuned.load(file, kernel)


def _on_a_worker(tuned, x):
    call = last_call(tuned, x, 0.3, out := np.zeros(N))
    return call.variant, out


def test_it_goes_to_dask_workers_as_it_now_is(tuned, x):
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    options |= {
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        found = client.gather([client.submit(_on_a_worker, tuned, x * s) for s in (1, 1.5)])
    for scale, (variant, out) in zip((1, 1.5), found, strict=True):
        assert variant == "fp16, fast math"
        assert 0 < relative_error(out, scale * x * np.exp(-0.3 * scale * x)) <= 1e-3
    backed_off = tuned_to(decay, 1e-9, Approximation(hpcmix.Split(fp32=1)))
    backed_off(x, 0.3, x.copy())
    assert pickle.loads(pickle.dumps(backed_off)).variant == "exact"


def test_the_plot_shows_each_timed_variant(tuned, tmp_path):
    tried, path, tolerance = tuned.plot(tmp_path / "decay.png").axes[0].lines
    timed = [trial for trial in tuned.tuning.trials if not math.isnan(trial.speedup)]
    assert tried.get_xydata().tolist() == [[trial.error, trial.speedup] for trial in timed]
    assert (len(path.get_xdata()), tolerance.get_xdata()[0]) == (len(tuned.tuning.path), 1e-3)
    assert (tmp_path / "decay.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tolerance": 90}, "tolerance = 90"),
        ({"metric": "L2"}, "metric = 'L2', but it must be one of"),
        ({"metric": lambda found, exact: found - exact}, "the metric returned"),
        ({"knobs": "fusion"}, "knobs = 'fusion', but it must be a list"),
        ({"knobs": ["fuse"]}, "each of knobs = 'fuse'"),
    ],
)
def test_errors(x, options, message):
    with pytest.raises(hpcmix.InputError, match=message):
        hpcmix.tune(decay, x, 0.3, x, **{"tolerance": 0.1} | options)
