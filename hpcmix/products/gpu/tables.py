"""The moduli's constants as the kernels read them. So one kernel serves any number of moduli."""

import numpy as np
import numpy.typing as npt

from hpcmix.core.arrays import Floats
from hpcmix.products.moduli import Basis, balanced

WORD_BITS = 31
"""A scaled entry is cut into signed words this wide, each held with 2^31 added."""

QUOTIENT_SHIFT = 7

# A small integer read as the bits of a double is that integer times 2^-1074, which saves a
# conversion. Its weight makes up for as much of that as a double can hold, the sum for the rest.
WEIGHT_GAIN, SUM_GAIN = 2.0**974, 2.0**100

MOST_GROUP = 14
"""Moduli whose loads `combine_residues` may issue together."""


def words(basis: Basis) -> int:
    return 3 if basis.wide else 2


def folding(basis: Basis, unsigned: bool) -> npt.NDArray[np.int32]:
    """For each plane: -p, 1/p in FP32, a fold's start, a lift, a shift, and four weights a word.

    The weights are what each byte of a word is worth mod p. The start cancels the words' 2^31, and
    the lift is a multiple of p that makes any signed sum of folds positive. Residues lie about the
    shift: in [0, p) if they are `unsigned`, and otherwise about zero.
    """
    rows = []
    for p, mixes in zip(basis.moduli, basis.mixes, strict=True):
        for mix in mixes:
            worth = [factor << WORD_BITS * word for factor in mix for word in range(words(basis))]
            weights = [balanced(value << 8 * byte, p) for value in worth for byte in range(4)]
            head = -p, np.float32(1 / p).view(np.int32), -(sum(worth) << 31) % p, 2**21 // p * p
            rows.append([*head, unsigned * (p // 2), *np.array(weights, np.int8).view(np.int32)])
    return np.array(rows, np.int32)


def reductions(basis: Basis, planes_each: int) -> npt.NDArray[np.uint32]:
    """For each plane: q, a multiple of q that makes any sum positive, and ⌈2^39 / q⌉.

    q is the largest multiple of the modulus up to 256. For 0 ≤ t < 2^31 and 128 < q ≤ 256,
    t // q is (t · ⌈2^39 / q⌉) >> (32 + QUOTIENT_SHIFT).
    """
    scale, multiples = 1 << 32 + QUOTIENT_SHIFT, (256 // p * p for p in basis.moduli)
    rows = [(q, 2**30 // q * q, -(-scale // q)) for q in multiples]
    return np.repeat(np.array(rows, np.uint32), planes_each, axis=0)


def rebuilding(basis: Basis) -> Floats:
    """P's digits, the quotient's weights, each modulus's digits, and zeros for a last group."""
    weights = np.pad(basis.crt_digits, ((0, MOST_GROUP), (0, 0), (0, 0))) * WEIGHT_GAIN
    return np.concatenate([basis.product_digits, basis.quotient_weights, weights.ravel()])
