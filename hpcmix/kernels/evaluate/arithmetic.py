"""What a node computes from its operands alone. The caller ignores NumPy's warnings."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import scipy

from hpcmix.core.formats import BYTES, HALVES, rounded
from hpcmix.kernels.ir import WIDE_INT, Node
from hpcmix.kernels.operations import OPERATIONS

Vector = npt.NDArray[Any]
"""It broadcasts to a value for each index of a tile."""

_DIRECT = {
    "real": np.float64,
    "fp64": np.float64,
    "fp32": np.float32,
    "int": np.int64,
    "bool": np.bool_,
    "mask": np.bool_,
}


def _truncated(values: Vector) -> Vector:
    try:
        with np.errstate(invalid="raise"):
            return values.astype(np.int64)
    except FloatingPointError:
        fits = abs(values) < WIDE_INT
        inside = np.where(fits, values, 0).astype(np.int64)
        return np.where(fits, inside, np.where(values > 0, WIDE_INT - 1, -WIDE_INT))


def converted(given: Any, type: str) -> Vector:
    """Floats become integers by truncation. Those too large saturate, and NaN gives the least."""
    values = np.asarray(given)
    if type in HALVES or type in BYTES:
        return rounded(values, type)
    if type == "int" and values.dtype.kind == "f":
        return _truncated(values)
    return values.astype(_DIRECT[type], copy=False)


def function_of(node: Node) -> Callable[..., Vector]:
    """A function that is not `rough` is computed in FP64, and rounded once."""
    if node.op == "const":
        return partial(converted, node.data, node.type)
    if node.op == "cast":
        return partial(converted, type=node.type)
    operation, type = OPERATIONS[node.op], node.type
    function = operation.numpy
    if (
        not operation.ulps
        or type in ("int", "real", "fp64")
        or (operation.rough and type == "fp32")
    ):
        return function
    if isinstance(function, np.vectorize):  # SciPy's loses only digits that are rounded away
        function = getattr(scipy.special, node.op)
    return lambda *operands: converted(function(*(x.astype(float) for x in operands)), type)
