"""Loads, stores and atomic adds as CUDA. A load is clamped, and a write outside is dropped."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hpcmix.core.formats import FORMATS
from hpcmix.kernels.cuda.tables import Table, is_reduction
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


def _is_safe(subscript: Node) -> bool:
    return subscript.op == "run" or is_checked(subscript)


class Memory:
    def __init__(self, writer: Writer, program: Program, variant: Variant) -> None:
        self._out, self._program, self._variant = writer, program, variant
        self._ragged = str(variant.ragged).lower()
        self._vectors: dict[tuple[int, tuple[Node, ...]], str] = {}

    def _name(self, node: Node) -> str:
        return array_name(self._program, node.data)

    @contextmanager
    def tables(self) -> Iterator[None]:
        """Around everything that adds to them."""
        ends = []
        for array, copies, entries, _, small in self._variant.tables:
            argument = self._program.signature.arguments[array]
            name, entry = array_name(self._program, array), entry_type(argument.dtype)
            kept = entry if argument.dtype.kind == "f" else "int" if small else "u32"
            spans = (f"(p.{name}_size{a} - 1) * p.{name}_stride{a}" for a in range(argument.ndim))
            extent = f"{' + '.join(['1', *spans])}, THREADS"
            self._out.say(f"__shared__ Table<{entry}, {kept}, {copies}, {entries}> table_{name};")
            self._out.say(f"table_{name}.clear({extent});")
            ends.append(f"table_{name}.flush({name}, {extent});")
        yield
        for text in ends:
            self._out.say(text)

    def _offsets(self, node: Node, at: str, axes: int | None, inside: bool) -> Iterator[str]:
        """A table's are known to be `inside`, and to be small."""
        name, narrow = self._name(node), "(int)" * inside
        for axis, subscript in enumerate(node.subscripts[:axes]):
            term = narrow + self._out.item(subscript, at)
            if not (inside or _is_safe(subscript)):
                term = f"clamp({term}, (Size)p.{name}_size{axis})"
            unit = axis == len(node.subscripts) - 1 and node.data in self._variant.unit
            yield term if unit else f"{term} * {narrow}p.{name}_stride{axis}"

    def _pointer(self, node: Node, at: str, axes: int | None = None) -> str:
        """To a lane's entry, or to its row if `axes` leaves the last one out."""
        offsets = self._offsets(node, at, axes, inside=False)
        return " + ".join([self._name(node), *offsets])

    def _inside(self, node: Node, at: str) -> list[str]:
        name, guard = self._name(node), node.args[-1]
        tests = [] if guard.op == "const" else [self._out.item(guard, at)]
        for axis, subscript in enumerate(node.subscripts):
            if not _is_safe(subscript):
                tests.append(f"inside({self._out.item(subscript, at)}, (Size)p.{name}_size{axis})")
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
        bits = self._program.signature.arguments[node.data].bits

        def row_of(at: str) -> str:
            pointer = self._pointer(node, at, -1)
            return f"Codes<{bits}>{{{pointer}}}" if bits else pointer

        if shift is not None:
            row = f"{row_of('0')}, first, last_extent"
            vector = self._vector(node, row)

        def lane(at: str) -> str:
            if shift is None and bits:
                return f"{row_of(at)}[{[*self._offsets(node, at, None, inside=False)][-1]}]"
            if shift is None:
                return f"*({self._pointer(node, at)})"
            return f"near({vector}, {row}, {at} + {shift})" if shift else f"{vector}.at[{at}]"

        if node.type not in PACKED:
            out.define(node, lane)
        elif shift == 0:
            out.define(node, lambda at: f"{vector}.pairs[{at}]")
        else:
            out.define(node, lambda at: f"pack({lane(f'2 * {at}')}, {lane(f'2 * {at} + 1')})")

    def _fill(self, node: Node, run: Node) -> None:
        """The runs of neighbouring indices are stored together."""
        out, name, entry = self._out, self._name(node), self._entry_type(node)
        joined = out.width if self._variant.vectors else 1
        step = "1" if node.data in self._variant.unit else f"p.{name}_stride{len(node.args) - 3}"
        for at in map(str, range(0, out.width, joined)):
            values = ", ".join(
                f"({entry}){out.lane(node.args[-2], f'{at} + {n}')}" for n in range(joined)
            )
            room = f"{out.item(run.args[1])} - {out.item(run, at)}"
            some = f"Vector<{entry}, {joined}>{{{{{values}}}}}"
            tests = " && ".join([f"live[{at}]", *self._inside(node, at)])
            out.say(
                f"fill<{run.data}>({tests}, {self._pointer(node, at)}, {step}, {room}, {some});"
            )

    def store(self, node: Node) -> None:
        out, value = self._out, node.args[-2]
        if node.subscripts and node.subscripts[-1].op == "run" and node.subscripts[-1].data > 1:
            return self._fill(node, node.subscripts[-1])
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
        out.say(f"store<{self._ragged}>({tests}, {row}, first, last_extent, {vector});")

    def _add_to_table(self, node: Node, table: Table, more: str) -> None:
        name, tests = self._name(node), self._inside(node, "l")
        if table.small and len(node.subscripts) == 1 and node.data in self._variant.unit:
            # Entries past the array's end are never read. The compiler may know this bound to hold.
            tests = [test.replace(f"(Size)p.{name}_size0", str(table.entries)) for test in tests]
        offset = " + ".join(self._offsets(node, "l", None, inside=True)) or "0"
        add = f"table_{name}.add({' && '.join(tests) or 'true'}, {name}, {offset}, {more});"
        alike = self._variant.vectors and not self._variant.ragged
        self._out.say(
            f"if (live[0]) EACH(WIDTH) {add}" if alike else f"EACH(WIDTH) if (live[l]) {add}"
        )

    def atomic_add(self, node: Node, together: bool) -> None:
        """`together` says whether all of a block's threads reach this place as often."""
        out, value, entry = self._out, node.args[-2], self._entry_type(node)
        if not (together and is_reduction(node)):
            more = f"({entry}){out.item(value)}"
            for table in self._variant.tables:
                if table.array == node.data:
                    return self._add_to_table(node, table, more)
            tests = " && ".join(["live[l]", *self._inside(node, "l")])
            out.say(f"EACH(WIDTH) if ({tests}) add_to({self._pointer(node, 'l')}, {more});")
            return
        total = out.declare("i64" if value.type == "int" else "double", 0, lambda _: "0", "total")
        out.say(f"EACH(WIDTH) if (live[l]) {total} += {out.item(value)};")
        out.say(f"{total} = sum_of_threads<THREADS>({total});")
        tests = " && ".join(["threadIdx.x == 0", *self._inside(node, "0")])
        out.say(f"if ({tests}) add_to({self._pointer(node, '0')}, ({entry}){total});")
