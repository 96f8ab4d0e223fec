"""A lowered program's launch on the host."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from hpcmix.core.formats import BYTES, DTYPES, FORMATS
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.blocks import Blocks
from hpcmix.kernels.evaluate.arithmetic import function_of
from hpcmix.kernels.evaluate.frames import INDICES, TILE, Frame, Schedule, run, scheduled
from hpcmix.kernels.evaluate.loops import BATCH
from hpcmix.kernels.evaluate.steps import Stepper
from hpcmix.kernels.evaluate.tiles import tiles
from hpcmix.kernels.ir import ACCESSES, walk
from hpcmix.kernels.lower import Lowered

# Indices in a tile. Each call of NumPy's must repay its start, but leave its result in cache.
_USUAL, _WITHOUT_ARITHMETIC = 2**15, 2**18
_STRETCH = 128  # entries of a row, which are enough to be fetched ahead


@lru_cache(1024)
def _planned(lowered: Lowered) -> tuple[Schedule, Frame, int]:
    """With the constants, and the size of a tile."""
    schedule = scheduled(Stepper(lowered).steps(lowered.body), ())
    with np.errstate(all="ignore"):
        constants = {node: function_of(node)() for node in lowered.body if node.op == "const"}
    moves = all(node.op in ("index", *ACCESSES) for node, _, _ in schedule)
    return schedule, constants, _WITHOUT_ARITHMETIC if moves else _USUAL


def _rows_looped_along(lowered: Lowered, binding: Binding) -> Iterator[int]:
    """Their lengths. Each index then has its own lines of cache, which later turns want again."""
    for node in walk([each for each in lowered.body if each.op == "loop"]):
        if node.op == "load" and any(each.op == "index" for each in node.args):
            layout = binding.values[node.data]
            nearest = min(range(len(node.args)), key=lambda axis: abs(layout.strides[axis]))
            if node.args[nearest].op == "counter":
                yield layout.shape[nearest]


class Evaluation:
    def __init__(self, lowered: Lowered, binding: Binding, blocks: Blocks) -> None:
        self._program = program = lowered.program
        self._schedule, constants, size = _planned(lowered)
        uniforms = binding.uniforms(lowered)
        self._known = constants | {node: each.reshape(()) for node, each in uniforms.items()}
        if program.loops and (row := max(_rows_looped_along(lowered, binding), default=0)):
            size = BATCH // min(row, _STRETCH)
        strides = tuple(binding.values[program.over].strides[axis] for axis in program.axes)
        self._tiles = tiles(blocks, binding.extents, strides, size)
        formats = {at: FORMATS.get(binding.values[at].dtype) for at in program.used}
        self._bytes = {at: DTYPES[name] for at, name in formats.items() if name in BYTES}
        """Those from a GPU are records."""

    @np.errstate(all="ignore")
    def __call__(self, values: Sequence[Any]) -> None:
        arrays, batched = dict(enumerate(values)), self._program.batched
        for at, dtype in self._bytes.items():
            arrays[at] = arrays[at].view(dtype)
        frame: Frame = self._known | arrays
        for item in range(len(arrays[batched[0]]) if batched else 1):
            for at in batched:
                frame[at] = arrays[at][item, ...]
            for tile in self._tiles:
                frame[TILE], frame[INDICES] = tile, tile.indices()
                run(self._schedule, frame)
