"""Which arrays a thread block totals in shared memory, before it adds them to the real ones."""

import math
from typing import NamedTuple

from hpcmix.core.arrays import power_within
from hpcmix.kernels.ir import NARROW_INT, Node
from hpcmix.kernels.program import Program
from hpcmix.kernels.signature import Layout

SHARED_BYTES = 46 << 10
MOST_INDICES = 1 << 24
"""For one thread block, give or take a turn."""

_COPIED_BYTES, _MOST_COPIES = 32 << 10, 32
_LEAST_INDICES = 16  # for each entry


class Table(NamedTuple):
    array: int
    copies: int
    entries: int
    """The most that it can hold. It is rounded up, so that few sizes need compiling."""
    bytes: int
    small: bool
    """Whether MOST_INDICES cannot overflow 32 bits."""


def is_reduction(add: Node) -> bool:
    """Whether every index adds to the same entry."""
    return not any(isinstance(c, int) for n in (*add.subscripts, add.args[-1]) for c in n.varies)


def tables_for(program: Program, arrays: dict[int, Layout]) -> tuple[Table, ...]:
    total, room, found = math.prod(program.extents(arrays[program.over].shape)), SHARED_BYTES, []
    for array in program.totals:
        layout, adds = arrays[array], program.accesses_of(array)
        size = 4 if layout.dtype.kind == "i" else layout.dtype.itemsize
        before, spanned = (end // layout.dtype.itemsize for end in layout.span)
        if before or not 0 < spanned * _LEAST_INDICES <= total or all(map(is_reduction, adds)):
            continue
        entries = min(1 << (spanned - 1).bit_length(), room // size & -32)
        if spanned <= entries:
            fitting = min(_COPIED_BYTES // len(program.totals), room) // (entries * size)
            copies = min(power_within(fitting), _MOST_COPIES)
            most = sum(add.args[-2].reach for add in adds) * 2 * MOST_INDICES
            small = most < NARROW_INT and all(add in program.body for add in adds)
            found.append(Table(array, copies, entries, copies * entries * size, small))
            room -= found[-1].bytes
    return tuple(found)
