"""A program in which a warp shares each index's sums, for when indices are few and sums are long.

It takes one more array, which is not read, with the old index's extents and then WARP.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from hpcmix.kernels.ir import EFFECTS, WARP, Loop, Node, walk
from hpcmix.kernels.program import Program
from hpcmix.kernels.rewrites.replay import Replay, array_argument, both
from hpcmix.kernels.values import Value


def can_spread(program: Program) -> bool:
    loops = [node for node in program.body if node.op == "loop"]
    sums = all(not (node.data.carried or node.data.count.varies) for node in loops)
    reread = any("load" in program.uses(array) for array in program.written)
    return sums and not reread and not any(node.op in EFFECTS for node in walk(loops))


class _Spreading(Replay):
    def __init__(self, program: Program) -> None:
        rank = program.rank + 1
        super().__init__(program, [array_argument("lanes", np.dtype(bool), rank)], rank=rank)
        self._lane = self.own_index(program.rank)

    def loop(self, old: Loop) -> Loop:
        if self.tracer.graph.open:
            return super().loop(old)
        count = self.copy_of(old.count)
        with self.tracer.graph.looping((-(-count // WARP)).node) as loop:
            turn = Value(self.tracer, loop.counter) * WARP + self._lane
            self.done[old.counter] = turn.node
            self.copy(old.body)
            terms = map(self.copy_of, old.nexts)
            loop.nexts = [turn.call("where", turn < count, term, 0).node for term in terms]
        return loop

    def loop_result(self, result: Node) -> Node:
        graph = self.tracer.graph
        return (
            result if graph.open else graph.pin("across", result.type, result, reach=result.reach)
        )

    def effect(self, node: Node, subscripts: list[Value], value: Value, guard: Any) -> None:
        super().effect(node, subscripts, value, both(guard, self._lane == 0))


@lru_cache(256)
def spread(program: Program) -> Program:
    """For FP64, and launches of width 1."""
    over = len(program.signature.arguments)
    return _Spreading(program).result(over=over, axes=tuple(range(program.rank + 1)))
