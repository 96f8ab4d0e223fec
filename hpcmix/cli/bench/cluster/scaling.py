"""A model of many GPUs: one of them does its real share of a product, and its mail is counted."""

from collections.abc import Callable, Iterator
from functools import cache
from types import ModuleType

import hpcmix
from hpcmix.cli.bench.output import Row
from hpcmix.cli.bench.timing import sustained
from hpcmix.cluster.exchange import Alone, Mail, Shapes
from hpcmix.core.arrays import Array

_NODE = 8  # GPUs
_WITHIN, _BETWEEN = 300e9, 40e9  # bytes a second that a GPU is assumed to send
_RTOLS = {"density": 1e-11, "eigs": 1e-2}
_VECTORS = 32  # rows of the matrix for each column of eigs's block


class Counting(Alone):
    """Stands for the other shards. What they send is random, and takes no time."""

    def __init__(self, xp: ModuleType, count: int) -> None:
        self._xp, self._count, self.sent = xp, count, 0
        self.random = cache(xp.random.default_rng(0).standard_normal)

    def all_gather(self, array: Array) -> Callable[[], Array]:
        self.sent += (self._count - 1) * self._xp.ascontiguousarray(array).nbytes
        return lambda: self.random((self._count, *array.shape))

    def post(self, mail: Mail, expected: Shapes) -> Callable[[], Mail]:
        self.sent += sum(self._xp.ascontiguousarray(array).nbytes for array in mail.values())
        return lambda: {sender: self.random(shape) for sender, shape in expected.items()}


def share(xp: ModuleType, job: str, size: int, count: int, seconds: float) -> tuple[float, int]:
    """The seconds that the first of `count` shards computes, and the bytes that it sends."""
    link, random = Counting(xp, count), xp.random.default_rng(1).standard_normal
    shard = hpcmix.Shard(0, count, xp, link)
    matrix = hpcmix.RowMatrix(shard, random((size // count, size)), size)
    if job == "eigs":
        matrix, block = matrix.prepared(), matrix.like(random((size // count, size // _VECTORS)))

    def step() -> Array:
        link.sent = 0
        return matrix.times(block) if job == "eigs" else matrix.times_adjoint(matrix)

    with hpcmix.precision(rtol=_RTOLS[job], bound="norm"):
        step()
        return sustained(xp, step, seconds), link.sent


def scaling_table(xp: ModuleType, size: int, seconds: float) -> Iterator[Row]:
    """`size` suits one device. It grows to keep each share as large, and is also held at double."""
    title = (
        f"A MODEL of one product: computing is measured, bytes are counted, and a GPU is assumed "
        f"to send {_WITHIN / 1e9:g} GB/s among {_NODE} and {_BETWEEN / 1e9:g} GB/s among more"
    )
    shapes = [(1, 1), *((2, count) for count in (4, 8, 16, 32, 64)), (4, 16), (8, 64)]
    for job in _RTOLS:
        for factor, count in shapes:
            computing, sent = share(xp, job, factor * size, count, seconds)
            sending = sent / (_WITHIN if count <= _NODE else _BETWEEN)
            cells = {"n": factor * size, "GPUs": count, "sent GB": sent / 1e9}
            cells |= {"computing ms": 1e3 * computing, "sending ms": 1e3 * sending}
            yield Row(title, {"job": job, **cells})
