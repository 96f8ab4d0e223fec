"""A traced kernel: its nodes, and what they do with each array."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any

from hpcmix.core.arrays import ceil_div
from hpcmix.kernels.ir import ACCESSES, EFFECTS, Node, inputs, walk
from hpcmix.kernels.signature import Signature


def is_checked(subscript: Node) -> bool:
    """Whether the host can tell the subscript's range before the kernel runs."""
    steady = subscript.op == "counter" and not subscript.data.count.varies
    return steady or subscript.op == "index" or not subscript.varies


def own_axes(access: Node, rank: int) -> tuple[int, ...] | None:
    """The axes of the array that the index's own axes subscript, if all of them do."""
    places = {node.data: at for at, node in enumerate(access.subscripts) if node.op == "index"}
    return tuple(places[axis] for axis in range(rank)) if len(places) == rank else None


@dataclass(frozen=True, eq=False)
class Program:
    name: str
    signature: Signature
    body: list[Node]
    over: int
    axes: tuple[int, ...]
    """The index ranges over these axes of that array."""
    fused: tuple[int, ...] = ()
    """If given, an index stands for so many entries along each of them."""
    batched: tuple[int, ...] = ()
    """These arrays come with one more axis, which is first. It all runs for each item of that."""

    def extents(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Of the index, from the shape of the array that it ranges over."""
        pairs = zip_longest(self.axes, self.fused, fillvalue=1)
        return tuple(ceil_div(shape[axis], factor) for axis, factor in pairs)

    @property
    def rank(self) -> int:
        return len(self.axes)

    @cached_property
    def accesses(self) -> list[Node]:
        return [node for node in walk(self.body) if node.op in ACCESSES]

    @cached_property
    def loops(self) -> bool:
        return any(node.op == "loop" for node in self.body)

    @cached_property
    def used(self) -> list[int]:
        return sorted({node.data for node in self.accesses})

    @cached_property
    def written(self) -> list[int]:
        return sorted({node.data for node in self.accesses if node.op in EFFECTS})

    def accesses_of(self, array: int) -> list[Node]:
        return [node for node in self.accesses if node.data == array]

    def name_of(self, array: int) -> str:
        return self.signature.arguments[array].name

    def replaced(self, values: list[Any], arrays: dict[int, Any]) -> list[Any]:
        """A call's arguments with other arrays in some places. One passed twice still is."""
        pairs = zip(self.signature.arguments, values, strict=True)
        return [arrays.get(argument.same_as, value) for argument, value in pairs]

    @cached_property
    def subscripts(self) -> dict[tuple[int, int, Node], str]:
        """Each array, axis and subscript, with a line that has them."""
        return {
            (access.data, axis, subscript): access.line
            for access in reversed(self.accesses)
            for axis, subscript in enumerate(access.subscripts)
        }

    def owned(self, array: int) -> tuple[int, ...] | None:
        """The axes by which each entry of the array belongs to one index alone, if any do."""
        found = {own_axes(node, self.rank) for node in self.accesses_of(array)}
        return found.pop() if len(found) == 1 else None

    @cached_property
    def by_scalars(self) -> set[Node]:
        """The nodes that scalars affect, and no index."""
        found = set[Node]()
        for node in self.body:
            if not node.varies and (node.op == "scalar" or not found.isdisjoint(node.args)):
                found.add(node)
        return found

    def sources(self, nodes: Iterable[Node]) -> set[Node]:
        """These, and all that they come from: by way of loops and written arrays too."""
        hidden: dict[Node, list[Node]] = {}
        for node in walk(self.body):
            if node.op == "loop":
                loop = node.data
                hidden |= {
                    c: [a, b] for c, a, b in zip(loop.carried, loop.inits, loop.nexts, strict=False)
                }
            elif node.op == "load" and node.data in self.written:
                hidden[node] = [n for n in self.accesses_of(node.data) if n.op in EFFECTS]
        found, waiting = set[Node](), list(nodes)
        while waiting:
            if (node := waiting.pop()) not in found:
                found.add(node)
                waiting += inputs(node) + hidden.get(node, [])
        return found

    @cached_property
    def counting(self) -> set[Node]:
        """What the counts of loops come from. An overflow there would make one endless."""
        return self.sources(node.data.count for node in walk(self.body) if node.op == "loop")

    def uses(self, array: int) -> set[str]:
        return {node.op for node in self.accesses_of(array)}

    @cached_property
    def totals(self) -> list[int]:
        """The arrays that many indices add into."""
        return [a for a in self.written if self.uses(a) == {"atomic_add"} and not self.owned(a)]

    @cached_property
    def results(self) -> list[int]:
        """The other arrays that are written."""
        return [array for array in self.written if array not in self.totals]

    def has_fixed_places(self, array: int) -> bool:
        """Whether every index uses the same entries of its part, whatever the data."""
        nodes = self.accesses_of(array)
        others = [
            s
            for n in nodes
            for at, s in enumerate(n.subscripts)
            if at not in (self.owned(array) or ())
        ]
        always = all(node.args[-1].op == "const" for node in nodes if node.op in EFFECTS)
        return always and all(is_checked(each) and each.op != "index" for each in others)
