"""Cutting a format's blocks into tiles, whose temporaries stay in cache."""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hpcmix.core.arrays import ceil_div
from hpcmix.core.split import BLOCK
from hpcmix.kernels.blocks import Blocks
from hpcmix.kernels.evaluate.arithmetic import Vector
from hpcmix.kernels.evaluate.lines import Line

_SHORTEST_RUN = 4  # blocks; it is quicker to gather shorter ones than to take each by itself

_Ranges = tuple[range, ...]


class Box(NamedTuple):
    """A range on each axis of the index. Its values have those axes in the order of memory."""

    shape: tuple[int, ...]
    lines: tuple[Line, ...]
    slices: tuple[slice, ...]
    order: tuple[int, ...]

    def indices(self) -> tuple[Line, ...]:
        return self.lines


class Listed(NamedTuple):
    """Blocks from anywhere. Its values have one axis."""

    shape: tuple[int]
    blocks: Vector
    extents: tuple[int, ...]

    def indices(self) -> tuple[Vector, ...]:
        flat = (self.blocks[:, None] * BLOCK + np.arange(BLOCK)).ravel()[: self.shape[0]]
        return np.unravel_index(flat, self.extents) if len(self.extents) > 1 else (flat,)


Tile = Box | Listed


def _covering(extents: tuple[int, ...], start: int, stop: int) -> Iterator[_Ranges]:
    """These flat indices, as the end of a row, whole rows, and the start of a row."""
    rest, row = extents[1:], math.prod(extents[1:])
    low, high = ceil_div(start, row), stop // row
    if low < high:
        yield range(low, high), *map(range, rest)
    for at in sorted({low - 1, high}):
        ends = max(start - at * row, 0), min(stop - at * row, row)
        if ends[0] < ends[1]:
            yield from ((range(at, at + 1), *each) for each in _covering(rest, *ends))


def _cut(ranges: _Ranges, order: tuple[int, ...], size: int) -> Iterator[Box]:
    pieces = {}
    for axis in reversed(order):
        whole = ranges[axis]
        length = ceil_div(len(whole), ceil_div(len(whole), size))
        pieces[axis] = [whole[at : at + length] for at in range(0, len(whole), length)]
        size = size // length if length == len(whole) else 1
    places = [order.index(axis) - len(order) for axis in range(len(order))]
    for part in itertools.product(*(pieces[axis] for axis in order)):
        lines = tuple(Line(at, part[at][0], part[at][-1]) for at in places)
        slices = tuple(slice(line.first, line.last + 1) for line in lines)
        yield Box(tuple(map(len, part)), lines, slices, order)


@lru_cache(64)
def tiles(
    blocks: Blocks, extents: tuple[int, ...], strides: tuple[int, ...], size: int
) -> list[Tile]:
    """Of about `size` indices, for an index that goes through memory by these strides."""
    order = tuple(sorted(range(len(extents)), key=lambda axis: -abs(strides[axis])))
    runs = np.split(blocks.listed, np.flatnonzero(np.diff(blocks.listed) > 1) + 1)
    total, least = math.prod(extents), _SHORTEST_RUN if len(runs) > 1 else 0
    found: list[Tile] = [
        box
        for run in runs
        if len(run) >= least
        for each in _covering(extents, int(run[0]) * BLOCK, min(int(run[-1] + 1) * BLOCK, total))
        for box in _cut(each, order, size)
    ]
    short = np.concatenate([run[: len(run) * (len(run) < least)] for run in runs])
    for at in range(0, len(short), count := ceil_div(size, BLOCK)):
        some = short[at : at + count]
        beyond = max(int(some[-1] + 1) * BLOCK - total, 0)
        found.append(Listed((len(some) * BLOCK - beyond,), some, extents))
    return found
