"""A program with one call's shapes and scalars: what the host computes, and what it checks."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hpcmix.core.arrays import ceil_div
from hpcmix.core.errors import InputError
from hpcmix.core.formats import DTYPES
from hpcmix.core.split import BLOCK
from hpcmix.kernels.evaluate.arithmetic import Vector, converted, function_of
from hpcmix.kernels.ir import Node
from hpcmix.kernels.lower import Lowered, check_fits
from hpcmix.kernels.operations import OPERATIONS
from hpcmix.kernels.program import Program, is_checked
from hpcmix.kernels.signature import Layout


class Binding:
    """`values` has a Layout for each array, and the number for each scalar."""

    def __init__(self, program: Program, values: tuple[Any, ...]) -> None:
        self.batch: int = values[program.batched[0]].shape[0] if program.batched else 1
        self.batch_strides = [
            values[at].strides[0] // values[at].dtype.itemsize for at in program.batched
        ]
        values = tuple(
            each.item() if at in program.batched else each for at, each in enumerate(values)
        )
        self.program, self.values = program, values
        self.extents = program.extents(values[program.over].shape)
        self.total = math.prod(self.extents)
        self.blocks = ceil_div(self.total, BLOCK)
        self._known: dict[Node, Vector] = {}
        for array in program.written:
            _check_output(program.name_of(array), values[array])
        if self.total:
            for (array, axis, subscript), line in program.subscripts.items():
                self._check_subscript(array, axis, subscript, line)

    def with_scalars(self, given: Sequence[Any]) -> "Binding":
        """For a call that differs in them alone, and that has passed its checks."""
        other, pairs = copy.copy(self), zip(self.values, given, strict=True)
        other.values = tuple(new if type(old) in (int, float) else old for old, new in pairs)
        other._known = {
            node: each for node, each in self._known.items() if node not in self.program.by_scalars
        }
        vars(other).pop("flops", None)
        return other

    def _uniform(self, node: Node) -> Vector:
        """Of a traced node, in FP64."""
        if node not in self._known:
            if node.op == "scalar":
                found = converted(self.values[node.data], node.type)
            elif node.op == "size":
                found = np.array([self.values[node.data[0]].shape[node.data[1]]])
            else:
                with np.errstate(all="ignore"):
                    found = function_of(node)(*map(self._uniform, node.args))
            self._known[node] = found.reshape(1)
        return self._known[node]

    def _whole(self, node: Node) -> int:
        return int(node.data if node.op == "const" else self._uniform(node)[0])

    def _check_subscript(self, array: int, axis: int, subscript: Node, line: str) -> None:
        size, remedy = self.values[array].shape[axis], "check the arguments' shapes"
        if not is_checked(subscript):
            least, most, remedy = 0, 0, "it has no edge to clamp to, so give it at least one entry"
        elif subscript.op == "index":
            least, most = 0, self.extents[subscript.data] - 1
        elif subscript.op == "counter":
            least, most = 0, self._whole(subscript.data.count) - 1
        else:
            least = most = self._whole(subscript)
        if least < 0 or most >= size:
            if subscript.varies and size:
                remedy += ", or clamp the subscript with np.minimum"
            raise InputError(
                f"{line}: {self.program.name_of(array)} has shape {self.values[array].shape}, but "
                f"is subscripted with {most} on axis {axis}: {remedy}"
            )

    @np.errstate(all="ignore")
    def uniforms(self, lowered: Lowered) -> dict[Node, Vector]:
        found = {}
        for node in lowered.uniforms:
            exact = self._uniform(node.data)
            if node.type in DTYPES and node.type != "fp64":
                check_fits(float(exact[0]), node.type, node.line)
            found[node] = converted(exact, node.type)
        return found

    def _tally(self, weight: Callable[[Node], float], body: list[Node]) -> float:
        count = 0.0
        for node in body:
            if node.op == "loop":
                loop = node.data
                turns = 1 if loop.count.varies else max(self._whole(loop.count), 0)
                adds = [replace(term, op="add") for term in loop.nexts if not loop.carried]
                count += turns * self._tally(weight, loop.body + adds)
            elif node.varies:
                count += weight(node)
        return count

    def tally(self, weight: Callable[[Node], float]) -> float:
        """Over all that the indices do. A loop whose count varies is taken for one turn."""
        return self.batch * self.total * self._tally(weight, self.program.body)

    @cached_property
    def flops(self) -> float:
        """A function counts as one operation."""
        return self.tally(lambda node: node.op in OPERATIONS and node.type == "real")


def _check_output(name: str, layout: Layout) -> None:
    covered = layout.dtype.itemsize
    for stride, size in sorted(zip(map(abs, layout.strides), layout.shape, strict=True)):
        if size > 1 and stride < covered and 0 not in layout.shape:
            raise InputError(
                f"{name} is written, but with strides {layout.strides} its entries may overlap: "
                "give it memory of its own"
            )
        covered += stride * (size - 1)
