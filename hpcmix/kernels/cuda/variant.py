"""How a launch shares the indices among threads, and which arrays it may read as vectors."""

import math
from typing import NamedTuple

from hpcmix.core.arrays import power_within
from hpcmix.core.checks import check_choice
from hpcmix.core.formats import DTYPES, HALVES
from hpcmix.kernels.cuda.crews import crew_for
from hpcmix.kernels.cuda.tables import Table, tables_for
from hpcmix.kernels.ir import ACCESSES, WARP, Node, walk
from hpcmix.kernels.lower import Lowered
from hpcmix.kernels.signature import ALIGNMENT, Layout

THREADS, WIDTHS = (32, 64, 128, 256, 512, 1024), (1, 2, 4, 8, 16)

_BUSY = 1 << 17  # threads that fill a large GPU
_NEAR = 16  # entries by which a load may be shifted from a vector


class Tiling(NamedTuple):
    """None leaves the choice to hpcmix."""

    threads: int | None = None
    width: int | None = None

    def checked(self) -> "Tiling":
        check_choice("threads", self.threads, (None, *THREADS))
        check_choice("width", self.width, (None, *WIDTHS))
        return self


class Variant(NamedTuple):
    """All that the generated source depends on, beside the program."""

    threads: int
    width: int
    vectors: bool
    """Whether a thread's indices are neighbours. If not, those of neighbouring threads are."""
    ragged: bool
    """Whether the last vector may be short."""
    unit: frozenset[int]
    """The arrays whose last stride is one entry."""
    tables: tuple[Table, ...]
    """If there are any, a few thread blocks take turns at all the indices."""
    crew: int
    """The threads that share each index."""

    @property
    def crews(self) -> int:
        """In a thread block."""
        return self.threads // self.crew


def shift_of(access: Node, rank: int) -> int | None:
    """c, if this accesses a row at the index's last axis plus c."""
    if not access.subscripts or any(rank - 1 in row.varies for row in access.subscripts[:-1]):
        return None
    last, shift = access.subscripts[-1], 0
    while last.op in ("add", "subtract"):
        a, b = last.args[:: -1 if last.op == "add" and last.args[0].op == "const" else 1]
        if b.op != "const":
            return None
        last, shift = a, shift + (b.data if last.op == "add" else -b.data)
    if (last.op, last.data) != ("index", rank - 1) or abs(shift) > _NEAR:
        return None
    plain_store = access.op == "store" and not shift and access.args[-1].op == "const"
    return shift if access.op == "load" or plain_store else None


def _holds_vectors(layout: Layout, extent: int, width: int) -> bool:
    size = layout.dtype.itemsize
    steps = [stride for stride, n in zip(layout.strides, layout.shape, strict=True) if n > 1]
    starts = [layout.misalignment, *steps[: -1 if extent > 1 else None]]
    aligned = not any(start % min(size * width, ALIGNMENT) for start in starts)
    return aligned and layout.shape[-1] == extent and layout.strides[-1] == size


def _usual_width(lowered: Lowered, sizes: list[int], total: int) -> int:
    nodes, least = list(walk(lowered.body)), 2 if lowered.compute in HALVES else 1
    if any(node.op == "loop" for node in nodes):
        most = 2
    else:
        most = max(ALIGNMENT // max(sizes, default=8), least)
        if any(node.type in DTYPES for node in nodes):
            most = min(most, 4 * least)
        if any(node.op == "atomic_add" for node in nodes):
            most = max(most, 4)
    return max(least, min(most, power_within(total // _BUSY)))


def variant_for(lowered: Lowered, layouts: tuple[Layout | None, ...], tiling: Tiling) -> Variant:
    program, arrays = lowered.program, {at: each for at, each in enumerate(layouts) if each}
    extents = program.extents(arrays[program.over].shape)
    accesses = [node for node in walk(lowered.body) if node.op in ACCESSES]
    rows = [arrays[node.data] for node in accesses if shift_of(node, program.rank) is not None]
    total, tables = math.prod(extents), tables_for(program, arrays)
    sizes = [each.dtype.itemsize for each in rows]
    for node in accesses:
        sizes += [
            arrays[node.data].dtype.itemsize * s.data
            for s in node.subscripts
            if s.op == "run" and s.data > 1
        ]
    crew = 1 if any(tiling) or tables else crew_for(lowered, arrays, total)
    if crew > 1:
        tiling = Tiling(WARP, 1)
    width = tiling.width or _usual_width(lowered, sizes, total)
    threads = tiling.threads or (512 if tables else 256 if total >= _BUSY else 64)
    ragged = extents[-1] % width > 0
    vectors = width > 1 and not (ragged and program.rank > 1)
    vectors = vectors and all(_holds_vectors(each, extents[-1], width) for each in rows)
    unit = (at for at, each in arrays.items() if each.strides[-1:] == (each.dtype.itemsize,))
    return Variant(threads, width, vectors, ragged and vectors, frozenset(unit), tables, crew)
