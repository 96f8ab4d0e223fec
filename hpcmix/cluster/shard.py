"""A job's view of the machine: one shard among several, and matrices shared out by rows."""

import hashlib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import xor
from types import ModuleType
from typing import Any

import numpy as np
import numpy.typing as npt

from hpcmix.cluster.exchange import Exchange
from hpcmix.core.arrays import Array, Floats, ceil_div, fetch, partial_dots, runs, to_host
from hpcmix.core.errors import InputError
from hpcmix.core.record import Call
from hpcmix.io.arrays import Stored, open_array
from hpcmix.products.matmul import matmul

_HASHERS, _HASHED_ROWS = 8, 1024


def _digest(rows: npt.NDArray[Any], first: int) -> int:
    """Combines with other shards' by exclusive or, so the total is the same for any sharding."""

    def of_run(run: slice) -> int:
        total = 0
        for number, row in enumerate(rows[run], first + run.start):
            hasher = hashlib.sha256(number.to_bytes(8))
            hasher.update(row.data)
            total ^= int.from_bytes(hasher.digest())
        return total

    with ThreadPoolExecutor(_HASHERS) as pool:
        return reduce(xor, pool.map(of_run, runs(len(rows), _HASHED_ROWS)), 0)


def _squared(name: str, stored: Stored) -> Stored:
    if stored.shape[1:] not in ((), (1,)) or not (count := math.prod(stored.shape)):
        return stored
    if (side := math.isqrt(count)) ** 2 != count:
        raise InputError(f"{name} is a column of {count} values, which is not a square grid")
    return Stored(stored.label, stored.read().reshape(side, side))


@dataclass
class Shard:
    """Methods that involve other shards must be called by all of them, in the same order."""

    index: int
    count: int
    xp: ModuleType
    """`numpy` or `cupy`."""
    exchange: Exchange
    digests: dict[str, int] = field(default_factory=dict)
    """Of the rows read of each input. They tell whether stored output is this job's."""

    def rows(self, total: int, distance: int = 0) -> slice:
        """The rows held by this shard, or by the one `distance` places up the ring."""
        index = (self.index + distance) % self.count
        return slice(index * total // self.count, (index + 1) * total // self.count)

    def all_gather(self, values: Sequence[float]) -> Floats:
        """Every shard's values, a row each, on the host."""
        mine = np.array(values, np.float64)
        if self.count == 1:
            return mine[None]
        return to_host(self.exchange.all_gather(self.xp.asarray(mine)))

    def sum(self, value: float) -> float:
        """An all-reduce in a fixed order, so every shard gets the same bits."""
        return float(self.all_gather([value]).sum())

    def total(self, array: Array) -> Array:
        """The sum of every shard's array, with the same bits on each."""
        return array if self.count == 1 else self.exchange.all_gather(array).sum(axis=0)

    def agreed(self, array: Array) -> Array:
        """The first shard's array, for results such as eigenvectors that rounding could change."""
        return array if self.count == 1 else self.exchange.all_gather(array)[0]

    def max(self, values: Array) -> float:
        """The largest entry of any shard's vector."""
        return float(self.all_gather([to_host(values).max(initial=-np.inf)]).max())

    def proved_bound(self, log: Sequence[Call]) -> float:
        """The rtol that holds for the products in every shard's record."""
        return self.max(np.array([call.bound for call in log]))

    def load(
        self, name: str, source: str | npt.NDArray[Any], *, grid: bool = False, real: bool = True
    ) -> "RowMatrix":
        """This shard's rows of a finite matrix, in FP64. `name` is the job's parameter.

        It may be complex unless it must be `real`. A `grid` that is a single column of n² values
        is taken as n rows of n.
        """
        in_memory = isinstance(source, np.ndarray)
        with nullcontext(Stored(name, source)) if in_memory else open_array(str(source)) as found:
            stored = _squared(name, found) if grid else found
            label, shape = name if in_memory else f"{name} ({source})", stored.shape
            if len(shape) != 2 or 0 in shape:
                raise InputError(f"{label} has shape {shape}, but it must be a matrix")
            if (is_complex := stored.array.dtype.kind == "c") and real:
                raise InputError(f"{label} is complex, but it must be real")
            rows = self.rows(shape[0])
            local = stored.read(rows).astype(complex if is_complex else float, copy=False)
        if not (finite := np.isfinite(local)).all():
            row, column = np.unravel_index(finite.argmin(), finite.shape)
            raise InputError(
                f"{label} holds {local[row, column]} at row {rows.start + row + 1}, "
                f"column {column + 1} (counting from 1)"
            )
        self.digests[name] = _digest(local, rows.start)
        return RowMatrix(self, self.xp.asarray(local), shape[0])


def _length(rows: slice) -> int:
    return int(rows.stop - rows.start)


def _adjoint(matrix: Array) -> Array:
    return (matrix.conj() if matrix.dtype.kind == "c" else matrix).T


@dataclass(frozen=True)
class RowMatrix:
    """A matrix of which each shard holds a run of rows. Its products follow the ambient plan."""

    shard: Shard
    local: Array
    """This shard's rows, contiguous."""
    total_rows: int

    @classmethod
    def identity(cls, shard: Shard, size: int, dtype: npt.DTypeLike = float) -> "RowMatrix":
        matrix = cls(shard, shard.xp.zeros((_length(shard.rows(size)), size), dtype), size)
        matrix.add_to_diagonal(1)
        return matrix

    def __deepcopy__(self, _: object) -> "RowMatrix":
        return self.like(self.local.copy())

    @property
    def shape(self) -> tuple[int, int]:
        return self.total_rows, self.local.shape[1]

    @property
    def rows(self) -> slice:
        return self.shard.rows(self.total_rows)

    def like(self, local: Array) -> "RowMatrix":
        """Another matrix with as many rows, from this shard's part of it."""
        return RowMatrix(self.shard, self.shard.xp.ascontiguousarray(local), self.total_rows)

    def diagonal(self) -> Array:
        """A writable view of this shard's part of a square matrix's diagonal."""
        return self.local.reshape(-1)[self.rows.start :: self.total_rows + 1]

    def add_to_diagonal(self, value: float) -> None:
        diagonal = self.diagonal()
        diagonal += value

    def trace(self) -> float:
        """Its real part."""
        return self.shard.sum(to_host(self.diagonal()).real.sum())

    def dot(self, other: "RowMatrix") -> float:
        """The real part of Σ conj(self)·other, over matching entries of the same dtype."""
        return self.dot_later(other)()

    def dot_later(self, other: "RowMatrix") -> Callable[[], float]:
        """Queue `dot`. On a GPU, reading it need not wait for work that is queued afterwards."""
        sums = fetch(partial_dots(self.local.view(float), other.local.view(float)))
        return lambda: self.shard.sum(sums().sum())

    def own_norm(self) -> float:
        """The Frobenius norm of this shard's rows, in FP64. No other shard takes part."""
        wide = self.local.astype(np.result_type(float, self.local.dtype), copy=False).view(float)
        return math.sqrt(to_host(partial_dots(wide, wide)).sum())

    def row_sums(self) -> Array:
        """Σ|entry| for each of this shard's rows."""
        return abs(self.local).sum(axis=1)

    def adjoint(self) -> "RowMatrix":
        """The transpose, conjugated if it is complex."""
        shard, (m, n) = self.shard, self.shape
        out = shard.xp.empty((_length(shard.rows(n)), m), self.local.dtype)
        out[:, self.rows] = _adjoint(self.local[:, shard.rows(n)])
        for distance in range(1, shard.count):
            part = out[:, shard.rows(m, -distance)]
            block = _adjoint(self.local[:, shard.rows(n, distance)])
            part[...] = shard.exchange.shift(block, distance, part.shape)
        return RowMatrix(shard, out, n)

    def times_adjoint(self, other: "RowMatrix", name: str | None = None) -> "RowMatrix":
        """self @ otherᴴ. The rows of `other` pass round the ring, so no shard holds them all.

        If `other is self`, only half is computed, and the result is exactly Hermitian.
        """
        shard, (n, k), symmetric = self.shard, other.shape, other is self
        dtype = np.result_type(self.local.dtype, other.local.dtype)
        out = shard.xp.empty((len(self.local), n), dtype)
        matmul(self.local, _adjoint(other.local), out=out[:, other.rows], name=name)
        for distance in range(1, shard.count // 2 + 1 if symmetric else shard.count):
            below = shard.rows(n, -distance)
            panel = shard.exchange.shift(other.local, distance, (_length(below), k))
            block = out[:, below] = matmul(self.local, _adjoint(panel), name=name)
            if symmetric:
                above = out[:, shard.rows(n, distance)]
                mirror = shard.exchange.shift(_adjoint(block), -distance, above.shape)
                # Opposite shards of an even ring have each computed the block that they share.
                above[...] = (block + mirror) / 2 if 2 * distance == shard.count else mirror
        return self.like(out)

    def gathered(self) -> Array:
        """All the rows, on every shard."""
        shard = self.shard
        if shard.count == 1:
            return self.local
        size = ceil_div(self.total_rows, shard.count), self.local.shape[1]
        padded = shard.xp.zeros(size, self.local.dtype)
        padded[: len(self.local)] = self.local
        parts = enumerate(shard.exchange.all_gather(padded), -shard.index)
        return shard.xp.concatenate(
            [part[: _length(shard.rows(self.total_rows, distance))] for distance, part in parts]
        )

    def with_halo(self, depth: int) -> tuple[Array, slice]:
        """A copy of this shard's rows with `depth` of each neighbour's, and where its own lie.

        Every shard must hold that many. The first and the last have one neighbour. The copy keeps
        this shard's dtype, which need not be its neighbours'.
        """
        shard, local = self.shard, self.local

        def passed(edge: Array, distance: int) -> Array:
            if shard.count == 1:
                return edge[:0]
            wide = edge.astype(np.result_type(float, local.dtype), copy=False)
            arrived = shard.exchange.shift(wide, distance, edge.shape)
            return arrived[: depth * (0 <= shard.index - distance < shard.count)].astype(
                local.dtype
            )

        above, below = passed(local[-depth:], 1), passed(local[:depth], -1)
        own = slice(len(above), len(above) + len(local))
        return shard.xp.concatenate([above, local, below]), own

    def apply(self, vectors: Array) -> Array:
        """self @ vectors in native FP64, for a few vectors. Every shard holds both in whole."""
        return replace(self, local=self.local @ vectors).gathered()
