"""Products of Dask arrays: for each block of the result, a chain of tasks that adds its terms."""

import math
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from hpcmix.core.arrays import Array, namespace, on_gpu
from hpcmix.core.errors import AccuracyError, InputError
from hpcmix.core.foreign import is_lazy
from hpcmix.core.plan import Plan, precision
from hpcmix.products.arguments import as_operand, result_shape
from hpcmix.products.bounds import native_bound
from hpcmix.products.matmul import matmul
from hpcmix.products.prepared import unwrapped


def _added(plan: Plan, firm: bool, name: str | None, a: Array, b: Array, *total: Array) -> Array:
    """Dask may run a task again, so it changes none of its inputs."""
    with precision(**plan._asdict()):
        term = matmul(a, b, rtol=plan.rtol if firm else None, name=name)
    return namespace(term).add(term, *total, out=term) if total else term


def _for_each_term(plan: Plan, firm: bool, terms: int, k: int, dtype: np.dtype[Any]) -> Plan:
    """Their bounds add up to the whole product's, and adding them takes its share of the rtol."""
    if not plan.rtol or terms == 1 or dtype.kind not in "fc":
        return plan
    parts, unit = 1 + (dtype.kind == "c"), float(np.finfo(dtype).eps) / 2
    adding = 1.01 * (terms - 1) * unit * math.sqrt(parts)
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
    step, graph = partial(_added, plan, firm, name), {}
    last = f"hpcmix-matmul-{tokenize(a, b, plan, firm, name)}"
    for *item, i, j in np.ndindex(*map(len, chunks)):
        total: tuple[Any, ...] = ()
        for k in range(terms):
            key = (last, *item, i, j) if k == terms - 1 else (f"partial-{last}", *item, i, j, k)
            graph[key] = step, (a.name, *item, i, k), (b.name, *item, k, j), *total
            total = (key,)
    layers = HighLevelGraph.from_collections(last, graph, dependencies=[a, b])
    result = da.Array(layers, last, chunks, meta=a._meta.astype(dtype))
    return result if result.shape == shape else result[vectors]
