import math
from itertools import combinations

import numpy as np
import pytest

from hpcmix.products.formats.crt import crt_ladder
from hpcmix.products.gpu import strassen, tables
from hpcmix.products.moduli import MODULI
from hpcmix.products.shape import MODULAR_DEPTH

SCHEMES = [*crt_ladder(1), *crt_ladder(2)]


def signs(sums, count):
    return np.array(
        [[(plus >> at & 1) - (minus >> at & 1) for at in range(count)] for plus, minus in sums]
    )


def test_moduli_are_coprime(parts):
    assert all(math.gcd(p, q) == 1 for p, q in combinations(MODULI[parts], 2))


@pytest.mark.parametrize("levels", [0, 1])
def test_strassens_tables_multiply(random, levels):
    side = 1 << levels
    a, b = random.integers(-99, 99, (2, side, side))
    left = signs(strassen.sums("left", levels), side**2) @ a.ravel()
    right = signs(strassen.sums("right", levels), side**2) @ b.ravel()
    found = signs(strassen.sums("result", levels), 7**levels) @ (left * right)
    assert len(left) == 7**levels
    assert np.array_equal(found, (a @ b.T).ravel())


@pytest.mark.parametrize("byte", ["i1", "u1"])
@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_the_worst_folds_reduce_to_a_byte(scheme, byte):
    words, terms = tables.words(scheme.basis), 1 << scheme.most_levels
    assert scheme.basis.radius < 2.0 ** (tables.WORD_BITS * words - 1)
    for row in tables.folding(scheme.basis, byte == "u1"):
        (negated, reciprocal, start, lift, shift), weights = row[:5], row[5:].view("i1")
        p, swing = -negated, terms * (start + 255 * abs(weights.astype(int)).sum())
        assert swing + shift < lift
        totals = np.r_[lift - swing : lift - swing + 600, lift + swing - 600 : lift + swing + 1]
        quotients = ((totals - shift).astype("i").view("f") * reciprocal.view("f")).view("i")
        assert ((totals - p * quotients).astype(byte) % np.int64(p) == totals % p).all()


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_the_worst_sums_of_digits_are_exact(scheme):
    basis = scheme.basis
    terms = max(
        (a | b).bit_count() for a, b in strassen.sums("result", scheme.most_levels, scheme.parts)
    )
    for weights in np.array(basis.crt_digits).transpose(1, 0, 2):
        # Both the plain sums and those less a multiple of P are linear in the residues.
        quotients = weights @ basis.quotient_weights
        for each in (weights, weights - np.outer(quotients, basis.product_digits)):
            worst = np.maximum(each.clip(0).sum(axis=0), -each.clip(None, 0).sum(axis=0))
            assert (256 * terms * worst + basis.radix < 2**53).all()
        # Unfused, the multiple of P must be exact too.
        most = max(quotients.clip(0).sum(), -quotients.clip(None, 0).sum()) * 256 * terms + 1
        assert most * np.abs(basis.product_digits).max() < 2**53
    whole = sum(int(d) * int(basis.radix) ** at for at, d in enumerate(basis.product_digits))
    assert whole == math.prod(basis.moduli)


def test_the_gpus_division_is_exact_over_the_whole_range_of_sums(parts):
    largest = MODULAR_DEPTH * 128 * 128
    sums = np.r_[-largest : -largest + 600, -600:600, largest - 600 : largest + 1]
    for q, bias, magic in tables.reductions(crt_ladder(parts)[-1].basis, 1).astype(np.int64):
        positive = sums + bias
        assert 0 <= positive.min() < positive.max() < 2**31
        quotient = positive * magic >> 32 + tables.QUOTIENT_SHIFT
        assert np.array_equal(positive - quotient * q, sums % q)
