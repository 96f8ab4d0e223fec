"""A step for each node of a lowered program. All that is known before a call is decided here."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from hpcmix.kernels.evaluate import memory
from hpcmix.kernels.evaluate.arithmetic import Vector, function_of
from hpcmix.kernels.evaluate.frames import INDICES, TILE, Frame, Step
from hpcmix.kernels.evaluate.lines import RULES, combined, dense
from hpcmix.kernels.evaluate.loops import Looping
from hpcmix.kernels.evaluate.tiles import Box
from hpcmix.kernels.fused import fma
from hpcmix.kernels.ir import EFFECTS, WARP, Loop, Node, inputs, walk
from hpcmix.kernels.lower import Lowered
from hpcmix.kernels.operations import OPERATIONS

_WIDE = "fp32", "fp64"


def _uncast(cast: Node) -> Node:
    """Its operand, or the FP32 value that that was only widened from."""
    (source,) = cast.args
    widened = source.op == "cast" and (source.args[0].type, source.type) == _WIDE
    return source.args[0] if widened else source


def _across(frame: Frame, part: Node) -> Vector:
    shape = frame[TILE].shape
    parts = np.broadcast_to(dense(frame[part]), shape).reshape(-1, WARP)
    return parts.sum(1).repeat(WARP).reshape(shape)


class Stepper:
    def __init__(self, lowered: Lowered) -> None:
        self._program, self._body = lowered.program, lowered.body
        self._uses = Counter(each for node in walk(lowered.body) for each in inputs(node))
        self._changing = {
            node.data
            for node in walk(self._body)
            if node.op in EFFECTS and node is not self._body[-1]
        }
        """The arrays that are written before the end, whose views could change while in use."""
        self._lines = set[Node]()
        """The nodes whose values may be lines."""

    def steps(self, body: list[Node], loop: Loop | None = None) -> list[Step]:
        """Constants and uniforms have none, since they are in the frame from the start."""
        return [self._step(n, loop) for n in body if n.op not in ("const", "uniform")]

    def _applying(self, function: Callable[..., Any], args: Sequence[Node]) -> Any:
        if not self._lines.isdisjoint(args):
            return lambda frame: function(*[dense(frame[arg]) for arg in args])
        if len(args) == 1:
            return lambda frame, arg=args[0]: function(frame[arg])
        operands = itemgetter(*args)
        return lambda frame: function(*operands(frame))

    def _is_at_index(self, access: Node) -> bool:
        found = [(each.op, each.data) for each in access.subscripts]
        return found == [("index", axis) for axis in range(self._program.rank)]

    def _load(self, node: Node) -> Step:
        place, args, own = node.data, node.args, self._is_at_index(node)
        argument = self._program.signature.arguments[place]

        def load(frame: Frame) -> Vector:
            if own and type(tile := frame[TILE]) is Box:
                view: Vector = frame[place][tile.slices]
                return view if view.ndim == 1 else view.transpose(tile.order)
            return memory.load(frame[place], [frame[arg] for arg in args])

        def unpack(frame: Frame) -> Vector:
            return memory.load_packed(frame[place], [frame[arg] for arg in args], argument.bits)

        if argument.bits:
            return Step(node, unpack, args)
        if node.type == "int" and argument.dtype != np.int64:
            return Step(node, lambda frame: load(frame).astype(np.int64), args)
        if place in self._changing:
            return Step(node, lambda frame: load(frame).copy("K"), args)
        return Step(node, load, args)

    def _write(self, node: Node, value: Node) -> Step:
        *subscripts, _, guard = node.args
        write = memory.store if node.op == "store" else memory.atomic_add
        run = subscripts[-1] if subscripts and subscripts[-1].op == "run" else None

        def compute(frame: Frame) -> None:
            at, wanted = [frame[each] for each in subscripts], frame[guard]
            shape = frame[TILE].shape
            if run and run.data > 1:
                at[-1] = dense(at[-1]) + np.arange(run.data).reshape(-1, *(1,) * len(shape))
                wanted, shape = wanted & (at[-1] < frame[run.args[1]]), (run.data, *shape)
            write(frame[node.data], at, dense(frame[value]), wanted, shape)

        return Step(node, compute, (*subscripts, value, guard))

    def _ufunc_into(self, store: Node) -> np.ufunc | None:
        """That can make the stored value in its place, if it has no other use."""
        value, dtype = store.args[-2], self._program.signature.arguments[store.data].dtype
        if value.op not in OPERATIONS or self._uses[value] > 1 or value not in self._body:
            return None
        function, narrowed = function_of(value), value.type == "int" and dtype != np.int64
        return function if isinstance(function, np.ufunc) and not narrowed else None

    def _store(self, node: Node) -> Step:
        *subscripts, value, guard = node.args
        if value.op == "cast" and value.type != "int" and _uncast(value).type in _WIDE:
            value = _uncast(value)  # since assigning it rounds alike
        if not (self._is_at_index(node) and guard.op == "const" and guard.data):
            return self._write(node, value)
        place, ufunc = node.data, self._ufunc_into(node)
        args = value.args if ufunc else (value,)
        anywhere = not (ufunc and OPERATIONS[value.op].ulps)  # or its bits may depend on strides

        def compute(frame: Frame) -> None:
            operands, tile = [dense(frame[arg]) for arg in args], frame[TILE]
            if type(tile) is not Box:
                at = tuple(frame[each] for each in subscripts)
                frame[place][at] = ufunc(*operands) if ufunc else operands[0]
                return
            view = frame[place][tile.slices].transpose(tile.order)
            if ufunc and (anywhere or view.flags.c_contiguous):
                ufunc(*operands, out=view)
            else:  # as an array, since NumPy would not wrap an integer scalar
                view[...] = np.asarray(ufunc(*operands) if ufunc else operands[0])

        return Step(node, compute, (*subscripts, *args))

    def _is_spare(self, node: Node, loop: Loop | None) -> bool:
        """Whether a fused product may overwrite its addend: another's result, and used only so."""
        addend = node.args[2]
        if self._uses[addend] > 1:
            return False
        if loop and addend in loop.carried:
            at = loop.carried.index(addend)
            return loop.inits[at].op == "const" and loop.nexts[at] is node and self._uses[node] == 1
        return addend.op == "fma_" and addend in (loop.body if loop else self._body)

    def _loop(self, node: Node) -> Step:
        self._lines.add((loop := node.data).counter)
        looping = Looping(loop, self.steps(loop.body, loop), self._program.written)
        return Step(node, looping, {*looping.needs, *loop.inits})

    def _step(self, node: Node, loop: Loop | None) -> Step:
        op, args = node.op, node.args
        if op == "load":
            return self._load(node)
        if op in EFFECTS:
            return self._store(node) if op == "store" else self._write(node, args[-2])
        if op == "loop":
            return self._loop(node)
        if op == "result":
            return Step(node, lambda frame: frame[args[0]][node.data], args)
        if op == "across":
            return Step(node, partial(_across, part=args[0]), args)
        if op == "index":
            self._lines.add(node)
            return Step(node, lambda frame: frame[INDICES][node.data], args)
        if op == "run":
            self._lines.add(node)
            return Step(node, itemgetter(args[0]), args)
        if op in RULES and node.type == "int" and not self._lines.isdisjoint(args):
            self._lines.add(node)
            return Step(node, lambda frame: combined(op, frame[args[0]], frame[args[1]]), args)
        function = function_of(node)
        if op == "cast":
            args = (_uncast(node),)
        elif op == "fma_" and self._is_spare(node, loop):
            function = partial(fma, spare=True)
        return Step(node, self._applying(function, args), args)
