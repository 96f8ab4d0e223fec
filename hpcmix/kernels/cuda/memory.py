"""Loads, stores and atomic adds as CUDA. A load is clamped, and a write outside is dropped."""

import re
from typing import Any

import numpy as np

from hpcmix.core.formats import FORMATS
from hpcmix.kernels.cuda.variant import Variant, shift_of
from hpcmix.kernels.cuda.writer import PACKED, Writer
from hpcmix.kernels.ir import Loop, Node
from hpcmix.kernels.program import Program, is_checked

_ENTRIES = {
    **{"b1": "bool", "f8": "double", "f4": "float"},
    **{"i1": "signed char", "i2": "short", "i4": "int", "i8": "i64"},
    **{"u1": "u8", "u2": "u16", "u4": "u32"},
}


def entry_type(dtype: np.dtype[Any]) -> str:
    return _ENTRIES[f"{'u' if FORMATS.get(dtype) in PACKED else dtype.kind}{dtype.itemsize}"]


def identifier(name: str) -> str:
    return re.sub(r"\W", "", name, flags=re.ASCII)


def array_name(program: Program, array: int) -> str:
    """It can be neither a keyword nor another name."""
    return f"a{array}_{identifier(program.name_of(array))}"


class Memory:
    def __init__(self, writer: Writer, program: Program, variant: Variant) -> None:
        self._out, self._program, self._variant = writer, program, variant
        self._ragged = str(variant.ragged).lower()
        self._vectors: dict[tuple[int, tuple[Node, ...]], str] = {}

    def _pointer(self, node: Node, at: str, axes: int | None = None) -> str:
        """To a lane's entry, or to its row if `axes` leaves the last one out."""
        name = array_name(self._program, node.data)
        terms = [name]
        for axis, subscript in enumerate(node.subscripts[:axes]):
            term = self._out.item(subscript, at)
            if not is_checked(subscript):
                term = f"clamp({term}, p.{name}_size{axis})"
            unit = axis == len(node.subscripts) - 1 and node.data in self._variant.unit
            terms.append(term if unit else f"{term} * p.{name}_stride{axis}")
        return " + ".join(terms)

    def _inside(self, node: Node, at: str) -> list[str]:
        name, guard = array_name(self._program, node.data), node.args[-1]
        tests = [] if guard.op == "const" else [self._out.item(guard, at)]
        for axis, subscript in enumerate(node.subscripts):
            if not is_checked(subscript):
                tests.append(f"(u64){self._out.item(subscript, at)} < p.{name}_size{axis}")
        return tests

    def _shift(self, node: Node) -> int | None:
        return shift_of(node, self._program.rank) if self._variant.vectors else None

    def _entry_type(self, node: Node) -> str:
        return entry_type(self._program.signature.arguments[node.data].dtype)

    def _vector(self, node: Node, row: str) -> str:
        """Shifted loads from one row share a vector."""
        name = self._vectors.get(key := (node.data, node.subscripts[:-1]))
        if not name:
            name = self._out.fresh("row")
            self._out.say(f"const auto {name} = load<WIDTH, {self._ragged}>({row});")
        looped = any(isinstance(cause, Loop) for cause in node.varies)
        if not (looped or node.data in self._program.written):
            self._vectors[key] = name
        return name

    def load(self, node: Node) -> None:
        out, shift = self._out, self._shift(node)
        if shift is not None:
            row = f"{self._pointer(node, '0', -1)}, first, last_extent"
            vector = self._vector(node, row)

        def lane(at: str) -> str:
            if shift is None:
                return f"*({self._pointer(node, at)})"
            return f"near({vector}, {row}, {at} + {shift})" if shift else f"{vector}.at[{at}]"

        if node.type not in PACKED:
            out.define(node, lane)
        elif shift == 0:
            out.define(node, lambda at: f"{vector}.pairs[{at}]")
        else:
            out.define(node, lambda at: f"pack({lane(f'2 * {at}')}, {lane(f'2 * {at} + 1')})")

    def store(self, node: Node) -> None:
        out, value = self._out, node.args[-2]
        if self._shift(node) is None:
            tests = " && ".join(["live[l]", *self._inside(node, "l")])
            out.say(f"EACH(WIDTH) if ({tests}) *({self._pointer(node, 'l')}) = {out.lane(value)};")
            return
        vector, packed = out.fresh("row"), value.type in PACKED
        out.say(f"Vector<{self._entry_type(node)}, WIDTH> {vector};")
        out.assign(
            f"{vector}.{'pairs' if packed else 'at'}",
            out.width // (1 + packed),
            lambda at: out.item(value, at),
        )
        tests, row = (
            " && ".join(["live[0]", *self._inside(node, "0")]),
            self._pointer(node, "0", -1),
        )
        out.say(f"if ({tests}) store<{self._ragged}>({row}, first, last_extent, {vector});")

    def atomic_add(self, node: Node, together: bool) -> None:
        """`together` says whether all of a block's threads reach this place as often."""
        out, value, entry = self._out, node.args[-2], self._entry_type(node)
        shared = not any(
            isinstance(c, int) for n in (*node.subscripts, node.args[-1]) for c in n.varies
        )
        if not (together and shared):
            tests = " && ".join(["live[l]", *self._inside(node, "l")])
            add = f"add_to({self._pointer(node, 'l')}, ({entry}){out.item(value)});"
            out.say(f"EACH(WIDTH) if ({tests}) {add}")
            return
        total = out.declare("i64" if value.type == "int" else "double", 0, lambda _: "0", "total")
        out.say(f"EACH(WIDTH) if (live[l]) {total} += {out.item(value)};")
        out.say(f"{total} = sum_of_threads<THREADS>({total});")
        tests = " && ".join(["threadIdx.x == 0", *self._inside(node, "0")])
        out.say(f"if ({tests}) add_to({self._pointer(node, '0')}, ({entry}){total});")
