"""Selective discarding of atomics: which adds are contended, and a program without them.

A sample of the indices makes those adds instead, with a weight. Where many adds meet in an entry
they cost most, and a sample of them loses least.
"""

import math
from functools import lru_cache
from typing import Any

from hpcmix.kernels.binding import Binding
from hpcmix.kernels.ir import Node
from hpcmix.kernels.program import Program
from hpcmix.kernels.rewrites.replay import Replay
from hpcmix.kernels.values import Value

_LEAST_KEPT = 16  # adds for each entry, on average


def _contention(binding: Binding, array: int) -> float:
    adds = binding.tally(lambda node: node.op == "atomic_add" and node.data == array)
    return adds / max(math.prod(binding.values[array].shape), 1)


def contended(binding: Binding, stride: int) -> tuple[int, ...]:
    """The totals that can spare all but one in so many of their adds."""
    totals = binding.program.totals if stride > 1 else []
    return tuple(at for at in totals if _contention(binding, at) >= _LEAST_KEPT * stride)


def why_not_discarded(binding: Binding, stride: int) -> str | None:
    if not (totals := binding.program.totals):
        return "no entry is added to by several indices"
    if not contended(binding, stride):
        most = max(_contention(binding, at) for at in totals)
        return f"an entry gets only {most:.3g} adds on average, which is too few to spare any"
    return None


class _Discarding(Replay):
    def __init__(self, program: Program, arrays: tuple[int, ...]) -> None:
        super().__init__(program)
        self._arrays = arrays

    def effect(self, node: Node, subscripts: list[Value], value: Value, guard: Any) -> None:
        if node.data not in self._arrays:
            super().effect(node, subscripts, value, guard)


@lru_cache(256)
def without(program: Program, arrays: tuple[int, ...]) -> Program:
    """The adds to these arrays go, and with them all that only they needed."""
    return _Discarding(program, arrays).result() if arrays else program
