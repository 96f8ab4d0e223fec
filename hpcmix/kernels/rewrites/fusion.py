"""Thread fusion: the middle one of some neighbouring indices stands for them all."""

import itertools
from functools import lru_cache
from typing import Any

from hpcmix.kernels.ir import Node
from hpcmix.kernels.program import Program
from hpcmix.kernels.rewrites.replay import Replay
from hpcmix.kernels.values import Value

FACTORS = 1, 2, 4, 8, 16


def why_not_fused(program: Program) -> str | None:
    for array in program.written:
        name = program.name_of(array)
        if "load" in program.uses(array):
            return f"{name} is updated in place, so neighbours do not share a result"
        if "atomic_add" in program.uses(array):
            return f"{name} is added into, so there is no result to copy"
        if not (program.owned(array) and program.has_fixed_places(array)):
            return f"{name} is not stored at the index itself, so its entries have no neighbours"
    return None


def leader(replay: Replay, axis: int, group: Value, factor: int) -> Value:
    """The index that stands for this group of them."""
    middle = replay.narrow("add", replay.narrow("multiply", group, factor), factor // 2)
    return replay.narrow("minimum", middle, replay.extents[axis] - 1)


class _Fusion(Replay):
    def __init__(self, program: Program, factors: tuple[int, ...]) -> None:
        super().__init__(program)
        self._factors = factors

    def index(self, axis: int) -> Value:
        group, factor = self.own_index(axis), self._factors[axis]
        return leader(self, axis, group, factor) if factor > 1 else group

    def _run(self, axis: int, start: Value, length: int) -> Value:
        ends, reach = (start.node, self.extents[axis].node), start.node.reach
        return Value(
            self.tracer, self.tracer.graph.add("run", "int", *ends, data=length, reach=reach)
        )

    def _members(self, axis: int, last: bool) -> list[Value]:
        """The subscripts that a group stores to. At the edge they repeat, which saves branches."""
        group, factor, end = self.own_index(axis), self._factors[axis], self.extents[axis] - 1
        if factor == 1:
            return [group]
        first = self.narrow("multiply", group, factor)
        if last:
            return [self._run(axis, first, factor)]
        members = (self.narrow("add", first, step) for step in range(factor))
        return [self._run(axis, self.narrow("minimum", each, end), 1) for each in members]

    def effect(self, node: Node, subscripts: list[Value], value: Value, guard: Any) -> None:
        choices = [
            self._members(old.data, last=at == len(subscripts)) if old.op == "index" else [new]
            for at, (old, new) in enumerate(zip(node.subscripts, subscripts, strict=True), 1)
        ]
        for choice in itertools.product(*choices):
            super().effect(node, list(choice), value, guard)


@lru_cache(256)
def fused(program: Program, factors: tuple[int, ...]) -> Program:
    """With a factor for each axis of the index."""
    if max(factors, default=1) == 1:
        return program
    return _Fusion(program, factors).result(fused=factors)
