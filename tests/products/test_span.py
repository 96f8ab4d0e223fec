"""The Exponent Span Capacity, against its definition."""

import math

import numpy as np
import pytest

import hpcmix
from tests.products.support import spread


def by_definition(a, b):
    with np.errstate(divide="ignore"):
        x, y = (np.floor(np.log2(abs(m).astype(np.longdouble))) for m in (a, b))
    largest = (x[:, :, None] + y[None]).max(axis=1)
    some = np.isfinite(largest)
    return ((x.max(axis=1)[:, None] + y.max(axis=0))[some] - largest[some]).max(initial=0)


@pytest.mark.parametrize("seed", range(12))
def test_it_is_exact_and_coarsening_never_underestimates(xp, seed):
    random = np.random.default_rng(seed)
    phi, zeros = random.choice([0, 2, 30]), random.choice([0, 0.3, 0.9])
    a, b = (spread(random, s, phi) * (random.random(s) >= zeros) for s in ((70, 90), (90, 9)))
    a[0], a[1] = 0, a[1] * 1e-310
    spans = [hpcmix.exponent_span(xp.asarray(a), xp.asarray(b), block) for block in (1, 2, 8, 64)]
    assert spans[0] == by_definition(a, b)
    assert spans == sorted(spans)
    assert zeros or math.isfinite(spans[-1])


def test_a_zero_is_not_skipped_in_a_blocks_least_exponent(xp):
    x, y = xp.asarray([[1536, 1.25, 0, 0]]), xp.asarray([[0], [1.75], [0], [0]])
    assert hpcmix.exponent_span(x, y) == hpcmix.exponent_span(x, y, block=2) == 10


def test_a_complex_entry_near_overflow_still_counts(xp):
    x, y = xp.asarray([[1e308 + 1e308j, 1]]), xp.asarray([[0], [1.0]])
    assert hpcmix.exponent_span(x, y) in (1023, 1024)
