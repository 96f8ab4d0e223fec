"""Products of Dask arrays: a task for each pair of chunks, and a tree of sums for each block."""

import math
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from hpcmix.core.arrays import Array, on_gpu
from hpcmix.core.errors import AccuracyError, InputError
from hpcmix.core.foreign import is_lazy
from hpcmix.core.plan import Plan, under
from hpcmix.products.arguments import as_operand, result_shape
from hpcmix.products.bounds import native_bound
from hpcmix.products.matmul import matmul
from hpcmix.products.prepared import unwrapped


def _product(plan: Plan, firm: bool, name: str | None, a: Array, b: Array) -> Array:
    with under(plan):
        return matmul(a, b, rtol=plan.rtol if firm else None, name=name)


def _sum(first: Array, second: Array, *_: None) -> Array:
    return first + second


def _done(*_: object) -> None:
    """A result to wait for, which takes no room."""


def _graph(a: Any, b: Any, product: Any, name: str, in_step: bool) -> dict[Any, Any]:
    """Blocks that go `in_step` wait for one another at each sum, so that inputs are soon freed."""
    graph, terms = dict[Any, Any](), a.numblocks[-1]
    blocks = list(np.ndindex(*a.numblocks[:-1], b.numblocks[-1]))

    def totals(start: int, stop: int) -> list[Any]:
        """Each block's key for the sum of these terms. In a chain, inputs would pile up."""
        head, tail = (name, ()) if stop - start == terms else (f"part-{name}", (start, stop))
        keys = [(head, *block, *tail) for block in blocks]
        if (middle := (start + stop) // 2) == start:
            for key, (*item, i, j) in zip(keys, blocks, strict=True):
                graph[key] = product, (a.name, *item, i, start), (b.name, *item, start, j)
            return keys
        pairs = list(zip(totals(start, middle), totals(middle, stop), strict=True))
        gates = [(f"gate-{name}", start, stop)] * in_step
        for gate in gates:
            done = {(f"done-{name}", *key[1:]): (_done, key) for pair in pairs for key in pair}
            graph.update(done | {gate: (_done, *done)})
        graph.update({key: (_sum, *pair, *gates) for key, pair in zip(keys, pairs, strict=True)})
        return keys

    totals(0, terms)
    return graph


def _for_each_term(plan: Plan, firm: bool, terms: int, k: int, dtype: np.dtype[Any]) -> Plan:
    """Their bounds add up to the whole product's, and adding them takes its share of the rtol."""
    if not plan.rtol or terms == 1 or dtype.kind not in "fc":
        return plan
    parts, unit = 1 + (dtype.kind == "c"), float(np.finfo(dtype).eps) / 2
    adding = 1.01 * math.ceil(math.log2(terms)) * unit * math.sqrt(parts)
    if (rtol := (plan.rtol - adding) / (1 + adding)) > 2 * unit:
        return plan._replace(rtol=rtol)
    if firm and plan.rtol < native_bound(k, parts, unit):
        raise AccuracyError(
            f"rtol = {plan.rtol:g} is below the error of adding {terms} chunks' products: "
            "use fewer chunks along the inner axis"
        )
    return plan._replace(rtol=None)


def _operand(label: str, value: Any) -> Any:
    if not is_lazy(value):
        return da.from_array(as_operand(label, unwrapped(value, 0)[0]), -1, False, asarray=False)
    if not value.ndim or value.dtype.kind not in "biufc":
        raise InputError(f"{label} must be an array of numbers with an axis, not {value!r}")
    if math.isnan(value.size):
        raise InputError(f"{label} has chunks of unknown size: call compute_chunk_sizes first")
    return value


def lazy_product(a: Any, b: Any, plan: Plan, firm: bool, name: str | None) -> Any:
    if on_gpu(plan.workspace) or not plan.sync:
        raise InputError("Dask's tasks cannot share a workspace array, nor take sync = False")
    a, b = _operand("a", a), _operand("b", b)
    shape, dtype = result_shape(a.shape, b.shape), np.result_type(a.dtype, b.dtype)
    if on_gpu(a._meta) != on_gpu(b._meta):
        raise InputError("one operand's chunks are on a GPU, and the other's on the host")
    vectors = (..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None))
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (da.broadcast_to(each, batch + each.shape[-2:]) for each in (a, b))
    axes = tuple(range(len(batch)))
    _, (a, b) = da.unify_chunks(a, (*axes, "i", "k"), b, (*axes, "k", "j"), warn=False)

    terms, chunks = a.numblocks[-1], (*a.chunks[:-1], b.chunks[-1])
    plan = _for_each_term(plan._replace(sites=None), firm, terms, a.shape[-1], dtype)
    last = f"hpcmix-matmul-{tokenize(a, b, plan, firm, name)}"
    # Block by block, about one operand is held at a time. In step, a few results are.
    held = (1 + math.log2(terms)) * math.prod(shape) * dtype.itemsize
    in_step = math.prod(map(len, chunks)) > 1 and held < max(a.nbytes, b.nbytes)
    graph = _graph(a, b, partial(_product, plan, firm, name), last, in_step)
    layers = HighLevelGraph.from_collections(last, graph, dependencies=[a, b])
    result = da.Array(layers, last, chunks, meta=a._meta.astype(dtype))
    return result if result.shape == shape else result[vectors]
