"""Running a lowered program in NumPy. It says what error a plan causes, and never what speed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from hpcmix.core.formats import DTYPES, FORMATS, rounded
from hpcmix.core.split import BLOCK
from hpcmix.kernels.ir import RUNS, WARP, WIDE_INT, Loop, Node
from hpcmix.kernels.lower import Lowered
from hpcmix.kernels.operations import OPERATIONS
from hpcmix.kernels.signature import Argument

Vector = npt.NDArray[Any]
"""A value for each index of a chunk, or one for them all."""

_CHUNK = 8  # blocks, whose temporaries stay in cache
_WHOLE = {"int": np.int64, "bool": np.bool_, "mask": np.bool_}


def converted(given: Any, type: str) -> Vector:
    """Floats become integers by truncation. Those too large saturate, and NaN gives the least."""
    values = np.atleast_1d(given)
    if type not in _WHOLE:
        return rounded(values, "fp64" if type == "real" else type)
    if type == "int" and values.dtype.kind == "f":
        inside = np.where(abs(values) < WIDE_INT, values, 0).astype(np.int64)
        return np.select([abs(values) < WIDE_INT, values > 0], [inside, WIDE_INT - 1], -WIDE_INT)
    return np.asarray(values, _WHOLE[type])


def operated(node: Node, operands: Sequence[Vector]) -> Vector:
    if node.op in ("const", "cast"):
        return converted(operands[0] if operands else node.data, node.type)
    operation = OPERATIONS[node.op]
    if operation.ulps and node.type != "int":
        return converted(operation.numpy(*(x.astype(np.float64) for x in operands)), node.type)
    result: Vector = operation.numpy(*operands)
    return result


class _Chunk:
    def __init__(
        self,
        arguments: Sequence[Argument],
        arrays: list[Any],
        index: tuple[Vector, ...],
        known: dict[Node, Vector],
    ) -> None:
        self._arguments, self._arrays = arguments, arrays
        self._index, self._values = index, dict(known)

    def _load(self, node: Node, subscripts: list[Vector]) -> Vector:
        array, bits = self._arrays[node.data], self._arguments[node.data].bits
        at = [each.clip(0, size - 1) for each, size in zip(subscripts, array.shape, strict=True)]
        if bits:
            byte, shift = np.divmod(at.pop() * bits, 8)
            return converted(array[(*at, byte)] >> shift & 2**bits - 1, node.type)
        found = np.atleast_1d(array[tuple(at)])
        return found if node.type in DTYPES else converted(found, node.type)

    def _write(self, node: Node, operands: list[Vector]) -> None:
        array, everywhere = self._arrays[node.data], self._index[0]
        if node.subscripts and (run := node.subscripts[-1]).op == "run":
            last = operands[-3] + np.arange(run.data)[:, None]
            within = operands[-1] & (last < self._values[run.args[1]])
            operands = [*operands[:-3], last, operands[-2], within]
        *subscripts, value, wanted, _ = np.broadcast_arrays(*operands, everywhere)
        for subscript, size in zip(subscripts, array.shape, strict=True):
            wanted = wanted & (subscript >= 0) & (subscript < size)
        at, value = tuple(subscript[wanted] for subscript in subscripts), value[wanted]
        if node.op == "store":
            array[at] = value
        elif any(len(each) > 1 for each in operands[:-2]):
            np.add.at(array, at, value.astype(array.dtype))
        elif len(value):
            wide = np.float64 if array.dtype.kind == "f" else np.int64
            total = value.sum(dtype=wide, keepdims=True).astype(array.dtype)
            np.add.at(array[None], (0, *(each[:1] for each in at)), total if at else total[0])

    def _loop(self, loop: Loop) -> list[Vector]:
        values, count = self._values, int(self._values[loop.count].max())
        types = [(node.type, *folds) for node, folds in zip(loop.carried, loop.folds, strict=True)]
        levels = [
            [values[init], *(converted(0, type) for type in chain[1:])]
            for init, chain in zip(loop.inits, types, strict=True)
        ]
        for turn in range(count):
            values[loop.counter] = np.array([turn])
            values.update(zip(loop.carried, (each[0] for each in levels), strict=True))
            self.run(loop.body)
            for partial, chain, new in zip(levels, types, loop.nexts, strict=True):
                partial[0] = values[new]
                for at, type in enumerate(chain[:-1]):
                    if (turn + 1) % RUNS[type] == 0 or turn + 1 == count:
                        partial[at + 1] = partial[at + 1] + converted(partial[at], chain[at + 1])
                        partial[at] = converted(0, type)
        return [each[-1] for each in levels]

    def run(self, body: list[Node]) -> None:
        values: dict[Node, Any] = self._values
        for node in body:
            operands = [values[arg] for arg in node.args]
            if node.op == "index":
                values[node] = self._index[node.data]
            elif node.op == "load":
                values[node] = self._load(node, operands)
            elif node.op == "loop":
                values[node] = self._loop(node.data)
            elif node.op == "result":
                values[node] = operands[0][node.data]
            elif node.op == "run":
                values[node] = operands[0]
            elif node.op == "across":
                parts = np.broadcast_to(operands[0], self._index[0].shape)
                values[node] = parts.reshape(-1, WARP).sum(1).repeat(WARP)
            elif not node.type:
                self._write(node, operands)
            elif node.op != "uniform":
                values[node] = operated(node, operands)


@np.errstate(all="ignore")
def evaluate(
    lowered: Lowered,
    extents: tuple[int, ...],
    uniforms: dict[Node, Vector],
    blocks: Vector,
    arguments: Sequence[Any],
) -> None:
    arrays = [
        each.view(DTYPES[FORMATS[each.dtype]]) if getattr(each, "dtype", None) in FORMATS else each
        for each in arguments
    ]
    program = lowered.program
    for item in range(len(arrays[program.batched[0]]) if program.batched else 1):
        own = [each[item, ...] if at in program.batched else each for at, each in enumerate(arrays)]
        for first in range(0, len(blocks), _CHUNK):
            flat = (blocks[first : first + _CHUNK, None] * BLOCK + np.arange(BLOCK)).ravel()
            index = np.unravel_index(flat[flat < np.prod(extents)], extents)
            _Chunk(program.signature.arguments, own, index, uniforms).run(lowered.body)
