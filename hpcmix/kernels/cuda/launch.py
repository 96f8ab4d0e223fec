"""Launching a kernel through CuPy, in the current stream."""

import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from hpcmix.core.arrays import Array, ceil_div
from hpcmix.core.devices import require_cupy
from hpcmix.core.errors import DeviceError, InputError
from hpcmix.core.formats import BYTES
from hpcmix.core.split import BLOCK
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.blocks import Blocks
from hpcmix.kernels.cuda.compiling import loaded
from hpcmix.kernels.cuda.prelude import LOOKAHEAD
from hpcmix.kernels.cuda.source import SHARE, cuda_source, entry_point, geometry
from hpcmix.kernels.cuda.tables import MOST_INDICES
from hpcmix.kernels.cuda.variant import Tiling, variant_for
from hpcmix.kernels.cuda.writer import PACKED, pair_bits, struct_code
from hpcmix.kernels.ir import walk
from hpcmix.kernels.lower import Lowered
from hpcmix.kernels.signature import Layout

Launch = Callable[[Sequence[Any]], None]
"""It takes a call's arguments."""

_OLDEST, _OLDEST_WITH_BYTES = 80, 89
_WAVES, _INDICES_AN_ENTRY = 2, 2  # of thread blocks that have tables to clear and add up

_captured: dict[int, Array] = {}
"""The lists that CUDA graphs may read at any later time."""


@lru_cache(256)
def _listing(blocks: Blocks, device: int) -> tuple[int, int, Array | None]:
    """The first block if they are consecutive. If not, log₂ of their runs, and the runs' starts."""
    breaks = np.flatnonzero(np.diff(blocks.listed) != 1) + 1
    if not len(breaks):
        return int(blocks.listed[0]), 0, None
    shift = ((run := int(np.gcd.reduce(breaks))) & -run).bit_length() - 1
    padded = np.pad(blocks.listed[:: 1 << shift].astype(np.uint32), (0, LOOKAHEAD))
    return 0, shift, require_cupy().asarray(padded, blocking=True)


@cache
def _resident_threads(device: int) -> int:
    attributes = require_cupy().cuda.Device(device).attributes
    return int(attributes["MultiProcessorCount"] * attributes["MaxThreadsPerMultiProcessor"])


def _check(lowered: Lowered, arrays: dict[int, Layout], device: int) -> None:
    capability = int(require_cupy().cuda.Device(device).compute_capability)
    fp8 = any(node.type in BYTES for node in walk(lowered.body))
    if capability < (needed := _OLDEST_WITH_BYTES if fp8 else _OLDEST):
        raise DeviceError(
            f"{'FP8' if fp8 else 'a kernel'} needs compute capability {needed / 10}, but this "
            f"GPU has {capability / 10}"
        )
    for at in lowered.program.used:
        dtype, _, strides, misalignment = arrays[at]
        if any(step % dtype.itemsize for step in (misalignment, *strides)):
            name = lowered.program.name_of(at)
            raise InputError(f"{name} is not aligned to its type: pass a copy")


class Launcher:
    def __init__(
        self, lowered: Lowered, layouts: tuple[Layout | None, ...], tiling: Tiling, device: int
    ) -> None:
        program, arrays = lowered.program, {at: each for at, each in enumerate(layouts) if each}
        _check(lowered, arrays, device)
        self._variant = variant_for(lowered, layouts, tiling)
        self._function = loaded(cuda_source(lowered, self._variant), entry_point(program), device)
        self._lowered, self._device = lowered, device
        self._geometry = [value for _, value in geometry(program, arrays)]
        codes = [struct_code(node) for node in lowered.uniforms]
        index = "q" if program.signature.huge else "i"
        self._struct = struct.Struct(
            f"{len(SHARE) + len(program.batched) + len(self._geometry)}{index}{''.join(codes)}0q"
        )

    def bound(self, binding: Binding, blocks: Blocks) -> Launch:
        values = [
            pair_bits(value, node.type) if node.type in PACKED else value.item()
            for node, value in binding.uniforms(self._lowered).items()
        ]
        (first, shift, listed), count = _listing(blocks, self._device), len(blocks.listed)
        threads, width = self._variant[:2]
        indices = min(count * BLOCK, self._geometry[0])
        groups = ceil_div(indices, self._variant.crews * width)
        packed = self._struct.pack(
            first, shift, count, groups, *binding.batch_strides, *self._geometry, *values
        )
        rest = 0 if listed is None else listed, np.frombuffer(packed, f"V{len(packed)}")
        if entries := sum(table.entries for table in self._variant.tables):
            worthwhile = ceil_div(indices, _INDICES_AN_ENTRY * entries)
            groups = min(groups, worthwhile, _WAVES * _resident_threads(self._device) // threads)
            groups = max(groups, ceil_div(indices, MOST_INDICES))
        function, arrays = self._function, self._lowered.program.used
        pick = itemgetter(*arrays, arrays[0])  # of one item it would give no tuple
        grid, stream = (groups, binding.batch), require_cupy().cuda.get_current_stream

        def launch(arguments: Sequence[Any]) -> None:
            if listed is not None and stream().is_capturing():
                _captured[id(listed)] = listed
            function(grid, (threads,), pick(arguments)[:-1] + rest)

        return launch


launcher = lru_cache(256)(Launcher)
