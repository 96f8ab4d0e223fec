"""The "fast" policy: FP32 functions by the hardware's approximations. Subnormals count as zero."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcmix.kernels.values import Value

_ROUNDER = 1.5 * 2**23  # adding it leaves no fraction
_WITHIN_A_TURN = "arcsin", "arccos", "arctan", "arctan2"


def fma(a: Any, b: Any, c: Any) -> Value:
    builder = next(each.builder for each in (a, b, c) if isinstance(each, Value))
    return builder.apply("fma_", a, b, c)


def is_one(x: Value) -> bool:
    return bool(x.node.op == "const" and x.node.data == 1)


def times(a: Value, b: Value) -> Value:
    return b if is_one(a) else a * b


def reduced(angle: Value) -> Value:
    """Less whole turns. Beyond 10⁶, as FP32 loses the phase, some may be left."""
    source = angle.node
    while source.op == "cast":
        source = source.args[0]
    if source.op in _WITHIN_A_TURN:
        return angle
    turns, high = fma(angle, 1 / math.tau, _ROUNDER) - _ROUNDER, float(np.float32(math.tau))
    return fma(turns, high - math.tau, fma(turns, -high, angle))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "divide": lambda a, b: times(a, b.call("rcp_", b)),
    "sqrt": lambda x: x.call("sqrt_", x),
    "rsqrt": lambda x: x.call("rsqrt_", x),
    "exp2": lambda x: x.call("ex2_", x),
    "exp": lambda x: x.call("ex2_", x * math.log2(math.e)),
    "log2": lambda x: x.call("lg2_", x),
    "log": lambda x: x.call("lg2_", x) * math.log(2),
    "sin": lambda x: x.call("sin_", reduced(x)),
    "cos": lambda x: x.call("cos_", reduced(x)),
}
