"""Tracing a program again from its nodes. A rewrite overrides what it changes."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from hpcmix.kernels.ir import EFFECTS, Loop, Node, pruned
from hpcmix.kernels.program import Program
from hpcmix.kernels.signature import Argument
from hpcmix.kernels.trace import Tracer, active
from hpcmix.kernels.values import Value


def array_argument(name: str, dtype: Any, ndim: int, bits: int = 0) -> Argument:
    return Argument(name, "array", None, dtype, ndim, bits=bits)


def both(*tests: Any) -> Any:
    """Of traced truth values. True stays a constant, which lets stores be vectors."""
    traced = [test for test in tests if test is not True]
    return reduce(operator.and_, traced) if traced else True


class Replay:
    """`extra` are arguments that follow the program's own, and `written` are places among them."""

    def __init__(
        self,
        program: Program,
        extra: Sequence[Argument] = (),
        written: Iterable[int] = (),
        rank: int | None = None,
    ) -> None:
        self.program, own = program, program.signature.arguments
        added = (each._replace(same_as=at) for at, each in enumerate(extra, len(own)))
        self.signature = program.signature._replace(arguments=(*own, *added))
        outputs = frozenset({*program.written, *(len(own) + at for at in written)})
        self.tracer = Tracer(self.signature, rank or program.rank, outputs)
        self.tracer.line = program.accesses[0].line
        self.arguments = self.tracer.stand_ins(self.signature)
        self.extra = self.arguments[len(own) :]
        self.extents = [self.arguments[program.over].shape[axis] for axis in program.axes]
        self.done: dict[Node, Node] = {}

    def own_index(self, axis: int) -> Value:
        return self.tracer.leaf("index", "int", axis, self.tracer.size_reach, axis)

    def narrow(self, name: str, *operands: Any, reach: int | None = None) -> Value:
        """An integer operation whose result is known to be within `reach`, or within a size."""
        nodes = [self.tracer.node(each) for each in operands]
        known = reach or self.tracer.size_reach
        return Value(self.tracer, self.tracer.graph.add(name, "int", *nodes, reach=known))

    def index(self, axis: int) -> Value:
        return self.own_index(axis)

    def load(self, node: Node, subscripts: list[Value]) -> Value:
        found: Value = self.arguments[node.data][tuple(subscripts)]
        return found

    def effect(self, node: Node, subscripts: list[Value], value: Value, guard: Any) -> None:
        self.write(node.op, self.arguments[node.data], subscripts, value, guard)

    def write(self, op: str, array: Any, subscripts: Sequence[Any], value: Any, guard: Any) -> None:
        self.tracer.guards.append(guard)
        array.write(op, tuple(subscripts), value)
        self.tracer.guards.pop()

    def start(self) -> None:
        """Before the first node."""

    def copy_of(self, node: Node) -> Value:
        return Value(self.tracer, self.done[node])

    def loop_result(self, result: Node) -> Node:
        return result

    def loop(self, old: Loop) -> Loop:
        graph, done = self.tracer.graph, self.done
        with graph.looping(done[old.count]) as loop:
            done[old.counter] = loop.counter
            for node in old.carried:
                done[node] = graph.variable("carried", node.type, reach=node.reach)
            self.copy(old.body)
        loop.inits, loop.carried, loop.nexts = (
            [done[node] for node in nodes] for nodes in (old.inits, old.carried, old.nexts)
        )
        return loop

    def copy(self, body: list[Node]) -> None:
        tracer, graph, done = self.tracer, self.tracer.graph, self.done
        for node in body:
            tracer.line = graph.line = node.line or tracer.line
            args = [done[arg] for arg in node.args]
            values = list(map(self.copy_of, node.args))
            if node.op == "index":
                done[node] = self.index(node.data).node
            elif node.op == "load":
                done[node] = self.load(node, values).node
            elif node.op in EFFECTS:
                guard = True if args[-1].op == "const" else values[-1]
                self.effect(node, values[:-2], values[-2], guard)
            elif node.op == "loop":
                done[node] = graph.pin("loop", "", data=self.loop(node.data))
            elif node.op == "result":
                result = graph.pin("result", node.type, *args, data=node.data, reach=node.reach)
                done[node] = self.loop_result(result)
            else:
                done[node] = graph.add(node.op, node.type, *args, data=node.data, reach=node.reach)

    def result(self, **changes: Any) -> Program:
        token = active.set(self.tracer)
        try:
            self.start()
            self.copy(self.program.body)
        finally:
            active.reset(token)
        body = pruned(self.tracer.graph.body, set())
        return replace(self.program, signature=self.signature, body=body, **changes)
