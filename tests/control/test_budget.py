import math

import pytest

from hpcmix.control.budget import Budget, Report, rebalance, tightened


def report(steps=1, seconds=1.0, error=0.0, emulated=1.0):
    return Report(steps, seconds, error, 1.0, emulated, seconds, planes=9)


def test_steps_that_spend_their_allowance_stay_within_the_budget():
    budget, reports = Budget(1e-8), []
    for left in range(30, 0, -1):
        reports = [report(error=rebalance(budget, left, reports, 1.0).allowance), report()]
        budget = budget.after(reports)
    assert 0.9e-8 < budget.spent <= 1e-8


def test_what_the_worst_shard_leaves_goes_to_later_steps():
    def allowance(*errors):
        reports = [report(error=error) for error in errors]
        return rebalance(Budget(1.0).after(reports), 16, reports, 1.0).allowance

    assert allowance(0.0, 0.0) == 0.25
    assert allowance(0.1, 0.6) == pytest.approx(0.2)
    assert allowance(5.0) > 0


def test_rounds_grow_until_they_hide_the_round_trip():
    def settled(step_seconds, round_trip):
        steps = 1
        for _ in range(10):
            reports = [report(steps, steps * step_seconds * share) for share in (0.5, 1)]
            steps = rebalance(Budget(1.0), 99, reports, steps * step_seconds + round_trip).steps
        return steps

    assert settled(1.0, 0.0025) == 1
    assert settled(0.003, 0.004) == 27


def test_a_miss_tightens_once_in_proportion_then_to_fp64_then_gives_up():
    second = tightened(Budget(1e-8).after([report(error=5e-9)]), 1e-8, 1e-7)
    assert (second.attempt, second.spent) == (2, 0)
    assert 0 < second.total < 5e-10
    third = tightened(second.after([report()]), 1e-8, 2e-8)
    assert rebalance(third, 20, [], 0).allowance == 0
    assert tightened(third.after([report()]), 1e-8, 2e-8) is None


def test_a_native_attempt_is_not_repeated():
    assert tightened(Budget(1e-8).after([report(emulated=0)]), 1e-8, math.inf) is None
