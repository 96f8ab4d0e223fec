"""Giving a traced program a precision: formats, casts, fused products, and a policy's functions.

Loads, constants and scalars take the compute format. Sums and large integers are at least FP32, and
an operation takes the widest format among its operands. What a loop's count comes from is FP64.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from hpcmix.core.errors import AccuracyError
from hpcmix.core.formats import BYTES, DTYPES, FORMATS, HALVES, rounded
from hpcmix.core.split import Compute, Math
from hpcmix.kernels import approximate, fast
from hpcmix.kernels.ir import (
    EFFECTS,
    MEMORY,
    RUNS,
    WIDE_INT,
    Graph,
    Loop,
    Node,
    inputs,
    pruned,
    walk,
)
from hpcmix.kernels.operations import OPERATIONS
from hpcmix.kernels.program import Program
from hpcmix.kernels.values import Value

_EXACT_IN_HALVES = 256


@dataclass(frozen=True, eq=False)
class Lowered:
    program: Program
    compute: Compute
    math: Math
    body: list[Node]

    @cached_property
    def uniforms(self) -> list[Node]:
        return [node for node in self.body if node.op == "uniform"]


def check_fits(value: float, format: str, line: str) -> None:
    narrow = float(rounded(value, format))
    if (np.isinf(narrow) and np.isfinite(value)) or (value and not narrow):
        raise AccuracyError(
            f"{line}: {value:g} {'overflows' if narrow else 'vanishes in'} {format}: rescale the "
            "problem, or use a format with more range"
        )


def _next_format(source: str, target: str) -> str:
    """The hardware converts to and from FP32, and from FP8 to FP16."""
    if source == "mask" or (target == "mask" and source != "bool"):
        return "bool"
    if source in BYTES:
        return "fp16"
    narrow = source in HALVES or target in (*HALVES, *BYTES)
    return "fp32" if narrow and source != "fp32" else target


class _Lowering:
    def __init__(self, program: Program, compute: Compute, math: Math) -> None:
        self.graph, self._program = Graph(program.rank), program
        self._asked = compute, math
        self._use(compute, math)
        self._uses = Counter(each for node in walk(program.body) for each in inputs(node))
        self._done: dict[Node, Node] = {}

    def _use(self, compute: Compute, math: Math) -> None:
        self._compute, self._math = compute, "accurate" if compute == "fp64" else math
        self._wide = "fp64" if compute == "fp64" else "fp32"

    def cast(self, operand: Any, type: str) -> Node:
        """Of a Value, a Python number, or a traced node that is uniform."""
        if isinstance(operand, int | float):
            return self.graph.add("const", type, data=operand, reach=1)
        if isinstance(operand, Node):
            if type == "mask":
                return self.graph.add("cast", type, self.cast(operand, "bool"))
            if operand.op != "const":
                return self.graph.add("uniform", type, data=operand, reach=operand.reach)
            if type in DTYPES:
                check_fits(operand.data, type, self.graph.line)
            return self.graph.add("const", type, data=operand.data, reach=operand.reach)
        node: Node = operand.node
        while node.type != type:
            reach = WIDE_INT if node.type in DTYPES else node.reach
            node = self.graph.add("cast", _next_format(node.type, type), node, reach=reach)
        return node

    def _common(self, operands: tuple[Any, ...]) -> str:
        types = [each.node.type for each in operands if isinstance(each, Value)]
        types += [each.type for each in operands if isinstance(each, Node)]
        if formats := [type for type in types if type in DTYPES]:
            return max(formats, key=lambda name: DTYPES[name].itemsize)
        if "real" in types or any(isinstance(each, float) for each in operands):
            return self._compute
        return "int" if "int" in types else "bool" if "bool" in types else "mask"

    def value(self, operand: Any, type: str) -> Value:
        return Value(self, self.cast(operand, type))

    def apply(self, name: str, *operands: Any, reach: int = 1) -> Value:
        tests, operands = (operands[:1], operands[1:]) if name == "where" else ((), operands)
        type, operation = self._common(operands), OPERATIONS[name]
        values = [self.value(operand, type) for operand in operands]
        if type in HALVES and self._math == "approximate" and name in approximate.FUNCTIONS:
            return approximate.FUNCTIONS[name](*values)
        if type in HALVES and not operation.packed:
            return self.value(self.apply(name, *(self.value(x, "fp32") for x in values)), type)
        if type == "fp32" and self._math != "accurate" and name in fast.FUNCTIONS:
            return fast.FUNCTIONS[name](*values)
        packed = type in (*HALVES, "mask")
        args = [self.cast(test, "mask" if packed else "bool") for test in tests]
        result = type if not operation.tests else "mask" if packed else "bool"
        node = self.graph.add(name, result, *args, *(x.node for x in values), reach=reach)
        return Value(self, node)

    def _get(self, node: Node) -> Any:
        return Value(self, self._done[node]) if node.varies else node

    def _factors(self, node: Node, *others: Any) -> list[Any] | None:
        """Of a product that has no other use, and that would be done in the format of its sum."""
        if not (node.op == "multiply" and node.type == "real" and node.varies):
            return None
        product = self._get(node)
        if self._uses[node] > 1 or self._common((product, *others)) != product.node.type:
            return None
        return [self.value(self._get(arg), product.node.type) for arg in node.args]

    def _operation(self, node: Node) -> Value:
        operands = [self._get(arg) for arg in node.args]
        if node.op in ("add", "subtract"):
            for at in (1, 0):
                if factors := self._factors(node.args[at], other := operands[1 - at]):
                    other, (a, b) = self.value(other, factors[0].node.type), factors
                    if node.op == "subtract":
                        a, other = (-a, other) if at else (a, -other)
                    return self.apply("fma_", a, b, other)
        if node.op == "divide" and self._math != "accurate":
            divisor = node.args[1]
            if divisor.op == "sqrt" and divisor.varies and self._uses[divisor] == 1:
                root = self.apply("rsqrt", self._get(divisor.args[0]))
                return fast.times(self._value(operands[0]), root)
        return self.apply(node.op, *operands, reach=node.reach)

    def _value(self, operand: Any) -> Value:
        return self.value(operand, self._common((operand,)))

    def _access(self, node: Node) -> Node:
        dtype = self._program.signature.arguments[node.data].dtype
        stored = FORMATS.get(dtype, "bool" if dtype.kind == "b" else "int")
        subscripts = [self.cast(self._get(each), "int") for each in node.subscripts]
        if node.op in EFFECTS:
            value, guard = map(self._get, node.args[-2:])
            if stored == "bool" and node.args[-2].type != "bool":
                value = self.apply("not_equal", value, 0)
            elif isinstance(value, Node) and stored not in DTYPES:
                value = self.value(value, "fp64" if value.type == "real" else value.type)
            arguments = *subscripts, self.cast(value, stored), self.cast(guard, "bool")
            return self.graph.pin(node.op, "", *arguments, data=node.data)
        about = {"data": node.data, "reach": node.reach}
        if node.data in self._program.written:
            loaded = self.graph.pin("load", stored, *subscripts, **about)
        else:
            loaded = self.graph.add("load", stored, *subscripts, varies=MEMORY, **about)
        return self.cast(Value(self, loaded), self._compute) if stored in DTYPES else loaded

    def _sum(self, traced: Loop, loop: Loop) -> None:
        for term in traced.nexts:
            value = self._value(self._get(term))
            type, reach = value.node.type, term.reach * traced.count.reach
            if type in HALVES and self._math == "accurate":
                type = "fp32"
            total = Value(self, self.graph.variable("carried", type, reach=reach))
            factors = self._factors(term, total)
            name, operands = ("fma_", factors) if factors else ("add", [value])
            loop.nexts.append(self.apply(name, *operands, total, reach=reach).node)
            loop.carried.append(total.node)
            loop.inits.append(self.cast(0, type))
            short = traced.count.op == "const" and traced.count.data <= RUNS["fp32"]
            wider = ("fp32",) * (type in HALVES) + ("fp64",) * (type in RUNS and not short)
            loop.folds.append(wider)

    def _loop(self, traced: Loop) -> list[Node]:
        starts, around = [self._get(init) for init in traced.inits], (self._compute, self._asked[1])
        types = [self._common((start,)).replace("mask", "bool") for start in starts]
        while True:  # until the body gives back nothing wider than it was given
            inits = list(map(self.cast, starts, types))
            with self.graph.looping(self.cast(self._get(traced.count), "int")) as loop:
                self._done[traced.counter] = loop.counter
                for node, type in zip(traced.carried, types, strict=True):
                    self._done[node] = self.graph.variable("carried", type, reach=node.reach)
                self.lower(traced.body)
                self._use(*around)
                if not traced.carried:
                    self._sum(traced, loop)
                    break
                loop.carried, loop.inits = [self._done[node] for node in traced.carried], inits
                news = [self._get(node) for node in traced.nexts]
                pairs = zip(loop.carried, news, strict=True)
                needed = [self._common((Value(self, old), new)) for old, new in pairs]
                if needed == types:
                    loop.nexts, loop.folds = list(map(self.cast, news, types)), [()] * len(types)
                    break
            types = needed
        ends = list(zip(loop.carried, loop.folds, strict=True))
        results = self.graph.close(loop, [((n.type, *folds)[-1], n.reach) for n, folds in ends])
        return [
            self.cast(Value(self, node), self._wide) if folds else node
            for node, folds in zip(results, loop.folds, strict=True)
        ]

    def _converted(self, node: Node) -> Node:
        (source,) = node.args
        real = self._compute if source.reach <= _EXACT_IN_HALVES else self._wide
        return self.cast(self._get(source), "int" if node.type == "int" else real)

    def lower(self, body: list[Node]) -> None:
        results: dict[Node, list[Node]] = {}
        for node in (node for node in body if node.varies):
            self.graph.line = node.line
            self._use("fp64" if node in self._program.counting else self._asked[0], self._asked[1])
            if node.op == "loop":
                results[node] = self._loop(node.data)
            elif node.op == "result":
                self._done[node] = results[node.args[0]][node.data]
            elif node.op == "index":
                about = {"data": node.data, "varies": node.data, "reach": node.reach}
                self._done[node] = self.graph.add("index", "int", **about)
            elif node.op == "cast":
                self._done[node] = self._converted(node)
            elif node.op == "run":
                ends = (self.cast(self._get(end), "int") for end in node.args)
                self._done[node] = self.graph.add(
                    "run", "int", *ends, data=node.data, reach=node.reach
                )
            elif node.op == "across":
                part = self._done[node.args[0]]
                self._done[node] = self.graph.pin("across", part.type, part, reach=node.reach)
            elif node.op == "fits":
                stored = self.value(self._get(node.args[0]), node.data)
                wide = self.value(stored, "fp16") if node.data in BYTES else stored
                self._done[node] = self.cast(abs(wide) < np.inf, "bool")
            elif node.op in OPERATIONS:
                self._done[node] = self._operation(node).node
            else:
                self._done[node] = self._access(node)


@lru_cache(1024)
def lowered(program: Program, compute: Compute, math: Math) -> Lowered:
    lowering = _Lowering(program, compute, math)
    lowering.lower(program.body)
    return Lowered(program, compute, math, pruned(lowering.graph.body, set()))
