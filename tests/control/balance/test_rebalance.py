"""The controller's decisions, against searches. The ranks here are simulated."""

import math
from itertools import islice, pairwise, product

import numpy as np
import pytest

from hpcmix import Kept, Narrowed, Outlook
from hpcmix.cli.bench.balance.search import Plans
from hpcmix.cli.bench.balance.simulation import unequal
from hpcmix.control.balance.budget import Budget
from hpcmix.control.balance.rebalance import Standing, rebalance
from hpcmix.control.balance.rounds import Reading, Report
from hpcmix.control.balance.sharing import Offers, share_out


@pytest.mark.parametrize("seed", range(10))
def test_sharing_finds_the_earliest_deadline_of_any_plan(seed):
    random = np.random.default_rng(seed)
    savings, prices = random.uniform(0.1, 1, (2, 1, 3))
    seconds, budget = savings[0] + random.uniform(0, 0.5, 3), random.uniform(0, prices.sum())
    every = np.array(list(product(np.arange(9) / 8, repeat=3)))
    best = (seconds - every * savings).max(axis=1)[every @ prices[0] <= budget].min()
    taken = share_out(seconds, Offers(savings, prices, np.full((1, 3), 8.0)), budget)
    assert (taken * prices).sum() <= budget
    assert (seconds - taken * savings).max() == pytest.approx(best, abs=2e-3)


def test_the_search_agrees_with_trying_every_plan(random):
    seconds, errors = random.random((2, 2, 3, 4))
    ranks = np.arange(3)
    times = [
        (seconds[0][ranks, plan[:3]] + seconds[1][ranks, plan[3:]]).max()
        for plan in product(range(4), repeat=6)
        if math.hypot(*errors[0][ranks, plan[:3]], *errors[1][ranks, plan[3:]]) <= 1.1
    ]
    assert Plans(list(seconds), list(errors), 1.1).best()[0] == min(times)


@pytest.mark.parametrize("kind", ["speed", "data"])
@pytest.mark.parametrize("ranks", [2, 5, 300])
def test_it_nears_the_best_plan_in_five_rounds_and_follows_changes(ranks, kind):
    cluster = unequal(ranks, kind)
    rounds, changing = cluster.rounds(), cluster.slowness.argmin()
    for factor in (1, 2, 0.5):
        cluster.slowness[changing] *= factor
        settled = list(islice(rounds, 12))[4:]
        assert max(one.seconds for one in settled) <= 1.1 * cluster.fixed_plans().best()[0]
        assert max(one.error for one in settled) <= 1e-7


def test_it_is_pure_and_steady_under_noise():
    def plans():
        cluster = unequal(8, "speed")
        cluster.noise = 0.05
        return [one.plan for one in islice(cluster.rounds(), 110)]

    first = plans()
    assert first == plans()
    shares = [plan.sites["kernel"] for plan in first[10:]]
    assert sum(one != other for one, other in pairwise(shares)) <= 15


def test_one_late_round_changes_no_plan():
    cluster = unequal(4, "speed")
    cluster.noise, rounds = 0, cluster.rounds()
    settled = list(islice(rounds, 10))[-1].plan
    cluster.slowness[0] *= 20
    next(rounds)
    cluster.slowness[0] /= 20
    assert [one.plan.sites for one in islice(rounds, 3)] == [settled.sites] * 3


def kernel_rounds(error_of):
    """One shard's shares and verdicts, for a function from its share to its error."""
    now = Outlook("go", 10**6, sites={"k": Narrowed(0.01, 1 << 20)}, errors="each")
    standing = Standing(Budget(0.5))
    while True:
        (share,) = (plan := rebalance(standing, [now])).sites["k"]
        reading = Reading(1 - share / 2, error_of(share), 0, share)
        standing, verdict = standing.after(plan, [Report.of(1, 1.0, {"k": reading})], now, now, 1.0)
        yield share, verdict


@pytest.mark.parametrize("error", [0.51, 100.0, math.inf, math.nan])
def test_a_kernel_that_always_misses_is_tried_ever_more_rarely(error):
    verdicts = [v for _, v in islice(kernel_rounds(lambda share: error if share else 0.0), 600)]
    assert "rrr" not in "".join(verdict[0] for verdict in verdicts)
    assert verdicts[300:].count("rolled back") < verdicts[:300].count("rolled back") < 30
    assert "rolled back" in verdicts[3:]


def test_errors_that_vary_get_a_margin(random):
    rounds = kernel_rounds(lambda share: math.sqrt(share) * random.lognormal(0, 0.1))
    shares, verdicts = zip(*islice(rounds, 300), strict=True)
    assert verdicts.count("rolled back") <= 15
    assert 0.08 < np.median(shares) < 0.25


def test_rounds_grow_until_they_hide_the_round_trip():
    def settled(step_seconds, round_trip):
        standing, now = Standing(Budget(0.1)), Outlook("go", 999, sites={})
        for _ in range(6):
            steps = (plan := rebalance(standing, [now] * 2)).steps
            reports = [Report.of(steps, steps * step_seconds * share, {}) for share in (0.5, 1)]
            standing = standing.after(plan, reports, now, now, steps * step_seconds + round_trip)[0]
        return steps

    assert settled(1.0, 0.0025) == 1
    assert settled(0.003, 0.01) == 112


def test_a_site_that_is_not_emulated_keeps_an_even_share():
    now = Outlook("go", 9, sites={"a": Kept(), "b": Kept()}, errors="each")
    reports = [Report.of(1, 1.0, {"a": Reading(1.0), "b": Reading(9.0)})] * 2
    plan = rebalance(standing := Standing(Budget(0.2)), [now] * 2)
    plan = rebalance(standing.after(plan, reports, now, now, 1.0)[0], [now] * 2)
    assert plan.sites == {"a": pytest.approx([0.1, 0.1]), "b": pytest.approx([0.1, 0.1])}
