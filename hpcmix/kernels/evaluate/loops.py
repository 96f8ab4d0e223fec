"""A loop for a tile. Its turns keep their order, since a GPU's sums do."""

import math
from typing import Any, NamedTuple

import numpy as np

from hpcmix.kernels.evaluate.arithmetic import Vector, converted
from hpcmix.kernels.evaluate.frames import TILE, Frame, Step, run, scheduled
from hpcmix.kernels.evaluate.lines import Line, dense
from hpcmix.kernels.fused import fma_in_turn
from hpcmix.kernels.ir import RUNS, Loop, Node, walk

BATCH = 2**15  # values of a node that are computed at once, over indices and turns
_BATCH_OF_VIEWS = 2**18  # which need no room in cache
_LEAST_TURNS = 4
_MOST_IDLE = 2**14  # turns of indices that have finished, which cost less than setting them aside
_FEW, _MANY = 32, 1024  # indices: a few are summed one by one, and many by a call for each turn

_Levels = list[list[Vector]]
"""Each carried value, followed by the wider sums that it is folded into."""


class _Remaining(NamedTuple):
    """In the place of a tile, those of its indices whose loop goes on."""

    shape: tuple[int]


def _independent(loop: Loop, steps: list[Step], written: list[int]) -> set[Node]:
    """The nodes of the body that no earlier turn affects."""
    ordered = set(loop.carried)
    for node, _, needs in steps:
        reread = node.op == "load" and node.data in written
        if reread or not node.type or not ordered.isdisjoint(needs):
            ordered.add(node)
    return {step.node for step in steps} - ordered


def _from_outside(loop: Loop, steps: list[Step]) -> set[Node]:
    own = set(walk(loop.body))
    for each in loop, *(node.data for node in walk(loop.body) if node.op == "loop"):
        own.update([each.counter, *each.carried])
    return {loop.count, *loop.nexts, *(node for step in steps for node in step.needs)} - own


def _by_turn(batch: Vector) -> list[Vector]:
    batch = batch.reshape(-1) if batch.size == len(batch) else batch
    return [batch[turn, ...] for turn in range(len(batch))]


def _add_in_turn(terms: Vector, start: Vector) -> Vector:
    """By subtracting, since NumPy would add pairwise. It would also hold 16 bits in 32."""
    if (size := terms[0].size) >= _MANY or terms.itemsize == 2:
        total: Vector = start + terms[0]
        for term in terms[1:]:
            total += term
        return total
    along_turns = size < _FEW or terms.strides[0] == terms.itemsize
    stack = np.empty((len(terms) + 1, *terms.shape[1:]), start.dtype, "F" if along_turns else "C")
    stack[0] = start
    np.negative(terms, out=stack[1:])
    return np.subtract.reduce(stack)  # type: ignore[no-any-return]


_IN_TURN: dict[str, Any] = {"add": _add_in_turn, "fma_": fma_in_turn}


def _pause(counts: Vector, size: int, start: int) -> tuple[int, bool]:
    """The turn to stop at, and whether a few indices go on from there."""
    most = max(int(counts.max()), start)
    if counts.size == 1 or (most - start) * size <= _MOST_IDLE:
        return most, False
    place = counts.size * 3 // 4 - 1
    usual = max(int(np.partition(counts, place, axis=None)[place]), start)
    return (usual, True) if (most - usual) * size > _MOST_IDLE else (most, False)


class Looping:
    """If a tile is small, what no earlier turn affects is computed ahead, on one more axis."""

    def __init__(self, loop: Loop, steps: list[Step], written: list[int]) -> None:
        self.needs = _from_outside(loop, steps)
        """Apart from its starting values."""
        early = _independent(loop, steps, written)
        ordered = [step for step in steps if step.node not in early]
        needed = {*loop.nexts, *(node for step in ordered for node in step.needs)}
        self._loop, self._handed = loop, [loop.counter, *needed & early]
        self._whole, self._ordered = scheduled(steps, loop.nexts), scheduled(ordered, loop.nexts)
        self._ahead = scheduled([step for step in steps if step.node in early], self._handed)
        self._chains = [(n.type, *more) for n, more in zip(loop.carried, loop.folds, strict=True)]
        self._run = min((RUNS[t] for chain in self._chains for t in chain[:-1]), default=2**62)
        """Turns after which some partial sum may be due to be added into a wider one."""
        self._only_sums = [step.node for step in ordered] == loop.nexts and all(
            new.op in _IN_TURN and new.args[-1] is old and {*new.args[:-1]} <= early | self.needs
            for old, new in zip(loop.carried, loop.nexts, strict=True)
        )
        self._adds_loads = self._only_sums and all(
            node.op == "load" or (node.op == "add" and node in loop.nexts) for node, _, _ in steps
        )

    def _advance(self, frame: Frame) -> None:
        news = [dense(frame[node]) for node in self._loop.nexts]
        frame.update(zip(self._loop.carried, news, strict=True))

    def _singly(self, frame: Frame, turns: range) -> None:
        for turn in turns:
            frame[self._loop.counter] = np.array(turn)
            run(self._whole, frame)
            self._advance(frame)

    def _together(self, frame: Frame, turns: range) -> None:
        loop, shape = self._loop, (len(turns), *frame[TILE].shape)
        frame[loop.counter] = Line(-len(shape), turns[0], turns[-1])
        run(self._ahead, frame)
        if self._only_sums:
            for old, new in zip(loop.carried, loop.nexts, strict=True):
                terms = [dense(frame[node]) for node in new.args[:-1]]
                terms = [t if t.shape == shape else np.broadcast_to(t, shape) for t in terms]
                frame[old] = _IN_TURN[new.op](*terms, frame[old])
            return
        for values in zip(*[_by_turn(dense(frame[node])) for node in self._handed], strict=True):
            frame.update(zip(self._handed, values, strict=True))
            run(self._ordered, frame)
            self._advance(frame)

    def _fold(self, levels: _Levels, turn: int) -> None:
        for sums, chain in zip(levels, self._chains, strict=True):
            for at, type in enumerate(chain[:-1]):
                if turn % RUNS[type] == 0:
                    sums[at + 1] = sums[at + 1] + converted(sums[at], chain[at + 1])
                    sums[at] = converted(0, type)

    def _turn(self, frame: Frame, levels: _Levels, start: int, stop: int) -> None:
        carried, size = self._loop.carried, math.prod(frame[TILE].shape)
        batch = (_BATCH_OF_VIEWS if self._adds_loads and size >= _MANY else BATCH) // size
        while turns := range(start, min(start - start % self._run + self._run, stop)):
            frame.update(zip(carried, (sums[0] for sums in levels), strict=True))
            if min(batch, len(turns)) < _LEAST_TURNS:
                self._singly(frame, turns)
            else:
                for at in range(0, len(turns), batch):
                    self._together(frame, turns[at : at + batch])
            for node, sums in zip(carried, levels, strict=True):
                sums[0] = frame[node]
            self._fold(levels, start := turns.stop)

    def _finish(self, frame: Frame, levels: _Levels, start: int) -> None:
        """Indices that have finished are set aside, so that they do not wait for a long one."""
        counts, shape = dense(frame[self._loop.count]), frame[TILE].shape
        stop, more = _pause(counts, math.prod(shape), start)
        self._turn(frame, levels, start, stop)
        if not more:
            return
        going = np.nonzero(np.broadcast_to(counts > stop, shape))

        def picked(value: Vector) -> Vector:
            return np.broadcast_to(value, shape)[going] if value.ndim else value

        fewer = frame | {node: picked(dense(frame[node])) for node in self.needs}
        fewer[TILE] = _Remaining(going[0].shape)
        self._finish(fewer, later := [list(map(picked, sums)) for sums in levels], stop)
        for sums, news in zip(levels, later, strict=True):
            for at, new in enumerate(news):
                sums[at] = np.broadcast_to(sums[at], shape).copy()
                sums[at][going] = new

    def __call__(self, frame: Frame) -> list[Vector]:
        """The results."""
        levels = [
            [dense(frame[init]), *(converted(0, type) for type in chain[1:])]
            for init, chain in zip(self._loop.inits, self._chains, strict=True)
        ]
        self._finish(frame, levels, 0)
        self._fold(levels, 0)
        return [sums[-1] for sums in levels]
