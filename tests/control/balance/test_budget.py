import math
from dataclasses import replace

import pytest

from hpcmix import Corrected, InputError, Kept, Narrowed, Outlook, Split
from hpcmix.control.balance.budget import Budget
from hpcmix.control.balance.rounds import Reading, Report, RoundPlan


def report(error=0.0, narrow=1.0, steps=1):
    reading = Reading(1.0, error, 9, narrow, 1.0, "crt" if narrow else "native")
    return Report.of(steps, 1.0, {"site": reading})


def judged(budget, reports, before, after):
    shares = [one.sites["site"].narrow for one in reports]
    plan = RoundPlan(1, budget.allowance(before), {"site": shares})
    return budget.after(plan, reports, before, after)


def outlook(site, **fields):
    return Outlook(**{"phase": "go", "steps_left": 10, "sites": {"site": site}} | fields)


@pytest.mark.parametrize(("errors", "power"), [("quadrature", 2), ("sum", 1), ("each", 1e3)])
def test_steps_that_spend_their_allowance_use_the_budget_and_no_more(errors, power):
    budget, spent = Budget(0.5), []
    for left in range(30, 0, -1):
        now = outlook(Kept(), steps_left=left, errors=errors)
        spent.append(budget.allowance(now))
        budget = judged(budget, [report(0.6 * spent[-1]), report(0.8 * spent[-1])], now, now)[0]
    assert budget.spent == pytest.approx(sum(e**power for e in spent) ** (1 / power), 0.004)
    assert 0.45 < budget.spent <= 0.5 + 1e-15


def test_what_a_step_leaves_goes_to_later_ones():
    def allowance(*errors):
        now = outlook(Kept(), steps_left=16)
        return judged(Budget(1.0), [report(error) for error in errors], now, now)[0].allowance(now)

    assert allowance(0.0, 0.0) == 0.25
    assert allowance(0.36, 0.48) == pytest.approx(0.2)
    assert allowance(5.0) > 0


@pytest.mark.parametrize("error", [2e-6, math.inf, math.nan])
def test_only_a_narrow_kernel_that_breaks_the_budget_is_rolled_back(error):
    now, budget = outlook(Narrowed(0), errors="each"), Budget(1e-6)
    assert judged(budget, [report(error), report()], now, now) == (budget, "rolled back")
    assert judged(budget, [report(error, narrow=0)], now, now)[1] == "kept"
    assert judged(budget, [report(0.9e-6)], now, now)[1] == "kept"


def test_a_step_over_its_allowance_stands_if_the_budget_can_bear_it():
    now = outlook(Narrowed(0), errors="sum")
    assert judged(Budget(1.0), [report(0.3, steps=3)], now, now)[1] == "kept"
    assert judged(Budget(1.0), [report(0.3, steps=4)], now, now)[1] == "rolled back"


def verdicts(residuals):
    budget, before, found = Budget(1e-8), outlook(Corrected(), patience=2), []
    for residual in residuals:
        after = replace(before, residual=residual)
        budget, verdict = judged(budget, [report(narrow=budget.caution > 0)], before, after)
        before = before if verdict == "rolled back" else after
        found.append(verdict[0])
    return "".join(found), budget.caution


def test_stagnation_tightens_until_fp64_and_divergence_rolls_back():
    assert verdicts([1, 0.7, 0.5, 0.3, 0.2, 0.1]) == ("kkkkkk", 1)
    assert verdicts([1] * 12) == ("kktktktktkkk", 0)
    assert verdicts([1, 5e3, math.nan, 0.1]) == ("krrk", 2.0**-16)


def test_a_miss_tightens_once_in_proportion_then_to_fp64_then_gives_up():
    def spend(budget, **what):
        return judged(budget, [report(**what)], outlook(Kept()), outlook(Kept()))[0]

    second = spend(Budget(1e-8), error=5e-9).again(1e-8, 1e-7)
    assert (second.attempt, second.spent) == (2, 0)
    assert 0 < second.total < 5e-10
    third = spend(second).again(1e-8, 2e-8)
    assert third.allowance(outlook(Kept())) == 0
    assert spend(third).again(1e-8, 2e-8) is None
    assert spend(Budget(1e-8), narrow=0).again(1e-8, math.inf) is None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Kept(-1), "sensitivity = -1"),
        (lambda: Corrected(2), "rtol = 2"),
        (lambda: Narrowed(1e-7, split=Split.of_blocks(["fp32"])), "Split of shares"),
        (lambda: outlook(1e-3), "must be a Kept"),
        (lambda: outlook(Kept(), errors="linear"), "errors = 'linear'"),
    ],
)
def test_a_faulty_outlook_is_explained(make, message):
    with pytest.raises(InputError, match=message):
        make()
