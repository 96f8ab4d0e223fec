"""The "approximate" policy: functions of 16-bit values, from bit tricks and short polynomials.

They are written in the kernel language, so both back ends give the same bits. Operands that are
subnormal count as zero in log, sqrt, rsqrt and the reciprocal.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from hpcmix.core.formats import DTYPES, rounded
from hpcmix.kernels.fast import fma, is_one, reduced
from hpcmix.kernels.values import Value

_TANH_END = 3.5


def _limits(x: Value) -> Any:
    return ml_dtypes.finfo(DTYPES[x.node.type])  # type: ignore[no-untyped-call]


def _bits(x: Value, pattern: int) -> Value:
    """The constant that has these bits in the format of x."""
    number = float(np.uint16(pattern).view(DTYPES[x.node.type]))
    return x.builder.value(number, x.node.type)


def _pattern(x: Value, number: float) -> int:
    return int(rounded(number, x.node.type).view(np.uint16))


def _where(test: Value, a: Any, b: Any) -> Value:
    return test.builder.apply("where", test, a, b)


@cache
def _fit(function: Callable[[Any], Any], low: float, high: float, degree: int) -> list[float]:
    fitted = Chebyshev.interpolate(function, degree, (low, high))
    return [float(each) for each in fitted.convert(kind=Polynomial).coef[::-1]]


def _horner(x: Value, coefficients: list[float]) -> Value:
    total: Any = coefficients[0]
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total  # type: ignore[no-any-return]


def _clip(x: Value, low: float, high: float) -> Value:
    return x.call("clip", x, low, high)


def _exp_slope(r: Any) -> Any:
    return np.expm1(r) / r


def exp(x: Value) -> Value:
    """exp(r)·2ʰ·2ʰ for x = r + 2h·ln 2. Two factors overflow and underflow as they should."""
    limits = _limits(x)
    bias, step = limits.maxexp - 1, 2 * math.log(2)
    given, least = x, -(min(bias, 64) - 1) * step
    x = _clip(x, least, (bias + 1.4) * step / 2)
    rounder = 1.5 * 2**limits.nmant
    shifted = fma(x, 1 / step, rounder)
    h, high = shifted - rounder, float(rounded(step, x.node.type))
    r = fma(h, high - step, fma(h, -high, x))
    exponent = x.call("minus_", shifted, _bits(x, _pattern(x, rounder) - bias))
    scale = x.call("up_", exponent, _bits(x, limits.nmant))
    result = _horner(r, [*_fit(_exp_slope, -0.75, 0.8, 3), 1.0]) * scale * scale
    return _where(given < least, 0.0, result) if x.node.type == "bf16" else result


def _log_slope(f: Any) -> Any:
    return np.log1p(f) / f


def _positive_only(x: Value, result: Value, at_zero: float, at_infinity: float) -> Value:
    beyond = _where(x == math.inf, at_infinity, math.nan)
    result = _where(abs(x) < float(_limits(x).tiny), at_zero, result)
    return _where((x > -float(_limits(x).tiny)) & (x < math.inf), result, beyond)


def log(x: Value) -> Value:
    """e·ln 2 + log(m), with m between 3/4 and 3/2 so that nothing cancels near 1."""
    limits, one = _limits(x), _pattern(x, 1.0)
    lifted = x.call("plus_", abs(x), _bits(x, one - _pattern(x, 0.75)))
    power = x.call("and_", lifted, _bits(x, _pattern(x, math.inf)))
    f = x.call("minus_", x.call("plus_", abs(x), _bits(x, one)), power) - 1.0
    steps = x.call("down_", power, _bits(x, limits.nmant))  # of the least subnormal
    e = fma(steps * 1024.0, 1 / (1024 * float(limits.smallest_subnormal)), 1.0 - limits.maxexp)
    result = fma(e, math.log(2), _horner(f, _fit(_log_slope, -0.25, 0.5, 3)) * f)
    return _positive_only(x, result, -math.inf, math.inf)


def _root(x: Value) -> Value:
    """1/√x for a normal x: half the exponent, negated, and one step of Newton's."""
    start = _pattern(x, 1.0) * 3 // 2 - round(0.0676 * 2 ** _limits(x).nmant)
    y = x.call("minus_", _bits(x, start), x.call("down_", abs(x), _bits(x, 1)))
    return fma(fma(x * y, y * -0.5, 0.5009), y, y)


def rsqrt(x: Value) -> Value:
    return _positive_only(x, _root(x), math.inf, 0.0)


def sqrt(x: Value) -> Value:
    return _positive_only(x, x * _root(x), 0.0, math.inf)


def reciprocal(x: Value) -> Value:
    """The exponent negated, and one step of third order. Subnormal results are zero."""
    limits = _limits(x)
    start = 2 * _pattern(x, 1.0) - round(0.101 * 2**limits.nmant)
    size = x.call("minimum", abs(x), 1 / float(limits.tiny))
    y = x.call("minus_", _bits(x, start), _where(size == size, size, 1.0))
    miss = fma(-size, y, 1.0)
    y = fma(fma(miss, miss, miss), y, y)
    y = _where(abs(x) > 1 / float(limits.tiny), 0.0, y)
    return x.call("copysign", _where(size < float(limits.tiny), math.inf, y), x)


def _quarter_wave(square: Any) -> Any:
    return np.sinc(np.sqrt(square) / math.pi)


def _sine(angle: Value, narrow: str) -> Value:
    """Of an FP32 angle within a quarter turn."""
    x = _clip(angle.builder.value(angle, narrow), -math.pi / 2, math.pi / 2)
    return _clip(_horner(x * x, _fit(_quarter_wave, 0.0, math.pi**2 / 4, 2)) * x, -1.0, 1.0)


def _turned(x: Value) -> Value:
    """Sixteen bits cannot reduce a large angle, so that is done in FP32."""
    return reduced(x.builder.value(x, "fp32"))


def sin(x: Value) -> Value:
    angle = _turned(x)
    nearer = x.call("minimum", abs(angle), math.pi - abs(angle))
    return _sine(nearer * x.call("copysign", 1.0, angle), x.node.type)


def cos(x: Value) -> Value:
    return _sine(math.pi / 2 - abs(_turned(x)), x.node.type)


def _tanh_slope(u: Any) -> Any:
    size = (u + 1) * _TANH_END / 2
    return np.tanh(size) / size


def tanh(x: Value) -> Value:
    x = _clip(x, -_TANH_END, _TANH_END)
    slope = _horner(fma(abs(x), 2 / _TANH_END, -1.0), _fit(_tanh_slope, -1.0, 1.0, 6))
    return _clip(slope * x, -1.0, 1.0)


def _arc_over_root(size: Any) -> Any:
    return np.arccos(size) / np.sqrt(1 - size)


def _arc(x: Value) -> Value:
    """acos |x|."""
    return sqrt(1.0 - abs(x)) * _horner(abs(x), _fit(_arc_over_root, 0.0, 1.0, 2))


def arccos(x: Value) -> Value:
    return _where(x < 0.0, math.pi - _arc(x), _arc(x))


def arcsin(x: Value) -> Value:
    near_zero = fma(x * x * x, 0.1875, x)
    return _where(abs(x) < 0.5, near_zero, x.call("copysign", math.pi / 2 - _arc(x), x))


def _divide(a: Value, b: Value) -> Value:
    """A reciprocal may be too small for 16 bits though the quotient is not."""
    if is_one(a):
        return reciprocal(b)
    return a.builder.value(a / a.builder.value(b, "fp32"), a.node.type)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "divide": _divide,
    **{each.__name__: each for each in (exp, log, sqrt, rsqrt, sin, cos, tanh, arcsin, arccos)},
}
