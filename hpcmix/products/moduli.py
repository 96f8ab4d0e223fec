"""The moduli of Ozaki scheme II, and the constants that both back ends derive from them."""

import math
from dataclasses import dataclass
from functools import cache

# By the number of parts that an entry has. Modulo each of the complex ones, -1 has a square root
# s, so re + s·im and re - s·im multiply separately: two products a modulus.
MODULI = {
    1: (
        *(256, 255, 253, 251, 247, 241, 239, 233, 229, 227),
        *(223, 217, 211, 199, 197, 193, 191, 181, 179, 173),
    ),
    2: (
        *(241, 233, 229, 221, 205, 197, 193, 181, 173, 157, 149),
        *(137, 113, 109, 101, 97, 89, 73, 61, 53, 37, 29),
    ),
}

# Results are rebuilt in digits whose weighted sums are exact in FP64: their count and width.
_NARROW, _WIDE = (3, 38), (4, 39)

# Keeps every result clear of ±P/2, so that an estimate of its quotient by P rounds correctly.
_HEADROOM = 1 - 2.0**-20

Digits = tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Basis:
    """The first few moduli, with product P."""

    moduli: tuple[int, ...]
    radius: float
    """Just under √(P/2): the dot product of two integer rows with smaller norms cannot wrap."""
    wide: bool
    """Whether the kernels need their wider arithmetic."""
    mixes: tuple[tuple[tuple[int, ...], ...], ...]
    """[modulus][plane][part]: what each part of an entry is multiplied by, in each plane."""
    radix: float
    crt_digits: tuple[tuple[Digits, ...], ...]
    """[modulus][part]: the weight of the planes' sum (real part) or difference (imaginary)."""
    product_digits: Digits
    """P."""
    quotient_weights: Digits
    """[digit]: radix^digit / P."""


def balanced(value: int, modulus: int) -> int:
    """The residue of least magnitude."""
    return (value + modulus // 2) % modulus - modulus // 2


def _digits(value: int, count: int, bits: int) -> Digits:
    """Signed digits, lowest first. The last takes whatever is left."""
    digits = []
    for _ in range(count - 1):
        digits.append(balanced(value, 1 << bits))
        value = (value - digits[-1]) >> bits
    return tuple(map(float, [*digits, value]))


def _mix(p: int, parts: int) -> tuple[tuple[int, ...], ...]:
    if parts == 1:
        return ((1,),)
    root = next(s for s in range(p) if (s * s + 1) % p == 0)
    return (1, root), (1, -root)


@cache
def basis(count: int, parts: int) -> Basis:
    moduli = MODULI[parts][:count]
    product = math.prod(moduli)
    wide = product.bit_length() > math.prod(_NARROW)
    digits, bits = _WIDE if wide else _NARROW
    mixes = tuple(_mix(p, parts) for p in moduli)

    def weight(p: int, factor: int) -> Digits:
        """The integer that is 1/factor modulo p, and 0 modulo the others."""
        others = product // p
        return _digits(balanced(others * pow(others * factor, -1, p), product), digits, bits)

    return Basis(
        moduli=moduli,
        radius=math.sqrt(product / 2) * _HEADROOM,
        wide=wide,
        mixes=mixes,
        radix=2.0**bits,
        crt_digits=tuple(
            tuple(weight(p, parts * factor) for factor in mix[0])
            for p, mix in zip(moduli, mixes, strict=True)
        ),
        product_digits=_digits(product, digits, bits),
        quotient_weights=tuple((1 << bits * digit) / product for digit in range(digits)),
    )
