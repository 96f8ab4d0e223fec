"""A count of a call's work. It ranks variants where there is no GPU to time them."""

from functools import lru_cache

from hpcmix.core.formats import DTYPES
from hpcmix.kernels import fast
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.ir import ACCESSES, Node
from hpcmix.kernels.operations import OPERATIONS

_BYTE, _INTEGER, _FUNCTION, _FAST_FUNCTION = 1.0, 0.25, 20.0, 4.0  # in FP64 operations


@lru_cache(256)
def work(binding: Binding, format: str = "fp64", math: str = "accurate") -> float:
    arguments = binding.program.signature.arguments

    def weight(node: Node) -> float:
        if node.op in ACCESSES and any(isinstance(cause, int) for cause in node.varies):
            array, runs = arguments[node.data], (s.data for s in node.subscripts if s.op == "run")
            return float(_BYTE * (array.bits / 8 or array.dtype.itemsize) * max(runs, default=1))
        if node.op not in OPERATIONS or node.type != "real":
            return _INTEGER
        quick = node.op in fast.FUNCTIONS and math != "accurate" and format != "fp64"
        slow = OPERATIONS[node.op].ulps or node.op in fast.FUNCTIONS
        return (_FAST_FUNCTION if quick else _FUNCTION if slow else 1) * DTYPES[format].itemsize / 8

    return binding.tally(weight)
