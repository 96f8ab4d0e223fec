"""Contracting two arrays with labelled axes, by one `matmul` and as few copies as may be."""

import math
from collections.abc import Collection, Hashable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hpcmix.core.arrays import Array, namespace, on_gpu, same_view
from hpcmix.core.errors import AccuracyError
from hpcmix.core.plan import planned
from hpcmix.core.record import Outcome, stopwatch
from hpcmix.products.bounds import native_bound
from hpcmix.products.matmul import matmul
from hpcmix.products.recording import enter

Labels = Sequence[Hashable]


def _native_bound(k: int, dtype: np.dtype[Any]) -> float:
    if dtype.kind not in "fc":
        return 0.0
    return native_bound(k, 1 + (dtype.kind == "c"), float(np.finfo(dtype).eps) / 2)


def _require_native(k: int, dtype: np.dtype[Any], rtol: float | None) -> None:
    if rtol and rtol < (bound := _native_bound(k, dtype)):
        raise AccuracyError(
            f"rtol = {rtol:g} is below the native bound of {bound:.3g} for a sum of {k} {dtype} "
            "terms, and only a contraction of two arrays is emulated"
        )


class Term(NamedTuple):
    array: Array
    labels: Labels

    def size(self, labels: Labels) -> list[int]:
        return [self.array.shape[self.labels.index(label)] for label in labels]

    def laid(self, labels: Labels) -> Array:
        """A view with its axes in this order."""
        return self.array.transpose([self.labels.index(label) for label in labels])

    def in_memory(self, among: Collection[Hashable]) -> list[Hashable]:
        """Its labels that are among these, from the slowest to the fastest."""
        strides = dict(zip(self.labels, map(abs, self.array.strides), strict=True))
        return sorted((one for one in self.labels if one in among), key=lambda x: -strides[x])

    def merges(self, labels: Labels) -> bool:
        """Whether these axes become one with no copy."""
        strides = dict(zip(self.labels, self.array.strides, strict=True))
        axes = [(n, strides[x]) for n, x in zip(self.size(labels), labels, strict=True) if n > 1]
        return all(outer == size * inner for (_, outer), (size, inner) in pairwise(axes))

    def reduced(self, needed: Collection[Hashable], dtype: Any, rtol: float | None) -> "Term":
        """With repeated labels made diagonals, and summed over those that are not needed."""
        array, labels = self.array, list(self.labels)
        for label in self.labels:
            if labels.count(label) > 1:
                first = labels.index(label)
                second = labels.index(label, first + 1)
                array = array.diagonal(0, first, second)
                labels = [*(x for at, x in enumerate(labels) if at not in (first, second)), label]
        if summed := tuple(at for at, label in enumerate(labels) if label not in needed):
            _require_native(math.prod(array.shape[at] for at in summed), dtype, rtol)
            array = namespace(array).asarray(array.sum(summed, dtype))
        return Term(array, [label for label in labels if label in needed])


def _stacked(view: Array, batch: int, free: int) -> Array:
    """As matrices, from axes that are the batch's, then the rows', and then the columns'."""
    shape, end = view.shape, batch + free
    return view.reshape(*shape[:batch], math.prod(shape[batch:end]), math.prod(shape[end:]))


def _elementwise(a: Term, b: Term, labels: Labels) -> Term:
    def spread(term: Term) -> Array:
        view = term.laid([label for label in labels if label in term.labels])
        return view[(*(slice(None) if label in term.labels else None for label in labels), ...)]

    return Term(namespace(a.array).asarray(spread(a) * spread(b)), labels)


def _in_one_pass(a: Term, b: Term, wanted: Labels, k: int, **options: Any) -> Term | None:
    """By NumPy's own loops, if the plan allows. They beat copying for work that memory bounds."""
    dtype, plan = np.result_type(a.array, b.array), planned(options["name"])
    bound, numbers = _native_bound(k, dtype), dict.fromkeys([*a.labels, *b.labels])
    free = (options["method"] or plan.method) == "auto" and plan.device != "gpu"
    if on_gpu(a.array) or not free or bound > (options["rtol"] or math.inf) or dtype.char == "e":
        return None
    x, y, z = ([[*numbers].index(one) for one in each] for each in (a.labels, b.labels, wanted))
    stop, result = stopwatch(np), np.asarray(np.einsum(a.array, x, b.array, y, z))
    flops = (8.0 if dtype.kind == "c" else 2.0) * k * result.size
    outcome = Outcome.floating(bound, "one pass over the operands is faster")
    enter([(result.size, outcome)], name=options["name"], device="cpu", flops=flops, elapsed=stop())
    return Term(result, wanted)


def contracted(a: Term, b: Term, wanted: Labels, out: Array | None, **options: Any) -> Term:
    """Its labels are those that are `wanted`, in any order. It lies in `out` if that needs no copy.

    No label is repeated, and each is wanted or is in both.
    """
    shared = set(a.labels) & set(b.labels)
    if not (inner := shared - set(wanted)):
        _require_native(1, np.result_type(a.array, b.array), options["rtol"])
        return _elementwise(a, b, wanted)
    free = [label for label in wanted if label not in shared]
    if free and free[0] in b.labels:
        a, b = b, a
    batch = [label for label in wanted if label in shared]
    rows, columns = a.in_memory(free), b.in_memory(free)
    depth = (a if a.array.size >= b.array.size else b).in_memory(inner)
    m, n, k = math.prod(a.size(rows)), math.prod(b.size(columns)), math.prod(a.size(depth))
    whole = a.merges(rows) and a.merges(depth) and b.merges(depth) and b.merges(columns)
    slight = min(m, n) == 1 and (batch or not whole)
    if slight and (done := _in_one_pass(a, b, wanted, k, **options)):
        return done
    x, y = a.laid([*batch, *rows, *depth]), b.laid([*batch, *columns, *depth])
    left = _stacked(x, len(batch), len(rows))
    twice = len(rows) == len(columns) and same_view(x, y)
    right = left if twice else _stacked(y, len(batch), len(columns))
    labels = [*batch, *rows, *columns]
    if out is not None and out.flags.c_contiguous and labels == list(wanted):
        options["out"] = out.reshape(*left.shape[:-1], right.shape[-2])
    product = matmul(left, right.swapaxes(-1, -2), **options)
    return Term(product.reshape(a.size([*batch, *rows]) + b.size(columns)), labels)
