"""bisect, assign and sweep."""

import math

import numpy as np
import pytest

import hpcmix
from hpcmix.cli.bench.kernels.table import regional
from hpcmix.control.assignment import cheapest
from hpcmix.core.arrays import to_host
from hpcmix.core.split import BLOCK, COMPUTE
from tests.support import relative_error


@hpcmix.kernel
def square(i, x, out):
    out[i] = x[i] * x[i]


@hpcmix.kernel(over="x")
def total(i, x, out):
    hpcmix.atomic_add(out, 0, x[i])


def error_under(split, x):
    out = x * 0
    square.using(split)(x, out)
    return relative_error(to_host(out), to_host(x * x))


@pytest.fixture
def x(xp, random):
    return xp.asarray(random.uniform(1, 2, 128 * BLOCK))


def test_bisection_finds_the_largest_share(xp, x):
    out = xp.full_like(x, 7)
    split = hpcmix.bisect(square, x, out, tolerance=2e-4, narrow="fp16", wide="fp32")
    more = hpcmix.Split(fp16=split.fp16 + 1 / 128, fp32=split.fp32 - 1 / 128, order=split.order)
    assert error_under(split, x) <= 2e-4 < error_under(more, x)
    assert (out == 7).all()
    assert hpcmix.bisect(square, x, out, tolerance=1e-6).fp32 == 1
    assert (
        hpcmix.bisect(square, x, out, tolerance=1e-9, narrow="fp16", wide="fp32") == hpcmix.Split()
    )


def test_online_bisection_is_exact_until_it_has_finished(xp, x):
    search, calls = hpcmix.Bisecting(square, tolerance=2e-4, narrow="fp16"), 0
    while not search.finished:
        search(y := x.copy(), y)
        calls += 1
        assert (y == x * x).all()
    assert calls <= 9
    assert search.split == hpcmix.bisect(square, x, y, tolerance=2e-4, narrow="fp16")
    search(x, y)
    assert 1e-4 < relative_error(to_host(y), to_host(x * x)) <= 2e-4


def test_blocks_that_would_overflow_stay_wide(xp, x):
    x[3 * BLOCK + 5], x[9 * BLOCK], x[-1] = 300, 1e30, np.nan
    split = hpcmix.assign(square, x, xp.empty_like(x), tolerance=1e-2)
    wide = {at: COMPUTE[code] for at, code in enumerate(split.blocks) if COMPUTE[code] != "fp16"}
    assert wide == {3: "fp32", 9: "fp64"}


def test_measured_assignment_lowers_twice_as_many_blocks_at_equal_error(xp):
    (kernel, arguments, _), tolerance = regional(xp, 60)
    measured = hpcmix.assign(kernel, *arguments, tolerance=tolerance, formats=["fp16"])
    scattered = hpcmix.bisect(kernel, *arguments, tolerance=tolerance, narrow="fp16")
    assert measured.fp16 >= 2 * scattered.fp16 > 0
    kernel(*arguments)
    wanted = [to_host(each).copy() for each in arguments[-2:]]
    kernel.using(measured)(*arguments)
    assert 0 < max(map(relative_error, map(to_host, arguments[-2:]), wanted)) <= tolerance


def test_errors_are_traced_to_blocks_along_any_axis(xp, x):
    @hpcmix.kernel
    def powers(i, x, out):
        out[0, i], out[1, i] = x[i], x[i] * x[i]

    x[5 * BLOCK] = 1000
    split = hpcmix.assign(powers, x, xp.empty((3, len(x))), tolerance=1e-2, formats=["fp16"])
    assert split.blocks.index(0) == 5 == split.blocks.rindex(0)


def test_the_cheapest_steps_are_taken_first():
    costs = {
        "fp32": np.array([0.0, 0.1, 0.5, np.inf]),
        "fp16": np.array([0.1, 0.9, np.inf, 0.0]),
        "bf16": np.array([0.2, 0.3, np.inf, np.inf]),
    }
    assert cheapest(costs, 4).tolist() == ["fp16", "bf16", "fp32", "fp64"]


def test_a_sweep_keeps_what_meets_the_tolerance(xp, x):
    trials = hpcmix.sweep(square, x, xp.empty_like(x), tolerance=1e-3)
    assert {trial.storage for trial in trials} == {"fp64", "fp32", "fp16"}
    for trial in trials:
        out = hpcmix.convert(x, trial.storage)
        trial.kernel(hpcmix.convert(x, trial.storage), out)
        assert relative_error(to_host(out), to_host(x * x)) == pytest.approx(trial.error)
    times = [trial.seconds for trial in trials]
    assert all(map(math.isnan, times)) if xp is np else times == sorted(times)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: hpcmix.assign(total, x, x[:1].copy(), tolerance=0.1), "use hpcmix.bisect"),
        (lambda x: hpcmix.assign(square, x, x, tolerance=0.1, formats="fp16"), "must be a list"),
        (lambda x: hpcmix.bisect(square, x, x, tolerance=0), "tolerance = 0"),
        (lambda x: hpcmix.bisect(square, x, x, tolerance=0.1, wide="fp32"), "narrow = 'fp32'"),
        (lambda x: hpcmix.sweep(abs, x, tolerance=0.1), "is not a kernel"),
    ],
)
def test_errors(call, message):
    with pytest.raises(hpcmix.InputError, match=message):
        call(np.ones(4))
