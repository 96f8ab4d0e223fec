"""The tuning tree and the calibration, which need no kernel."""

import pytest

from hpcmix.control.tuning.calibration import FIRST_INTERVAL, LONGEST_INTERVAL, Calibration
from hpcmix.control.tuning.tree import walk

# Quality and speedup, from the poster for SAGE.
EXAMPLE = {
    (1, 0): (94, 1.15),
    (0, 1): (96, 1.5),
    (1, 1): (94, 2.5),
    (0, 2): (95, 1.6),
    (2, 1): (88, 3),
    (1, 2): (87, 2.8),
}
KNOBS = [lambda node: (node[0] + 1, node[1]), lambda node: (node[0], node[1] + 1)]
COSTS = 1, 0.8, 0.5, 0.25


@pytest.mark.parametrize(
    ("target", "path", "count"),
    [(90, [(0, 0), (0, 1), (1, 1)], 6), (95.5, [(0, 0), (0, 1)], 3), (99, [(0, 0)], 2)],
)
def test_the_walk_takes_the_fastest_child_that_meets_the_target(target, path, count):
    tried = []

    def cost(node):
        tried.append(node)
        return 1 / EXAMPLE[node][1] if EXAMPLE[node][0] >= target else None

    assert walk((0, 0), KNOBS, cost) == path
    assert tried == [node for node in EXAMPLE if node in tried]
    assert len(tried) == count


def calls(state, count, sampled, truly=None):
    """A model of a tuned kernel, where samples pass up to one level and full checks to another."""
    history = []
    for at in range(count):
        level, seen = state.next_level, sampled(at)
        if full := state.in_full:
            passing = min(level, seen if truly is None else truly)
            cost = 2 + 2 * (level - passing + bool(passing))
            state = state.after_full(passing, cost)
        else:
            cost = COSTS[level] + (level > seen)
            state = state.after_sample(level, level <= seen, cost)
        history.append((state.level, full, cost))
    return state, history


FRESH = Calibration(3, 3, 3, FIRST_INTERVAL)


def test_full_checks_grow_rarer_as_confidence_grows():
    state, history = calls(FRESH, 13_000, lambda _: 3)
    checks = [at for at, (_, full, _) in enumerate(history) if full]
    gaps = [b - a - 1 for a, b in zip([-1, *checks], checks, strict=False)]
    assert gaps == [128, 256, 512, 1024, 2048, LONGEST_INTERVAL, LONGEST_INTERVAL]
    assert state.confidence == pytest.approx(1 - 0.95**9)


def test_a_miss_steps_back_along_the_path_and_easy_data_recovers():
    state, history = calls(FRESH, 20, lambda _: 1)
    assert [level for level, *_ in history[:4]] == [2, 1, 1, 1]
    assert calls(state, 40, lambda _: 3)[0].level == 3


def test_what_only_a_full_check_saw_is_not_undone_by_samples():
    state, history = calls(FRESH, 2000, lambda _: 3, truly=1)
    assert {level for level, *_ in history[FIRST_INTERVAL:]} == {1}
    assert calls(state, 2500, lambda _: 3)[0].level == 3


@pytest.mark.parametrize("period", [1, 2, 5, 33, 34, 70, 1000])
@pytest.mark.parametrize("easy", [0, 1, 3])
def test_no_pattern_of_data_makes_it_slower_than_exact(period, easy):
    _, history = calls(FRESH, 1000, lambda at: easy * (at % (period + 1) == 0))
    assert sum(cost for *_, cost in history) <= 1.05 * len(history)
