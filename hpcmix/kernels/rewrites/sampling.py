"""A program for a random sample of another's indices.

The indices are cut into cells, which are runs along the last axis, and the cells into strata of
`stride`. A hash of a seed draws one cell of each stratum, or if it is not `stratified` as many
cells from anywhere. The new program takes these after the old one's arguments:

    seed     an integer in memory
    stride   an integer
    sample   any array of shape (strata, run), which is not read
    rows     for each that is `rowed`, an array with a row for each sampled index
    ends     if it is `ranged`, two flat indices of the fused program, outside which it does nothing

Results go to the rows, and their own arrays are only read. Totals are added to as usual. The
seed, the rows and the totals are batched, so that one launch draws several samples.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from hpcmix.kernels import language
from hpcmix.kernels.ir import Node, walk
from hpcmix.kernels.program import Program
from hpcmix.kernels.rewrites.fusion import leader
from hpcmix.kernels.rewrites.replay import Replay, array_argument, both
from hpcmix.kernels.signature import Argument
from hpcmix.kernels.values import Value

_MIXERS = 0x5851F42D4C957F2D, 0x2545F4914F6CDD1D


def why_not_sampled(program: Program) -> str | None:
    looped = {node for each in program.body if each.op == "loop" for node in walk([each])}
    for node in program.accesses:
        if node.op == "store" and not program.owned(node.data):
            rounded = any(
                each.type == "real" for each in program.sources(node.subscripts) if each.varies
            )
            if rounded or node in looped:
                where = "that depend on floats" if rounded else "that a loop computes"
                return f"{program.name_of(node.data)} is stored at subscripts {where}"
    return None


def _other_axes(program: Program, array: int) -> list[int]:
    own = program.owned(array) or ()
    return [axis for axis in range(program.signature.arguments[array].ndim) if axis not in own]


def row_shape(program: Program, array: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    """What one index has of an array of this shape: its own entries, or one for each store."""
    if program.owned(array):
        return tuple(shape[axis] for axis in _other_axes(program, array))
    return (len(program.accesses_of(array)),)


def rowed(program: Program, wanted: tuple[int, ...]) -> list[int]:
    """The results that get rows: those that are wanted, and those that are read again."""
    return [at for at in program.results if at in wanted or "load" in program.uses(at)]


class _Sampling(Replay):
    def __init__(
        self,
        program: Program,
        wanted: tuple[int, ...],
        fused: tuple[int, ...],
        stratified: bool,
        ranged: bool,
    ) -> None:
        extra = [
            array_argument("seed", np.dtype(np.int64), 0),
            Argument("stride", "int"),
            array_argument("sample", np.dtype(bool), 2),
        ]
        for at in (arrays := rowed(program, wanted)):
            name, _, _, dtype, ndim, *_ = program.signature.arguments[at]
            rank = 1 + len(row_shape(program, at, (0,) * ndim))
            extra.append(array_argument(f"{name}_rows", dtype, rank))
        ends = [Argument("start", "int"), Argument("stop", "int")] * ranged
        super().__init__(program, extra + ends, range(3, len(extra)), rank=2)
        self._wanted, self._fused = wanted, fused or (1,) * program.rank
        self._rows = dict(zip(arrays, self.extra[3 : len(extra)], strict=True))
        self._stratified, self._ends = stratified, self.extra[len(extra) :]

    def _cell(self) -> Any:
        stratum, (seed, stride, sample, *_) = self.own_index(0), self.extra
        mixed = stratum + seed[()]
        for mixer in _MIXERS:
            mixed = (mixed ^ mixed >> 31) * mixer
        if not self._stratified:
            stratum = ((mixed ^ mixed >> 32) & 2**31 - 1) * sample.shape[0] >> 31
        return stratum * stride + ((mixed >> 33 & 2**31 - 1) * stride >> 31)

    def _is_in_range(self, index: list[Value]) -> Any:
        flat: Any = 0
        for at, extent, factor in zip(index, self.extents, self._fused, strict=True):
            flat = flat * -(-extent // factor) + at // factor
        return (flat >= self._ends[0]) & (flat < self._ends[1])

    def start(self) -> None:
        run, rest, index = self.extra[2].shape[1], self._cell(), list[Value]()
        for extent in reversed([*self.extents[:-1], -(-self.extents[-1] // run)][1:]):
            index.insert(0, rest - rest // extent * extent)
            rest = rest // extent
        index.insert(0, rest)
        index[-1] = index[-1] * run + self.own_index(1)
        self._drawn = (index[0] < self.extents[0]) & (index[-1] < self.extents[-1])
        if self._ends:
            self._drawn &= self._is_in_range(index)
        self._index, self._row = index, self.own_index(0) * run + self.own_index(1)
        for array in self._rows:
            if self.program.uses(array) != {"store"}:
                self._fetch(array, dict(zip(self.program.owned(array) or (), index, strict=True)))

    def _fetch(self, array: int, at: dict[int, Value]) -> None:
        """Start a row as the array is now, by a loop over each axis that has no subscript yet."""
        source, others = self.arguments[array], _other_axes(self.program, array)
        if left := [axis for axis in others if axis not in at]:
            language.loop(source.shape[left[0]], lambda j, _: self._fetch(array, at | {left[0]: j}))
        else:
            value, row = source[tuple(at[a] for a in sorted(at))], [self._row, *map(at.get, others)]
            self.write("store", self._rows[array], row, value, self._drawn)

    def _in_row(self, node: Node, subscripts: list[Value]) -> list[Any]:
        if not self.program.owned(node.data):
            return [self._row, self.program.accesses_of(node.data).index(node)]
        return [self._row, *(subscripts[axis] for axis in _other_axes(self.program, node.data))]

    def index(self, axis: int) -> Value:
        own, factor = self._index[axis], self._fused[axis]
        return leader(self, axis, own // factor, factor) if factor > 1 else own

    def load(self, node: Node, subscripts: list[Value]) -> Value:
        if node.data not in self._rows:
            return super().load(node, subscripts)
        found: Value = self._rows[node.data][tuple(self._in_row(node, subscripts))]
        return found

    def effect(self, node: Node, subscripts: list[Value], value: Value, guard: Any) -> None:
        guard = both(guard, self._drawn)
        if node.data in self._rows:
            if not self.program.owned(node.data):
                ends = zip(subscripts, self.arguments[node.data].shape, strict=True)
                guard = both(guard, *((at >= 0) & (at < size) for at, size in ends))
            self.write(node.op, self._rows[node.data], self._in_row(node, subscripts), value, guard)
        elif node.data in self._wanted:
            super().effect(node, subscripts, value, guard)


@lru_cache(256)
def sampled(
    program: Program,
    wanted: tuple[int, ...],
    fused: tuple[int, ...],
    stratified: bool,
    ranged: bool,
) -> Program:
    """For these outputs alone. With `fused`, each index gets what thread fusion would give it."""
    seed, rows = len(program.signature.arguments), len(rowed(program, wanted))
    batched = seed, *range(seed + 3, seed + 3 + rows), *(a for a in wanted if a in program.totals)
    return _Sampling(program, wanted, fused, stratified, ranged).result(
        over=seed + 2, axes=(0, 1), batched=batched
    )
