"""A program's statements as CUDA. Loops run in tiles, and share what no index affects."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

from hpcmix.core.formats import HALVES
from hpcmix.kernels.cuda.crews import terms_of, tile_for
from hpcmix.kernels.cuda.memory import Memory
from hpcmix.kernels.cuda.variant import Variant
from hpcmix.kernels.cuda.writer import Writer, c_type, struct_code
from hpcmix.kernels.ir import MEMORY, RUNS, Loop, Node, inputs, walk

TILE = RUNS["fp32"]


def _bytes(node: Node) -> int:
    return struct.calcsize(struct_code(node))


class Body:
    def __init__(self, writer: Writer, memory: Memory, variant: Variant, room: int) -> None:
        """`room` is the bytes of shared memory that tiles may take."""
        self._out, self._memory = writer, memory
        self._room, self._together = room, True
        self._crew = variant.crew
        self._crews = variant.crews if variant.crew > 1 else 0
        self._tile = tile_for(variant.crew) if self._crews else TILE
        self._results: dict[Node, list[str]] = {}

    def write(self, body: list[Node]) -> None:
        out, waves = self._out, {(n.op, n.args): n for n in body if n.op in ("sin", "cos")}
        done: set[Node] = set()
        for node in body:
            if node.op in ("const", "uniform", "index") or node in done:
                continue
            out.comment(node.line)
            if node.op == "loop":
                self._results[node] = self._loop(node.data)
            elif node.op == "result":
                out.names[node] = self._results[node.args[0]][node.data]
            elif node.op == "atomic_add":
                self._memory.atomic_add(node, self._together)
            elif node.op in ("load", "store"):
                getattr(self._memory, node.op)(node)
            elif node.op in ("sin", "cos") and {("sin", node.args), ("cos", node.args)} <= {*waves}:
                done.update(both := (waves["sin", node.args], waves["cos", node.args]))
                self._sine_and_cosine(*both)
            else:
                self._compute(node)

    def _compute(self, node: Node) -> None:
        out = self._out
        if node.op == "cast":
            out.define(node, lambda at: out.cast(node.args[0], node.type, at))
        elif node.op == "across":
            out.define(node, lambda at: f"sum_of_warp({out.item(node.args[0], at)})")
        elif node.op == "run":
            out.define(node, lambda at: out.item(node.args[0], at))
        else:
            out.define(node, lambda at: out.operation(node, at))

    def _sine_and_cosine(self, sine: Node, cosine: Node) -> None:
        out = self._out
        for node in (sine, cosine):
            out.define(node, lambda _: "0")
        call = f"sincos({out.item(sine.args[0])}, &{out.item(sine)}, &{out.item(cosine)});"
        out.say(f"EACH({out.items(sine) or 1}) {call}")

    def _ahead(self, loop: Loop) -> set[Node]:
        """What may be found a tile at a time: by a crew, or by all if no index affects it."""
        if self._crews:
            return terms_of(loop)
        return {node for node in loop.body if node.varies == {loop, MEMORY}}

    def _staged(self, loop: Loop) -> list[Node]:
        """Those of them that the rest of the loop uses."""
        ahead = self._ahead(loop)
        used = {each for node in walk(loop.body) if node not in ahead for each in inputs(node)}
        used.update(loop.nexts)
        staged = [node for node in loop.body if node in ahead and node in used]
        size = (self._crews or 1) * self._tile * (sum(map(_bytes, staged)) + 15 & -16)
        if loop.depth or loop.count.varies or size > self._room:
            return []
        self._room -= size
        return sorted(staged, key=_bytes, reverse=True)

    def _stage(self, loop: Loop, staged: list[Node], counter: str) -> str:
        """The name of turn `at`'s place in shared memory."""
        out, tile, crews = self._out, self._out.fresh("tile"), self._crews
        fields = " ".join(f"{c_type(n.type, n.reach)} s{at};" for at, n in enumerate(staged))
        alignment = " alignas(16)" * (sum(map(_bytes, staged)) > 8)
        out.say(f"struct{alignment} {tile.title()} {{ {fields} }};")
        out.say(f"__shared__ {tile.title()} {tile}[{self._tile}][{crews or 1}];")
        out.say("__syncthreads();")
        place, sharers = (f"{tile}[at][crew]", "CREW") if crews else (f"{tile}[at][0]", "THREADS")
        out.say(f"#pragma unroll {self._tile // self._crew if crews else 2}")
        with out.braces(f"for (int at = threadIdx.x % {sharers}; at < count; at += {sharers})"):
            out.say(counter)
            ahead = self._ahead(loop)
            self.write([node for node in loop.body if node in ahead or node.varies == {loop}])
            out.say(f"{place} = {{{', '.join(map(out.item, staged))}}};")
        out.say("__syncthreads();")
        return place

    def _turn(self, loop: Loop, staged: list[Node], place: str) -> None:
        out, found = self._out, self._ahead(loop) if staged else set()
        if staged:
            out.say(f"const auto shared = {place};")
            out.names.update({node: f"shared.s{at}" for at, node in enumerate(staged)})
        self.write([node for node in loop.body if node not in found])
        news = [self._copy(new, old) for new, old in zip(loop.nexts, loop.carried, strict=True)]
        for new, old in zip(news, loop.carried, strict=True):
            self._set(old, f"{new}[l]" if out.items(old) else new)

    def _copy(self, node: Node, like: Node) -> str:
        out = self._out
        return out.declare(
            c_type(like.type, like.reach), out.items(like), lambda at: out.item(node, at), "c"
        )

    def _set(self, node: Node, text: str, sign: str = "=") -> None:
        out = self._out
        out.assign(out.names[node], out.items(node), lambda _: text, sign)

    def _fold(self, chains: list[list[Node]], types: tuple[str, ...]) -> None:
        """Add the partial sums that have these formats to the next wider ones."""
        out = self._out
        for chain in chains:
            for part, whole in pairwise(chain):
                if part.type in types:
                    more = out.cast(part, whole.type, "l" if out.items(whole) else "0")
                    self._set(whole, more, "+=")
                    self._set(part, "0")

    def _chain(self, carried: Node, init: Node, folds: tuple[str, ...]) -> list[Node]:
        self._out.names[carried] = self._copy(init, carried)
        wider = [Node("carried", type, (), None, carried.varies, 1, "") for type in folds]
        for node in wider:
            self._out.define(node, lambda _: "0")
        return [carried, *wider]

    @contextmanager
    def _apart_if(self, apart: bool) -> Iterator[None]:
        before, self._together = self._together, self._together and not apart
        yield
        self._together = before

    def _loop(self, loop: Loop) -> list[str]:
        out, type = self._out, c_type("int", loop.count.reach)
        chains = list(map(self._chain, loop.carried, loop.inits, loop.folds))
        turns = out.declare(type, 0, lambda _: out.item(loop.count, "0"), "turns")
        if out.has_lanes(loop.count):
            out.say(f"EACH(WIDTH) {turns} = max({turns}, {out.item(loop.count)});")
        out.names[loop.counter], start = out.fresh("j"), out.fresh("start")
        counter = f"const {type} {out.names[loop.counter]} = {start} + at;"
        staged = self._staged(loop)
        with out.braces(f"for ({type} {start} = 0; {start} < {turns}; {start} += {self._tile})"):
            out.say(f"const int count = min({turns} - {start}, ({type}){self._tile});")
            place = self._stage(loop, staged, counter) if staged else ""
            with out.braces("const auto turn = [&](const int at)", ";"):
                out.say(counter)
                with self._apart_if(bool(loop.count.varies)):
                    self._turn(loop, staged, place)
            out.say("int at = 0;")
            if any(chain[0].type in HALVES and chain[1:] for chain in chains):
                run = RUNS[HALVES[0]]
                with out.braces(f"for (; at + {run} <= count; at += {run})"):
                    out.say(f"EACH({run}) turn(at + l);")
                    self._fold(chains, HALVES)
            elif staged:
                out.say(f"#pragma unroll {32 if self._crews else 8 if out.width <= 2 else 4}")
            out.say("for (; at < count; at++) turn(at);")
            due = f"if (({start} + count) % {TILE} == 0 || {start} + count == {turns})"
            with out.braces(due if self._tile < TILE else ""):
                self._fold(chains, (*HALVES, "fp32"))
        return [out.names[chain[-1]] for chain in chains]
