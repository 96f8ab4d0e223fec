"""A kernel as a list of nodes, in which loops hold lists of their own.

A traced program has the types "bool", "int" and "real". Lowering replaces "real" with formats, and
adds "mask", the result of comparing 16-bit values. Apart from the rows of `operations`, a node is:

    const    data is a Python number
    scalar   data is the argument's place
    size     data is (array, axis)
    index    data is the axis of the kernel's index
    uniform  data is a traced node that no index affects; the host computes it
    cast     args[0], in this node's type
    load     data is the array, and args are the subscripts
    store    the same, followed by the value and by whether to write it; so too atomic_add
    loop     data is a Loop; counter and carried are its variables
    result   data is the place of a carried value, after the loop in args[0]
    run      a store's subscript for data entries from args[0], which is in range, up to args[1];
             only the last subscript may have several
    across   the sum of args[0] over a WARP of neighbouring indices
    fits     whether args[0] is finite in the format that data names
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

MEMORY = "memory"
EFFECTS = ("store", "atomic_add")
ACCESSES = ("load", *EFFECTS)

WARP = 32

NARROW_INT, WIDE_INT = 2**31, 2**63
"""Integers are 64 bits wide, but those whose reach is under NARROW_INT may be held in 32."""

RUNS = {"fp16": 8, "bf16": 8, "fp32": 256}
"""The terms that a partial sum in each format spans before it is added to a wider one."""


@dataclass(eq=False, slots=True)
class Node:
    op: str
    type: str
    args: tuple["Node", ...]
    data: Any
    varies: frozenset[Hashable]
    """With these axes of the index, these Loops, and MEMORY if it needs a load."""
    reach: int
    """No integer's magnitude exceeds it."""
    line: str
    """The user's."""

    @property
    def subscripts(self) -> tuple["Node", ...]:
        return self.args[:-2] if self.op in EFFECTS else self.args


@dataclass(eq=False)
class Loop:
    count: Node
    """If it varies with the index, the loop runs for the largest, and its body masks the rest."""
    depth: int
    counter: Node = field(init=False)
    body: list[Node] = field(default_factory=list)
    carried: list[Node] = field(default_factory=list)
    inits: list[Node] = field(default_factory=list)
    nexts: list[Node] = field(default_factory=list)
    """The carried values after a turn. A traced sum carries nothing, and has its terms here."""
    folds: list[tuple[str, ...]] = field(default_factory=list)
    """For each carried value of a lowered sum, the ever wider formats that it is added into."""


def inputs(node: Node) -> list[Node]:
    if node.op != "loop":
        return list(node.args)
    return [node.data.count, *node.data.inits, *node.data.nexts]


def walk(body: list[Node]) -> Iterator[Node]:
    for node in body:
        if node.op == "loop":
            yield from walk(node.data.body)
        yield node


def pruned(body: list[Node], wanted: set[Node]) -> list[Node]:
    """Without the nodes that neither these nor any effect depends on."""
    kept = []
    for node in reversed(body):
        acts = any(each.op in EFFECTS for each in walk([node]))
        if acts or node in wanted:
            wanted.update(inputs(node))
            if node.op == "loop":
                node.data.body = pruned(node.data.body, wanted)
            kept.append(node)
    return kept[::-1]


class Graph:
    """Collects nodes. Equal ones are merged, and each goes outside the loops that it can."""

    def __init__(self, rank: int) -> None:
        self.body: list[Node] = []
        self.open: list[Loop] = []
        self.line = ""
        self._axes = frozenset(range(rank))
        self._known: dict[Hashable, Node] = {}

    def add(
        self,
        op: str,
        type: str,
        *args: Node,
        data: Any = None,
        varies: Hashable = None,
        reach: int = WIDE_INT,
    ) -> Node:
        key = op, type, args, repr(data) if op == "const" else data
        if key not in self._known:
            causes = frozenset({varies} - {None}).union(*(arg.varies for arg in args))
            node = Node(op, type, args, data, causes, min(reach, WIDE_INT), self.line)
            loops = [cause for cause in causes if isinstance(cause, Loop)]
            (max(loops, key=lambda loop: loop.depth) if loops else self).body.append(node)
            self._known[key] = node
        return self._known[key]

    def variable(self, op: str, type: str, *args: Node, data: Any = None, reach: int = 1) -> Node:
        """A node that is in no list, and may differ wherever the present place is reached."""
        return Node(op, type, args, data, self._axes | {MEMORY, *self.open}, reach, self.line)

    def pin(self, op: str, type: str, *args: Node, data: Any = None, reach: int = 1) -> Node:
        """A node that keeps its place and its order."""
        node = self.variable(op, type, *args, data=data, reach=reach)
        (self.open[-1] if self.open else self).body.append(node)
        return node

    @contextmanager
    def looping(self, count: Node) -> Iterator[Loop]:
        """The loop is not part of the graph until it is given to `close`."""
        loop = Loop(count, len(self.open))
        loop.counter = Node("counter", "int", (), loop, frozenset({loop}), count.reach, self.line)
        self.open.append(loop)
        try:
            yield loop
        finally:
            self.open.pop()

    def close(self, loop: Loop, kinds: list[tuple[str, int]]) -> list[Node]:
        """The loop's results, which have these types and reaches."""
        node = self.pin("loop", "", data=loop)
        return [
            self.pin("result", type, node, data=at, reach=reach)
            for at, (type, reach) in enumerate(kinds)
        ]
