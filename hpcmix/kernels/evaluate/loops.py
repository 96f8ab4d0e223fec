"""A loop for a tile. Its turns keep their order, since a GPU's sums do."""

import math
from typing import Any

import numpy as np

from hpcmix.kernels.evaluate.arithmetic import Vector, converted
from hpcmix.kernels.evaluate.frames import TILE, Frame, Step, run, scheduled
from hpcmix.kernels.evaluate.lines import Line, dense
from hpcmix.kernels.ir import RUNS, Loop, Node

_BATCH = 2**15  # values of a node that are computed at once, over indices and turns
_LEAST_TURNS = 4
_MOST_ACCUMULATED = 512  # indices, beyond which a call for each turn beats np.add.accumulate


def _independent(loop: Loop, steps: list[Step], written: list[int]) -> set[Node]:
    """The nodes of the body that no earlier turn affects."""
    ordered = set(loop.carried)
    for node, _, needs in steps:
        reread = node.op == "load" and node.data in written
        if reread or not node.type or not ordered.isdisjoint(needs):
            ordered.add(node)
    return {step.node for step in steps} - ordered


def _by_turn(value: Any, turns: int) -> list[Vector]:
    batch = dense(value)
    batch = batch.reshape(turns) if batch.size == turns else batch
    return [batch[turn, ...] for turn in range(turns)]


class Looping:
    """If a tile is small, what no earlier turn affects is computed ahead, on one more axis."""

    def __init__(self, loop: Loop, steps: list[Step], written: list[int]) -> None:
        early = _independent(loop, steps, written)
        ordered = [step for step in steps if step.node not in early]
        needed = {*loop.nexts, *(node for step in ordered for node in step.needs)}
        self._loop, self._handed = loop, list(needed & early)
        self._whole, self._ordered = scheduled(steps, loop.nexts), scheduled(ordered, loop.nexts)
        self._ahead = scheduled([step for step in steps if step.node in early], self._handed)
        self._chains = [(n.type, *more) for n, more in zip(loop.carried, loop.folds, strict=True)]
        runs = [RUNS[type] for chain in self._chains for type in chain[:-1]]
        self._run = min(runs, default=2**62)
        """Turns after which some partial sum may be due to be added into a wider one."""
        self._only_adds = [step.node for step in ordered] == loop.nexts and all(
            new.op == "add" and new.args[1] is old and new.args[0] in early
            for old, new in zip(loop.carried, loop.nexts, strict=True)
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
        loop, shape = self._loop, frame[TILE].shape
        frame[loop.counter] = Line(-1 - len(shape), turns[0], turns[-1])
        run(self._ahead, frame)
        if self._only_adds and math.prod(shape) <= _MOST_ACCUMULATED:
            for old, new in zip(loop.carried, loop.nexts, strict=True):
                terms = np.empty((len(turns) + 1, *shape), frame[old].dtype)
                terms[0], terms[1:] = frame[old], dense(frame[new.args[0]])
                frame[old] = np.add.accumulate(terms)[-1]
            return
        handed = [loop.counter, *self._handed]
        for values in zip(*(_by_turn(frame[node], len(turns)) for node in handed), strict=True):
            frame.update(zip(handed, values, strict=True))
            run(self._ordered, frame)
            self._advance(frame)

    def __call__(self, frame: Frame) -> list[Vector]:
        """The results."""
        loop, batch = self._loop, _BATCH // math.prod(frame[TILE].shape)
        count = int(dense(frame[loop.count]).max())
        frame.update(zip(loop.carried, [dense(frame[node]) for node in loop.inits], strict=True))
        wider = [[converted(0, type) for type in chain[1:]] for chain in self._chains]
        for start in range(0, count, self._run):
            turns = range(start, min(start + self._run, count))
            if min(batch, len(turns)) < _LEAST_TURNS:
                self._singly(frame, turns)
            else:
                for at in range(0, len(turns), batch):
                    self._together(frame, turns[at : at + batch])
            for node, chain, totals in zip(loop.carried, self._chains, wider, strict=True):
                sums = [frame[node], *totals]
                for at, type in enumerate(chain[:-1]):
                    if turns.stop % RUNS[type] == 0 or turns.stop == count:
                        sums[at + 1] = sums[at + 1] + converted(sums[at], chain[at + 1])
                        sums[at] = converted(0, type)
                frame[node], *totals[:] = sums
        return [[frame[n], *totals][-1] for n, totals in zip(loop.carried, wider, strict=True)]
