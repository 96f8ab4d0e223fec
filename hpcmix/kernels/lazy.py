"""Element-wise kernels on Dask arrays: a task for each chunk, under the plan of the call."""

import math
from collections.abc import Sequence
from functools import partial
from operator import getitem
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.array.core import handle_out

from hpcmix.core.arrays import on_gpu
from hpcmix.core.errors import InputError
from hpcmix.core.foreign import is_lazy
from hpcmix.core.plan import Plan, planned, under
from hpcmix.kernels.arguments import describe, plain
from hpcmix.kernels.building import defined_at
from hpcmix.kernels.definition import Definition
from hpcmix.kernels.ir import ACCESSES, inputs, walk
from hpcmix.kernels.kernel import Kernel
from hpcmix.kernels.moving import copied
from hpcmix.kernels.program import Program
from hpcmix.kernels.signature import Signature


class _Traced(Definition):
    """As it was at the call. By the time that a task runs, the function's globals may differ."""

    def __init__(self, original: Definition, program: Program) -> None:
        super().__init__(original.function, original.over)
        self._original, self._program = original, program

    def _trace(self, _: Signature) -> Program:
        return self._program

    def __reduce__(self) -> tuple[Any, ...]:
        return _Traced, (self._original, self._program)


def _kept(name: str, value: Any) -> Any:
    """As it is now."""
    value = plain(name, value)
    return copied(value, on_gpu(value)) if hasattr(value, "strides") else value


def _described(name: str, value: Any) -> tuple[Any, ...]:
    if not is_lazy(value):
        return describe([plain(name, value)])[0][0]
    if math.isnan(value.size):
        raise InputError(f"{name} has chunks of unknown size: call compute_chunk_sizes first")
    size, shape = value.dtype.itemsize, value.shape
    return (
        value.dtype,
        shape,
        tuple(size * math.prod(shape[at + 1 :]) for at in range(len(shape))),
        0,
    )


def _chunked(program: Program) -> set[int] | None:
    """The arrays that are used at the index itself. None if a chunk's place or size would show."""
    index, nodes = [("index", axis) for axis in range(program.rank)], list(walk(program.body))
    own = [n for n in program.accesses if [(s.op, s.data) for s in n.subscripts] == index]
    arrays = {node.data for node in own}
    for node in nodes:
        if node not in own and node.op in ACCESSES and node.data in arrays:
            return None
        others = node.args[program.rank :] if node in own else inputs(node)
        if any(x.op == "index" for x in others) or (node.op == "size" and node.data[0] in arrays):
            return None
    return arrays if arrays >= {program.over, *program.written} else None


def _on_chunks(
    kernel: Kernel,
    plan: Plan,
    call: tuple[list[Any], list[int], list[int], list[int]],
    *chunks: Any,
) -> tuple[Any, ...]:
    """`call` has the arguments, and the places of their first uses, of chunks and of results."""
    values, firsts, places, written = call
    given = dict(zip(places, chunks, strict=True))
    given |= {at: given[at].copy() for at in written}  # Dask may need a task's inputs again
    with under(plan):
        kernel(*(given.get(first, value) for first, value in zip(firsts, values, strict=True)))
    return tuple(given[at] for at in written)


def lazy_call(kernel: Kernel, given: Sequence[Any]) -> Any:
    """Each Dask array that is written now stands for its result, as a ufunc's `out` does."""
    definition = kernel.definition
    names, where = definition.names, defined_at(definition.function)
    described = tuple(map(_described, names, given))
    firsts = [
        next(at for at, other in enumerate(given) if other is value) if len(about) > 2 else own
        for own, (value, about) in enumerate(zip(given, described, strict=True))
    ]
    shared = tuple((first, at, True) for at, first in enumerate(firsts) if first != at)
    program = definition.bind(described, shared).program
    lazy = {at for at in set(firsts) if is_lazy(given[at])}
    if (chunked := _chunked(program)) is None or lazy & set(program.used) - chunked:
        raise InputError(
            f"{where}: on Dask arrays a kernel must be element-wise, and use its index only to "
            "subscript whole entries. Give any other array as NumPy's or CuPy's"
        )
    places, written, shape = sorted(chunked | lazy), program.written, described[program.over][1]
    for at in places:
        if described[at][1] != shape:
            raise InputError(f"{where}: {names[at]} has shape {described[at][1]}, and not {shape}")
        if at in written and at not in lazy:
            raise InputError(f"{where}: {names[at]} is written, so it must be a Dask array too")

    axes = tuple(range(len(shape)))
    arrays = [
        given[at] if at in lazy else da.from_array(plain(names[at], given[at]), -1, asarray=False)
        for at in places
    ]
    values = [None if first in places else _kept(names[first], given[first]) for first in firsts]
    kernel = Kernel(_Traced(definition, program), kernel.split, kernel.tiling)
    plan = planned()._replace(workspace=None, sync=True)
    task = partial(_on_chunks, kernel, plan, (values, firsts, places, written))
    pairs = (each for array in arrays for each in (array, axes))
    both = da.blockwise(
        task, axes, *pairs, name=f"hpcmix-kernel-{uuid4().hex}", meta=np.empty((0,) * len(axes))
    )
    outs = [given[at] for at in written]
    for number, out in enumerate(outs):
        handle_out(out, both.map_blocks(getitem, number, meta=out._meta))
    return outs[0] if len(outs) == 1 else tuple(outs)
