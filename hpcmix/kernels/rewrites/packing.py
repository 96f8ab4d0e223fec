"""Data packing: an input is read as codes of a few bits, which divide its range evenly."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hpcmix.core.arrays import Array, ceil_div, namespace, on_gpu
from hpcmix.core.snapshot import Snapshot, contents, derived
from hpcmix.core.split import Split
from hpcmix.kernels.ir import Node
from hpcmix.kernels.kernel import kernel
from hpcmix.kernels.program import Program
from hpcmix.kernels.rewrites.replay import Replay, array_argument
from hpcmix.kernels.values import Value

BITS = 16, 8, 4, 2


class Packing(NamedTuple):
    codes: Array
    """Of the input's shape. Those under 8 bits fill only the start of each row."""
    scale: Array
    """The value of code 0, and the step."""


def _dtypes(dtype: np.dtype[Any], bits: int) -> tuple[np.dtype[Any], np.dtype[Any]]:
    return np.dtype(f"u{ceil_div(bits, 8)}"), np.dtype(np.float64) if dtype.kind == "f" else dtype


@lru_cache(256)
def _steering(program: Program) -> set[int]:
    """The arrays of integers that say where to go, and any that say how often."""
    places = program.sources(each for node in program.accesses for each in node.subscripts)
    found = program.counting | {node for node in places if node.type == "int"}
    return {node.data for node in found if node.op == "load"}


def why_not_packed(program: Program, array: int, bits: int) -> str | None:
    """Of a snapshot."""
    name, dtype = program.name_of(array), program.signature.arguments[array].dtype
    if array not in program.used:
        return f"{name} is not read"
    if dtype.kind not in "fiu" or bits >= 8 * dtype.itemsize:
        return f"{name} holds {dtype}, which is narrow already"
    if array in _steering(program):
        return f"{name} gives subscripts or the counts of loops"
    return None


@kernel
def _encode(index: Any, x: Any, scale: Any, top: Any, bits: tuple[int], words: Any) -> None:
    (row, word), each, total = index, ceil_div(8, bits[0]), 0
    for at in range(each):
        code = np.rint((x[row, word * each + at] - scale[0]) / scale[1]).astype(int)
        total |= np.clip(code, 0, top) << at * bits[0]
    words[row, word] = total


def _packing(array: Array, bits: int) -> Packing | None:
    xp, (low, high) = namespace(array), (array.min().item(), array.max().item())
    if not high - low < (math.inf if array.dtype.kind == "f" else 2**52):
        return None
    step, top = (high - low) / (2**bits - 1) or 1.0, 2**bits - 1
    if array.dtype.kind != "f":
        step = ceil_div(high - low + 1, 2**bits)
        top, rest = divmod(high - low, step)
        low += rest // 2
    word, real = _dtypes(array.dtype, bits)
    codes, scale = xp.empty(array.shape, word), xp.array([low, step], real)
    rows, count = array.reshape(-1, array.shape[-1]), ceil_div(array.shape[-1], ceil_div(8, bits))
    _encode.using(Split())(rows, scale, top, (bits,), codes.reshape(rows.shape)[:, :count])
    if on_gpu(array):
        xp.cuda.get_current_stream().synchronize()  # any stream may read it
    return Packing(codes, scale)


def packing_of(snapshot: Snapshot, bits: int) -> Packing | None:
    """None if it has no finite range."""
    array, kept = contents(snapshot), derived(snapshot)
    if bits not in kept:
        kept[bits] = _packing(array, bits) if array.size else None
    found: Packing | None = kept[bits]
    return found


class _Unpacking(Replay):
    def __init__(self, program: Program, arrays: tuple[int, ...], bits: int) -> None:
        extra = []
        for name, _, _, dtype, ndim, *_ in (program.signature.arguments[at] for at in arrays):
            word, real = _dtypes(dtype, bits)
            extra.append(array_argument(f"{name}_codes", word, ndim, bits % 8))
            extra.append(array_argument(f"{name}_scale", real, 1))
        super().__init__(program, extra)
        self._packings = dict(
            zip(arrays, map(Packing, self.extra[::2], self.extra[1::2]), strict=True)
        )

    def load(self, node: Node, subscripts: list[Value]) -> Value:
        if node.data not in self._packings:
            return super().load(node, subscripts)
        codes, scale = self._packings[node.data]
        above: Value = codes[tuple(subscripts)] * scale[1]
        if node.type == "int":
            return self.narrow("add", scale[0], above, reach=node.reach)
        return above.call("add", above, scale[0])


@lru_cache(256)
def packed(program: Program, arrays: tuple[int, ...], bits: int) -> Program:
    """It takes the two parts of each one's Packing after its own arguments."""
    return _Unpacking(program, arrays, bits).result() if arrays else program
