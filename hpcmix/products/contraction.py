"""Contracting two arrays with labelled axes, by one `matmul` and as few copies as may be."""

import math
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

from hpcmix.core.arrays import Array, namespace, same_view
from hpcmix.products.matmul import matmul

Labels = Sequence[Hashable]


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

    def reduced(self, needed: Collection[Hashable], dtype: Any) -> "Term":
        """With repeated labels made diagonals, and summed over those that are not needed."""
        array, labels = self.array, list(self.labels)
        for label in self.labels:
            if labels.count(label) > 1:
                first = labels.index(label)
                second = labels.index(label, first + 1)
                array = array.diagonal(0, first, second)
                labels = [*(x for at, x in enumerate(labels) if at not in (first, second)), label]
        if summed := tuple(at for at, label in enumerate(labels) if label not in needed):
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


def contracted(a: Term, b: Term, wanted: Labels, out: Array | None, **options: Any) -> Term:
    """Its labels are those that are `wanted`, in any order. It lies in `out` if that needs no copy.

    No label is repeated, and each is wanted or is in both.
    """
    shared = set(a.labels) & set(b.labels)
    if not (inner := shared - set(wanted)):
        return _elementwise(a, b, wanted)
    free = [label for label in wanted if label not in shared]
    if free and free[0] in b.labels:
        a, b = b, a
    batch = [label for label in wanted if label in shared]
    rows, columns = a.in_memory(free), b.in_memory(free)
    depth = (a if a.array.size >= b.array.size else b).in_memory(inner)
    x, y = a.laid([*batch, *rows, *depth]), b.laid([*batch, *columns, *depth])
    left = _stacked(x, len(batch), len(rows))
    twice = len(rows) == len(columns) and same_view(x, y)
    right = left if twice else _stacked(y, len(batch), len(columns))
    labels = [*batch, *rows, *columns]
    if out is not None and out.flags.c_contiguous and labels == list(wanted):
        options["out"] = out.reshape(*left.shape[:-1], right.shape[-2])
    product = matmul(left, right.swapaxes(-1, -2), **options)
    return Term(product.reshape(a.size([*batch, *rows]) + b.size(columns)), labels)
