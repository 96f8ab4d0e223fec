"""Evenly spaced integers, which are not written out so that they can subscript as slices."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hpcmix.kernels.evaluate.arithmetic import Vector
from hpcmix.kernels.operations import OPERATIONS

_LARGEST = 2**62  # nothing under it has wrapped


class Line(NamedTuple):
    axis: int
    """Of a tile, counted from the end as broadcasting does."""
    first: int
    last: int
    step: int = 1


def dense(value: Any) -> Vector:
    """Of a Line or a Vector."""
    if type(value) is not Line:
        return value  # type: ignore[no-any-return]
    axis, first, last, step = value
    counted = np.arange(first, last + 1) if step == 1 else np.arange((last - first) // step + 1)
    return (counted if step == 1 else first + step * counted).reshape(-1, *(1,) * (-1 - axis))


def _within_a_period(line: Line, period: int) -> tuple[int, int] | None:
    if period > 0 and line.first // period == line.last // period:
        return 1, -(line.first // period) * period
    return None


def _at_most(line: Line, bound: int) -> tuple[int, int] | None:
    return (1, 0) if max(line.first, line.last) <= bound else None


def _at_least(line: Line, bound: int) -> tuple[int, int] | None:
    return (1, 0) if min(line.first, line.last) >= bound else None


_Rule = Callable[[Line, int], tuple[int, int] | None]

RULES: dict[str, tuple[_Rule, _Rule]] = {
    "add": (lambda _, n: (1, n),) * 2,
    "subtract": (lambda _, n: (1, -n), lambda _, n: (-1, n)),
    "multiply": (lambda _, n: (n, 0) if n else None,) * 2,
    "remainder": (_within_a_period, lambda *_: None),
    "minimum": (_at_most, _at_most),
    "maximum": (_at_least, _at_least),
}
"""The factor and the shift that a number gives a line on its left, and one on its right."""


def combined(op: str, left: Any, right: Any) -> Line | Vector:
    """One of the RULES, on integers that may be lines."""
    reflected = type(left) is not Line
    line, other = (right, left) if reflected else (left, right)
    with_number = type(line) is Line and type(other) is not Line and not other.ndim
    if with_number and (found := RULES[op][reflected](line, int(other))):
        factor, shift = found
        first, last = line.first * factor + shift, line.last * factor + shift
        if abs(first) + abs(last) + abs(step := line.step * factor) < _LARGEST:
            return Line(line.axis, first, last, step)
    return OPERATIONS[op].numpy(dense(left), dense(right))  # type: ignore[no-any-return]
