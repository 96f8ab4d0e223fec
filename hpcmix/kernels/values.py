"""What a kernel's Python function computes with: values that write down what is done to them."""

import operator
from collections.abc import Callable
from functools import reduce
from numbers import Integral, Real
from typing import Any, NoReturn, Protocol

import numpy as np

from hpcmix.core.errors import InputError
from hpcmix.kernels.ir import Graph, Node
from hpcmix.kernels.operations import OPERATIONS

_MOST_MULTIPLIED = 4  # larger powers would lose more than pow does

_OPERANDS = {"where": 3, "clip": 3, "round": 1}

_HOW_TO_BRANCH = (
    "Python cannot branch on a value that differs by index or by call: use np.where(condition, a, "
    "b), np.minimum or np.maximum, and &, | or ~ for and, or and not"
)
_HOW_TO_COUNT = (
    "a traced value cannot be a Python integer: loop with hpcmix.loop(n, body, init) or "
    "hpcmix.sum(n, term), and pass any array that it indexes as an argument"
)
_HOW_TO_COMPUTE = (
    "a traced value cannot be a Python number: use NumPy's functions, such as np.exp for math.exp, "
    "and x.astype(int) for int(x)"
)


class Builder(Protocol):
    graph: Graph

    def apply(self, name: str, *operands: Any) -> "Value":
        """A row of OPERATIONS, on values and Python numbers."""

    def value(self, operand: Any, type: str) -> "Value":
        """A value or a Python number, in this type."""


def _operator(name: str, reflected: bool = False) -> Callable[..., "Value"]:
    def method(self: "Value", *others: Any) -> "Value":
        return self.call(name, *((*others, self) if reflected else (self, *others)))

    return method


def _operators(name: str) -> tuple[Callable[..., "Value"], Callable[..., "Value"]]:
    return _operator(name), _operator(name, reflected=True)


def _refusal(message: str) -> Callable[..., NoReturn]:
    def method(*_: Any, **__: Any) -> NoReturn:
        raise InputError(message)

    return method


class Value:
    def __init__(self, builder: Builder, node: Node) -> None:
        self.builder, self.node = builder, node
        self.scope = set(builder.graph.open)
        """The loops that it was made in."""

    def call(self, name: str, *operands: Any) -> "Value":
        if name in _COMPOSED:
            return _COMPOSED[name](self.builder.apply, *operands)
        if name not in OPERATIONS:
            known = sorted({*OPERATIONS, *_COMPOSED} - {"rsqrt"})
            offered = ", ".join(each for each in known if not each.endswith("_"))
            raise InputError(f"kernels have no {name}: write it with {offered}, or hpcmix.sum")
        return self.builder.apply(name, *operands)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise InputError(f"in a kernel, call np.{ufunc.__name__} with its operands alone")
        return self.call(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> "Value":
        if options or len(operands) != _OPERANDS.get(function.__name__, len(operands)):
            raise InputError(f"in a kernel, call np.{function.__name__} with its operands alone")
        return self.call(function.__name__, *operands)

    def astype(self, kind: Any) -> "Value":
        """To `int` by truncation, to `float`, or to `bool`. The plan sets a float's precision."""
        if kind is bool:
            return self != 0
        if kind not in (int, float, np.int64):
            raise InputError(
                f"astype({getattr(kind, '__name__', kind)}) would fix a precision: give int, float "
                "or bool, and choose precisions with a Split"
            )
        return self.builder.value(self, "real" if kind is float else "int")

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("power")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("left_shift")
    __rshift__, __rrshift__ = _operators("right_shift")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("invert")

    __bool__ = _refusal(_HOW_TO_BRANCH)
    __index__ = __array__ = __hash__ = _refusal(_HOW_TO_COUNT)
    __float__ = __int__ = __round__ = __floor__ = __ceil__ = _refusal(_HOW_TO_COMPUTE)


def _power(apply: Callable[..., Value], base: Any, exponent: Any) -> Value:
    """Small whole and half powers are multiplied out. x ** -0.5 is one instruction."""
    if not isinstance(exponent, Real):
        return apply("power", base, exponent)
    number = float(exponent)
    if number < 0 or not isinstance(exponent, Integral):
        base = base.astype(float)
    if number in (0.5, -0.5, -1.5):
        root = apply("sqrt" if number > 0 else "rsqrt", base)
        return root * root * root if number == -1.5 else root
    if number % 1 or not 0 < abs(number) <= _MOST_MULTIPLIED:
        return apply("power", base, exponent)
    product: Value = reduce(operator.mul, [base] * int(abs(number)))
    return product if number > 0 else 1.0 / product


def _clipped(apply: Callable[..., Value], x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else apply("maximum", x, low)
    return x if high is None else apply("minimum", x, high)


def _truth(apply: Callable[..., Value], x: Any) -> Any:
    return x if isinstance(x, Value) and x.node.type == "bool" else x != 0


_COMPOSED: dict[str, Callable[..., Value]] = {
    "power": _power,
    "clip": _clipped,
    "where": lambda apply, test, a, b: apply("where", _truth(apply, test), a, b),
    "greater": lambda apply, a, b: apply("less", b, a),
    "greater_equal": lambda apply, a, b: apply("less_equal", b, a),
    "logical_and": lambda apply, a, b: _truth(apply, a) & _truth(apply, b),
    "logical_or": lambda apply, a, b: _truth(apply, a) | _truth(apply, b),
    "logical_xor": lambda apply, a, b: _truth(apply, a) ^ _truth(apply, b),
    "logical_not": lambda apply, x: _truth(apply, x) ^ True,
    "invert": lambda _, x: x ^ (True if x.node.type == "bool" else -1),
    "round": lambda apply, x: apply("rint", x) if x.node.type == "real" else x,
    "positive": lambda _, x: x,
    "fabs": lambda _, x: abs(x.astype(float)),
    "square": lambda _, x: x * x,
    "reciprocal": lambda _, x: 1.0 / x,
    "sign": lambda apply, x: apply("where", x > 0, 1, apply("where", x < 0, -1, x)),
    "isnan": lambda _, x: x != x,
    "isinf": lambda _, x: abs(x) == np.inf,
    "isfinite": lambda _, x: abs(x) < np.inf,
}
