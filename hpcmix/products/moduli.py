"""The moduli of Ozaki scheme II, and the constants that both back ends derive from them."""

import math
from dataclasses import dataclass
from functools import cache

MODULI = (
    *(256, 255, 253, 251, 247, 241, 239, 233, 229, 227),
    *(223, 217, 211, 199, 197, 193, 191, 181, 179, 173),
)
PLANE_COUNTS = range(2, len(MODULI) + 1)

LIMB_BITS = 16
"""Scaled inputs are cut into signed limbs this wide, whose weighted sums are exact in FP32."""

DIGIT_BITS = 40
"""Results are rebuilt in digits this wide, whose weighted sums are exact in FP64."""

# Keeps every result clear of ±P/2, so that an estimate of its quotient by P rounds correctly.
_HEADROOM = 1 - 2.0**-20


@dataclass(frozen=True)
class Basis:
    """The first few moduli, with product P."""

    moduli: tuple[int, ...]
    radius: float
    """Just under √(P/2): the dot product of two integer rows with smaller norms cannot wrap."""
    limb_weights: tuple[tuple[float, ...], ...]
    """[modulus][limb]: 2^(LIMB_BITS·limb) mod p, of least magnitude."""
    crt_digits: tuple[tuple[float, ...], ...]
    """[modulus][digit]: the integer that is 1 mod this modulus and 0 mod the others."""
    product_digits: tuple[float, ...]
    """[digit]: P."""
    quotient_weights: tuple[float, ...]
    """[digit]: 2^(DIGIT_BITS·digit) / P."""

    def norm_limit(self, k: int) -> float:
        """The largest 2-norm for a scaled row of length k. Rounding may add √k/2 to it."""
        return self.radius - math.sqrt(k) / 2


def _balanced(value: int, modulus: int) -> int:
    return (value + modulus // 2) % modulus - modulus // 2


def _digits(value: int, count: int) -> tuple[float, ...]:
    """Signed digits, lowest first. The last takes whatever is left."""
    digits = []
    for _ in range(count - 1):
        digits.append(_balanced(value, 1 << DIGIT_BITS))
        value = (value - digits[-1]) >> DIGIT_BITS
    return tuple(map(float, [*digits, value]))


@cache
def basis(planes: int) -> Basis:
    moduli = MODULI[:planes]
    product = math.prod(moduli)
    radius = math.sqrt(product / 2) * _HEADROOM
    limbs = math.ceil(math.log2(2 * radius) / LIMB_BITS)
    digits = math.ceil(product.bit_length() / DIGIT_BITS)
    units = [_balanced(product // p * pow(product // p, -1, p), product) for p in moduli]
    return Basis(
        moduli=moduli,
        radius=radius,
        limb_weights=tuple(
            tuple(float(_balanced(1 << LIMB_BITS * limb, p)) for limb in range(limbs))
            for p in moduli
        ),
        crt_digits=tuple(_digits(unit, digits) for unit in units),
        product_digits=_digits(product, digits),
        quotient_weights=tuple((1 << DIGIT_BITS * digit) / product for digit in range(digits)),
    )
