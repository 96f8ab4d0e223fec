"""Every operation: its NumPy function, its CUDA spellings, and how far the two may differ.

In a spelling, {0} is the first operand, {f} is "f" in FP32, and {h} is f16x2 or bf16x2. With no
packed spelling, an operation is done in FP32 and rounded. The names that end in an underscore are
for lowering alone.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from hpcmix.kernels.fused import fma
from hpcmix.kernels.ir import WIDE_INT


class Operation(NamedTuple):
    numpy: Callable[..., Any]
    real: str | None = None
    packed: str | None = None
    whole: str | None = None
    """On integers, and on truth values if it is `logical`."""
    reach: Callable[..., int] = lambda *_: WIDE_INT
    """Of an integer result, from its operands'."""
    ulps: int = 0
    """The most by which either device is off in FP64 and FP32."""
    tests: bool = False
    """Whether the result is a truth value."""
    logical: bool = False
    rough: bool = False
    """Whether NumPy's own FP32 is accurate enough for it."""


_ROUGH = "sin", "cos", "exp", "tanh"
_SPECIAL: dict[str, Callable[..., Any]] = {
    "erf": lambda x: scipy.special.erf(x),  # which is imported only then
    "erfc": np.vectorize(math.erfc, otypes="d"),  # SciPy's loses three digits in its tail
}


def _largest(*reaches: int) -> int:
    return max(reaches)


def _total(*reaches: int) -> int:
    return sum(reaches)


def _function(name: str, cuda: str, ulps: int) -> tuple[str, Operation]:
    numpy = _SPECIAL.get(name) or getattr(np, name)
    operands = "{0}, {1}" if getattr(numpy, "nin", 1) == 2 else "{0}"
    return name, Operation(numpy, f"{cuda}{{f}}({operands})", ulps=ulps, rough=name in _ROUGH)


def _comparison(name: str, sign: str) -> tuple[str, Operation]:
    infix, packed = f"{{0}} {sign} {{1}}", f"{name}_{{h}}({{0}}, {{1}})"
    return name, Operation(getattr(np, name), infix, packed, infix, tests=True)


def _logic(name: str, sign: str) -> tuple[str, Operation]:
    infix = f"{{0}} {sign} {{1}}"
    return name, Operation(
        getattr(np, name), None, infix, infix, lambda *both: 2 * max(both), logical=True
    )


def _on_reals(name: str) -> Callable[[Any], Any]:
    return lambda x: x if x.dtype == np.int64 else getattr(np, name)(x)


def _power(base: Any, exponent: Any) -> Any:
    """A negative power of an integer is truncated."""
    if base.dtype != np.int64:
        if (half := exponent == 0.5).any():  # at some strides, NumPy then takes a square root
            base = np.where(half & ((base == 0) | (base == -np.inf)), abs(base), base)
        return np.power(base, exponent)
    return np.power(base, np.where(exponent < 0, exponent & 1, exponent)) * (
        (exponent >= 0) | (abs(base) == 1)
    )


def _rsqrt(x: Any) -> Any:
    return 1 / np.sqrt(x)


def _flushed(x: Any) -> Any:
    subnormal = abs(x) < 2.0**-126
    return x * ~subnormal if subnormal.any() else x


def _hardware(name: str, exact: Any, ulps: int) -> tuple[str, Operation]:
    """One instruction in FP32, for which subnormal numbers are zeros."""
    spelling = f"{name}_approx({{0}})"
    return f"{name}_", Operation(
        lambda x: _flushed(exact(_flushed(x))), spelling, ulps=ulps, rough=True
    )


def _on_bits(function: Callable[..., Any], spelling: str) -> Operation:
    """For 16-bit formats. No result may leave its 16 bits."""

    def numpy(*operands: Any) -> Any:
        return function(*(x.view(np.uint16) for x in operands)).view(operands[0].dtype)

    return Operation(numpy, packed=spelling)


OPERATIONS: dict[str, Operation] = {
    "add": Operation(np.add, "{0} + {1}", "add_{h}({0}, {1})", "{0} + {1}", _total),
    "subtract": Operation(np.subtract, "{0} - {1}", "sub_{h}({0}, {1})", "{0} - {1}", _total),
    "multiply": Operation(np.multiply, "{0} * {1}", "mul_{h}({0}, {1})", "{0} * {1}", int.__mul__),
    "fma_": Operation(fma, "fma{f}({0}, {1}, {2})", "fma_{h}({0}, {1}, {2})"),
    "divide": Operation(np.divide, "{0} / {1}"),
    "negative": Operation(np.negative, "-{0}", "neg_{h}({0})", "-{0}", _largest),
    "absolute": Operation(np.absolute, "fabs{f}({0})", "abs_{h}({0})", "abs({0})", _largest),
    "minimum": Operation(
        np.minimum, "minimum({0}, {1})", "min_{h}({0}, {1})", "min({0}, {1})", _largest
    ),
    "maximum": Operation(
        np.maximum, "maximum({0}, {1})", "max_{h}({0}, {1})", "max({0}, {1})", _largest
    ),
    "copysign": Operation(np.copysign, "copysign{f}({0}, {1})", "choose(SIGNS, {1}, {0})"),
    "where": Operation(
        np.where,
        "{0} ? {1} : {2}",
        "choose({0}, {1}, {2})",
        "{0} ? {1} : {2}",
        _largest,
        logical=True,
    ),
    "floor_divide": Operation(
        np.floor_divide, "floor_divide({0}, {1})", None, "floor_divide({0}, {1})", lambda a, _: a
    ),
    "remainder": Operation(
        np.remainder, "modulo({0}, {1})", None, "modulo({0}, {1})", lambda _, b: b
    ),
    "left_shift": Operation(np.left_shift, whole="left_shift({0}, {1})"),
    "right_shift": Operation(np.right_shift, whole="right_shift({0}, {1})", reach=lambda a, _: a),
    **dict(map(_logic, ("bitwise_and", "bitwise_or", "bitwise_xor"), "&|^")),
    **dict(map(_comparison, ("less", "less_equal", "equal", "not_equal"), ("<", "<=", "==", "!="))),
    "power": Operation(_power, "pow{f}({0}, {1})", None, "whole_power({0}, {1})", ulps=5),
    "fmod": Operation(np.fmod, "fmod{f}({0}, {1})", None, "whole_fmod({0}, {1})", lambda a, _: a),
    **{
        name: Operation(_on_reals(name), f"{name}{{f}}({{0}})", None, "{0}", _largest)
        for name in ("floor", "ceil", "trunc")
    },
    **dict(_function(name, name, 0) for name in ("sqrt", "rint")),
    **dict(
        _function(*row)
        for row in [
            ("exp", "exp", 3),
            ("exp2", "exp2", 3),
            ("expm1", "expm1", 3),
            ("log", "log", 2),
            ("log2", "log2", 2),
            ("log10", "log10", 3),
            ("log1p", "log1p", 2),
            ("cbrt", "cbrt", 2),
            ("hypot", "hypot", 4),
            ("sin", "sin", 3),
            ("cos", "cos", 3),
            ("tan", "tan", 5),
            ("arcsin", "asin", 3),
            ("arccos", "acos", 3),
            ("arctan", "atan", 3),
            ("arctan2", "atan2", 4),
            ("sinh", "sinh", 4),
            ("cosh", "cosh", 3),
            ("tanh", "tanh", 3),
            ("erf", "erf", 4),
            ("erfc", "erfc", 10),
        ]
    ),
    "rsqrt": Operation(_rsqrt, "rsqrt{f}({0})", ulps=3),
    **dict(
        _hardware(*row)
        for row in [
            ("rcp", np.reciprocal, 2),
            ("sqrt", np.sqrt, 2),
            ("rsqrt", _rsqrt, 3),
            ("ex2", np.exp2, 3),
            ("lg2", np.log2, 4),
            ("sin", np.sin, 10),
            ("cos", np.cos, 10),
        ]
    ),
    "and_": _on_bits(np.bitwise_and, "{0} & {1}"),
    "plus_": _on_bits(np.add, "{0} + {1}"),
    "minus_": _on_bits(np.subtract, "{0} - {1}"),
    "up_": _on_bits(np.left_shift, "shift_up({0}, {1})"),
    "down_": _on_bits(np.right_shift, "shift_down({0}, {1})"),
}
