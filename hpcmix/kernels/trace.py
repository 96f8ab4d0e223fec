"""Running a kernel's Python function once, on stand-ins, to learn what it computes."""

import contextlib
import linecache
import operator
import os
import sys
import traceback
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from functools import reduce
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from hpcmix.core.errors import InputError
from hpcmix.kernels.ir import MEMORY, WIDE_INT, Graph, Node
from hpcmix.kernels.operations import OPERATIONS
from hpcmix.kernels.signature import SMALL_SCALAR, SMALL_SIZE, Argument, Signature
from hpcmix.kernels.values import Value

_TYPES = ("bool", "int", "real")
_NOT_THE_USERS = (
    *(os.path.dirname(file) + os.sep for file in (__file__, np.__file__)),
    contextlib.__file__,
)

active: ContextVar["Tracer | None"] = ContextVar("hpcmix.tracer", default=None)


def users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first of these frames that is not the library's, as "file:line: code"."""
    for frame, number in frames:
        if not (file := frame.f_code.co_filename).startswith(_NOT_THE_USERS):
            code = linecache.getline(file, number, frame.f_globals).strip()
            return f"{os.path.basename(file)}:{number}" + (f": `{code}`" if code else "")
    return ""


def widest(nodes: Iterable[Node]) -> str:
    return max((node.type for node in nodes), key=_TYPES.index)


class Tracer:
    """One attempt, with an index of this rank. It must know which arrays will be written."""

    def __init__(self, signature: Signature, rank: int, written: frozenset[int]) -> None:
        self.graph, self.written = Graph(rank), written
        self.size_reach = WIDE_INT if signature.long else SMALL_SIZE
        self.accesses: list[Node] = []
        self.guards: list[Value] = []
        """Whether each open loop is still running, for those whose counts vary."""
        self.line = ""
        """If it is given, the stack is not searched for the user's."""

    def leaf(self, op: str, type: str, data: Any, reach: int, varies: Any = None) -> Value:
        return Value(self, self.graph.add(op, type, data=data, varies=varies, reach=reach))

    def stand_ins(self, signature: Signature) -> list[Any]:
        found: list[Any] = []
        for at, argument in enumerate(signature.arguments):
            if argument.kind == "array":
                found.append(TracedArray(self, argument.same_as, argument))
            elif argument.kind == "constant":
                found.append(argument.constant[0])
            else:
                reach = SMALL_SCALAR if argument.constant else WIDE_INT
                found.append(self.leaf("scalar", argument.kind, at, reach))
        return found

    def node(self, value: Any, type: str = "bool") -> Node:
        """A value or a number, converted up to this type if it is below it."""
        self.graph.line = self.line or users_line(traceback.walk_stack(sys._getframe(1)))
        if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
            value = value.item()
        if isinstance(value, int | float):
            kind = 0 if isinstance(value, bool) else 1 if isinstance(value, int) else 2
            kind = max(kind, _TYPES.index(type))
            if kind == 1 and not -WIDE_INT <= value < WIDE_INT:
                raise InputError(f"{value} does not fit in 64 bits: write it as a float")
            reach = 1 if kind == 2 else max(abs(int(value)), 1)
            return self.leaf("const", _TYPES[kind], (bool, int, float)[kind](value), reach).node
        if not isinstance(value, Value):
            kind_of = "whole array" if hasattr(value, "shape") else value.__class__.__name__
            raise InputError(
                f"a kernel computes with single numbers, but this is a {kind_of}: pass arrays as "
                "arguments, and index them, as in x[i]"
            )
        if value.builder is not self or not value.scope <= set(self.graph.open):
            raise InputError(
                "this value was made inside a loop or a call that has ended: return it from the "
                "loop's body instead"
            )
        node = value.node
        if _TYPES.index(node.type) >= _TYPES.index(type):
            return node
        return self.graph.add("cast", type, node, reach=node.reach)

    def value(self, operand: Any, type: str) -> Value:
        node = self.node(operand, type)
        return Value(self, node if node.type == type else self.graph.add("cast", type, node))

    def apply(self, name: str, *operands: Any) -> Value:
        operation, head = OPERATIONS[name], []
        if name == "where":
            head, operands = [self.node(operands[0])], operands[1:]
        type = widest(map(self.node, operands))
        if not operation.whole:
            type = "real"
        elif type == "bool" and not operation.logical:
            type = "int"
        if type == "real" and not operation.real:
            raise InputError(f"{name} needs integers or comparisons: put each comparison in ( )")
        args = [*head, *(self.node(operand, type) for operand in operands)]
        reach = operation.reach(*(arg.reach for arg in args)) if type == "int" else 1
        result = ("bool", 1) if operation.tests else (type, reach)
        return Value(self, self.graph.add(name, result[0], *args, reach=result[1]))


class TracedArray:
    def __init__(self, tracer: Tracer, place: int, argument: Argument) -> None:
        self._tracer, self._place, self._name = tracer, place, argument.name
        self._dtype, self.ndim = argument.dtype, argument.ndim

    @property
    def shape(self) -> tuple[Value, ...]:
        tracer, axes = self._tracer, range(self.ndim)
        return tuple(tracer.leaf("size", "int", (self._place, a), tracer.size_reach) for a in axes)

    @property
    def size(self) -> Any:
        return reduce(operator.mul, self.shape) if self.ndim else 1

    def _subscripts(self, key: Any) -> list[Node]:
        parts = [one for part in _items(key) for one in _items(part)]
        if any(part is None or part is ... or isinstance(part, slice) for part in parts):
            raise InputError(
                f"{self._name} cannot be sliced: take one entry at a time, in hpcmix.sum or "
                "hpcmix.loop if there are many"
            )
        if len(parts) != self.ndim:
            raise InputError(
                f"{self._name} has {self.ndim} dimensions, but is given {len(parts)} subscripts"
            )
        nodes = []
        for part, size in zip(parts, self.shape, strict=True):
            from_the_end = isinstance(part, int | np.integer) and part < 0
            nodes.append(self._tracer.node(size + part if from_the_end else part, "int"))
            if nodes[-1].type != "int":
                raise InputError(f"a subscript of {self._name} is a float: use x.astype(int)")
        return nodes

    def __getitem__(self, key: Any) -> Value:
        tracer, subscripts, dtype = self._tracer, self._subscripts(key), self._dtype
        type = {"b": "bool", "i": "int", "u": "int"}.get(dtype.kind, "real")
        reach = max(-np.iinfo(dtype).min - 1, np.iinfo(dtype).max) + 1 if type == "int" else 1
        if self._place in tracer.written:
            node = tracer.graph.pin("load", type, *subscripts, data=self._place, reach=reach)
        else:
            node = tracer.graph.add(
                "load", type, *subscripts, data=self._place, varies=MEMORY, reach=reach
            )
        tracer.accesses.append(node)
        return Value(tracer, node)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.write("store", key, value)

    def write(self, op: str, key: Any, value: Any) -> None:
        tracer, node = self._tracer, self._tracer.node(value)
        if op == "atomic_add" and self._dtype.name not in ("float64", "float32", "int64", "int32"):
            raise InputError(
                f"{self._name} is too narrow to add into: make it float64, float32, int64 or int32"
            )
        if op == "atomic_add" and self._dtype.kind == "i" and node.type == "real":
            raise InputError(f"{self._name} holds integers, but a float is added to it")
        guard = tracer.node(reduce(operator.and_, tracer.guards) if tracer.guards else True)
        arguments = *self._subscripts(key), node, guard
        tracer.accesses.append(tracer.graph.pin(op, "", *arguments, data=self._place))

    def _whole(self, *_: Any, **__: Any) -> NoReturn:
        if not self.ndim:
            raise InputError(f"{self._name} is an array with no axes: use {self._name}[()]")
        raise InputError(
            f"{self._name} is used as a whole, but a kernel is written for one index: use "
            f"{self._name}[i], {self._name}.shape[0] for its length, and hpcmix.sum to add it up"
        )

    __len__ = __iter__ = __array__ = __array_ufunc__ = __array_function__ = __bool__ = _whole
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __pow__ = _whole
    __truediv__ = __rtruediv__ = __matmul__ = __lt__ = __gt__ = sum = mean = max = min = _whole


def _items(key: Any) -> Sequence[Any]:
    return key if isinstance(key, tuple) else (key,)
