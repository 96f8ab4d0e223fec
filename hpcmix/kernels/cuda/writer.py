"""Writing a program's values as CUDA. One that differs among a thread's indices is an array.

Such an array has an item for each index, its lane, or for each pair of lanes if the type is packed.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from hpcmix.core.formats import BYTES, HALVES, rounded
from hpcmix.kernels.cuda.prelude import PAIRS
from hpcmix.kernels.cuda.variant import Variant
from hpcmix.kernels.ir import NARROW_INT, Node
from hpcmix.kernels.operations import OPERATIONS

PACKED = {"mask": "u32", **dict.fromkeys(HALVES, "u32"), **dict.fromkeys(BYTES, "u16")}
_TYPES = {"fp64": "double", "fp32": "float", "bool": "bool", **PACKED}
_CODES = {"double": "d", "float": "f", "bool": "?", "int": "i", "i64": "q", "u32": "I", "u16": "H"}
_WRAPPING = ("add", "subtract", "multiply", "negative")


def c_type(type: str, reach: int = 0) -> str:
    return _TYPES.get(type) or ("int" if reach < NARROW_INT else "i64")


def struct_code(node: Node) -> str:
    return _CODES[c_type(node.type, node.reach)]


def pair_bits(value: object, type: str) -> int:
    bits = rounded(value, type).reshape(1)  # type: ignore[arg-type]
    return int(np.repeat(bits, 2).view(f"u{2 * bits.itemsize}")[0])


def _literal(node: Node) -> str:
    if node.type in PACKED:
        return f"({PACKED[node.type]}){pair_bits(node.data, node.type):#x} /* {node.data:.4g} */"
    if node.type == "bool":
        return str(bool(node.data)).lower()
    if node.type == "int":
        number = int(node.data)
        return f"({number})" if abs(number) < NARROW_INT else f"(i64){number % 2**64}ull"
    value, suffix = float(rounded(node.data, node.type)), "f" * (node.type == "fp32")
    if not math.isfinite(value):
        return (
            f"{c_type(node.type)}({'NAN_' if value != value else '-INF' if value < 0 else 'INF'})"
        )
    return f"({value!r}{suffix})" if math.copysign(1, value) < 0 else f"{value!r}{suffix}"


class Writer:
    def __init__(self, variant: Variant, rank: int) -> None:
        self.width, self.lines = variant.width, list[str]()
        self.names: dict[Node, str] = {}
        axes = range(rank - 1 if variant.vectors else 0, rank)
        self._lane_axes = set(axes) if variant.width > 1 else set()
        self._indent, self._count, self._comment = 1, 0, ""

    def say(self, text: str) -> None:
        self.lines.append("    " * self._indent + text)

    def comment(self, line: str) -> None:
        if line != self._comment:
            self._comment = line
            self.say(f"// {line.encode('unicode_escape').decode()}")

    @contextmanager
    def braces(self, head: str, tail: str = "") -> Iterator[None]:
        self.say(f"{head} {{".lstrip())
        self._indent += 1
        yield
        self._indent -= 1
        self.say("}" + tail)

    def fresh(self, prefix: str = "v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def has_lanes(self, node: Node) -> bool:
        return not self._lane_axes.isdisjoint(node.varies)

    def items(self, node: Node) -> int:
        """In the array that holds this node, or 0 if it needs none."""
        return self.has_lanes(node) * self.width // (2 if node.type in PACKED else 1)

    def item(self, node: Node, at: str = "l") -> str:
        name = _literal(node) if node.op == "const" else self.names[node]
        return f"{name}[{at}]" if self.has_lanes(node) else name

    def lane(self, node: Node, at: str = "l") -> str:
        """One index's value, or its bits if the type is packed."""
        if node.type not in PACKED:
            return self.item(node, at)
        return f"part({self.item(node, f'({at}) / 2')}, ({at}) % 2)"

    def assign(self, name: str, items: int, text: Callable[[str], str], sign: str = "=") -> None:
        self.say(
            f"EACH({items}) {name}[l] {sign} {text('l')};"
            if items
            else f"{name} {sign} {text('0')};"
        )

    def declare(self, type: str, items: int, text: Callable[[str], str], prefix: str = "v") -> str:
        name = self.fresh(prefix)
        if items:
            self.say(f"{type} {name}[{items}]; EACH({items}) {name}[l] = {text('l')};")
        else:
            self.say(f"{type} {name} = {text('0')};")
        return name

    def define(self, node: Node, text: Callable[[str], str]) -> None:
        """From the text for each of its items."""
        self.names[node] = self.declare(c_type(node.type, node.reach), self.items(node), text)

    def cast(self, source: Node, type: str, at: str) -> str:
        if source.type in BYTES:
            return f"from_{source.type}({self.item(source, at)})"
        if source.type in PACKED:
            return f"from_{source.type}({self.item(source, f'{at} / 2')}, {at} % 2)"
        if type in PACKED:
            low, high = (self.item(source, f"2 * {at}{more}") for more in ("", " + 1"))
            return f"to_{type}({low}, {high})"
        truncating = type == "int" and source.type != "bool"
        return f"to_int({self.item(source, at)})" if truncating else self.item(source, at)

    def operation(self, node: Node, at: str) -> str:
        operation, type = OPERATIONS[node.op], node.args[-1].type
        operands = [self.item(arg, at) for arg in node.args]
        if type == "int" and max(each.reach for each in (node, *node.args)) >= NARROW_INT:
            wide = "u64" if node.op in _WRAPPING else "i64"
            operands = [f"({wide}){each}" for each in operands]
        whole = type in ("int", "bool")
        spelling = (
            operation.packed if type in PACKED else operation.whole if whole else operation.real
        )
        return str(spelling).format(*operands, f="f" * (type == "fp32"), h=PAIRS.get(type))
