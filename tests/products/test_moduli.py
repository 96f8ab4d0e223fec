import math
from itertools import combinations

import numpy as np
import pytest

from hpcmix.products.gpu import layout
from hpcmix.products.moduli import DIGIT_BITS, LIMB_BITS, MODULI, PLANE_COUNTS, basis


def test_moduli_are_coprime():
    assert all(math.gcd(p, q) == 1 for p, q in combinations(MODULI, 2))


@pytest.mark.parametrize("planes", PLANE_COUNTS)
def test_the_worst_sums_are_exact_and_residues_fit_a_byte(planes):
    table = basis(planes)
    for p, weights in zip(table.moduli, table.limb_weights, strict=True):
        top = table.radius / 2 ** (LIMB_BITS * (len(weights) - 1)) + 1
        folded = top * abs(weights[-1]) + sum(2 ** (LIMB_BITS - 1) * abs(w) for w in weights[:-1])
        assert folded < 2**24 - p
        # Two FP32 roundings may put the quotient one off, near a half.
        assert p == 256 or p / 2 + folded * 2.0**-23 < 128
    for place, digit in enumerate(table.product_digits):
        total = sum(255 * abs(digits[place]) for digits in table.crt_digits)
        assert total + 128 * planes * abs(digit) < 2**52
    whole = sum(int(d) << DIGIT_BITS * place for place, d in enumerate(table.product_digits))
    assert whole == math.prod(table.moduli)


def test_the_gpus_division_is_exact_over_the_whole_range_of_sums():
    largest = layout.MOST_STEPS * layout.DEPTH * 128 * 128
    sums = np.r_[-largest : -largest + 600, -600:600, largest - 600 : largest + 1]
    for p, bias, magic in layout.reduction_table().astype(np.int64):
        positive = sums + bias
        assert 0 <= positive.min() < positive.max() < 2**31
        quotient = positive * magic >> 32 + layout.QUOTIENT_SHIFT
        assert np.array_equal(positive - quotient * p, sums % p)
