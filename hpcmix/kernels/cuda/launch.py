"""Compiling a kernel's CUDA, and launching it through CuPy in the current stream."""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from hpcmix.core import nvrtc
from hpcmix.core.arrays import Array, ceil_div
from hpcmix.core.cache import cached
from hpcmix.core.devices import require_cupy
from hpcmix.core.errors import DeviceError, InputError
from hpcmix.core.formats import BYTES
from hpcmix.core.split import BLOCK
from hpcmix.kernels.cuda.source import cuda_source, entry_point, geometry, used_arrays
from hpcmix.kernels.cuda.variant import Tiling, variant_for
from hpcmix.kernels.cuda.writer import PACKED, c_type, pair_bits
from hpcmix.kernels.evaluate import Vector
from hpcmix.kernels.ir import Node, walk
from hpcmix.kernels.lower import Lowered
from hpcmix.kernels.signature import Layout

_CODES = {"double": "d", "float": "f", "bool": "?", "int": "i", "i64": "q", "u32": "I", "u16": "H"}
_OLDEST, _OLDEST_WITH_BYTES = 80, 89


def options(capability: int) -> tuple[str, ...]:
    """Lowering has fused what is to be fused."""
    return f"-arch=sm_{capability}", "-std=c++17", "--fmad=false"


def cubin(source: str, capability: int) -> bytes:
    identity = f"{source} {options(capability)} {nvrtc.version()}"
    return cached("kernel", identity, lambda: nvrtc.compiled(source, *options(capability)))


@lru_cache(None)  # unloading one could pull it from under a stream or a graph
def _function(source: str, name: str, device: int) -> Any:
    cuda = require_cupy().cuda
    module = cuda.Module()
    module.load(cubin(source, int(cuda.Device(device).compute_capability)))
    return module.get_function(name)


class _Blocks:
    """Hashed by identity, which is quick, since a split's lists of blocks are kept."""

    def __init__(self, blocks: Vector) -> None:
        self.blocks = blocks

    def __hash__(self) -> int:
        return id(self.blocks)

    def __eq__(self, other: Any) -> bool:
        return self.blocks is other.blocks


@lru_cache(256)
def _uploaded(listed: _Blocks, device: int) -> Array:
    return require_cupy().asarray(listed.blocks.astype(np.uint32), blocking=True)


class Launcher:
    def __init__(
        self, lowered: Lowered, layouts: tuple[Layout | None, ...], tiling: Tiling, device: int
    ) -> None:
        program, arrays = lowered.program, {at: each for at, each in enumerate(layouts) if each}
        capability = int(require_cupy().cuda.Device(device).compute_capability)
        fp8 = any(node.type in BYTES for node in walk(lowered.body))
        if capability < (needed := _OLDEST_WITH_BYTES if fp8 else _OLDEST):
            raise DeviceError(
                f"{'FP8' if fp8 else 'a kernel'} needs compute capability {needed / 10}, but this "
                f"GPU has {capability / 10}"
            )
        for at in used_arrays(program):
            if any(
                n % arrays[at].dtype.itemsize
                for n in (arrays[at].misalignment, *arrays[at].strides)
            ):
                raise InputError(f"{program.name_of(at)} is not aligned to its type: pass a copy")
        self._variant = variant_for(lowered, layouts, tiling)
        self._function = _function(
            cuda_source(lowered, self._variant), entry_point(program), device
        )
        self._lowered, self._device = lowered, device
        self._geometry = [value for _, value in geometry(program, arrays)]
        codes = [_CODES[c_type(node.type, node.reach)] for node in lowered.uniforms]
        index = "q" if program.signature.huge else "i"
        self._struct = struct.Struct(f"{len(self._geometry)}{index}{''.join(codes)}0q")

    def bound(
        self, uniforms: dict[Node, Vector], blocks: Vector | None
    ) -> Callable[[Sequence[Any]], None]:
        """The launch for these blocks, or for all."""
        values = [
            pair_bits(value, node.type) if node.type in PACKED else value.item()
            for node, value in uniforms.items()
        ]
        packed = self._struct.pack(*self._geometry, *values)
        listed = 0 if blocks is None else _uploaded(_Blocks(blocks), self._device)
        rest = listed, np.frombuffer(packed, f"V{len(packed)}")
        total = self._geometry[0] if blocks is None else len(blocks) * BLOCK
        threads, width = self._variant[:2]
        function, grid, block = self._function, (ceil_div(total, threads * width),), (threads,)
        arrays = used_arrays(self._lowered.program)
        pick = itemgetter(*arrays, arrays[0])  # of one item it would give no tuple
        return lambda arguments: function(grid, block, pick(arguments)[:-1] + rest)


launcher = lru_cache(256)(Launcher)
