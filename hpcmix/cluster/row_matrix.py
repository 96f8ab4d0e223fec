"""A matrix that is shared out by rows among shards."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

from hpcmix.core.arrays import Array, ceil_div, even_run, fetch, partial_dots, runs, to_host
from hpcmix.products.matmul import matmul
from hpcmix.products.prepared import Prepared, prepare

if TYPE_CHECKING:
    from hpcmix.cluster.shard import Shard

_NARROWEST = 256  # columns of a panel


def _length(rows: slice) -> int:
    return int(rows.stop - rows.start)


def _adjoint(matrix: Array) -> Array:
    return (matrix.conj() if matrix.dtype.kind == "c" else matrix).T


@dataclass(frozen=True)
class RowMatrix:
    """A matrix of which each shard holds a run of rows. Its products follow the ambient plan."""

    shard: "Shard"
    local: Array
    """This shard's rows, contiguous."""
    total_rows: int
    _prepared: Prepared | None = None

    @classmethod
    def identity(cls, shard: "Shard", size: int, dtype: npt.DTypeLike = float) -> "RowMatrix":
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
            part[...] = shard.shift(block, distance, part.shape)()
        return RowMatrix(shard, out, n)

    def panels(self, count: int | None = None) -> Iterator[tuple[slice, Array]]:
        """This shard's rows, and then those of the shards below it, `count` in all.

        Each travels while the one before it is in use.
        """
        shard, rows, panel = self.shard, self.rows, self.local
        for distance in range(1, count or shard.count):
            below = shard.rows(self.total_rows, -distance)
            coming = shard.shift(self.local, distance, (_length(below), self.shape[1]))
            yield rows, panel
            rows, panel = below, coming()
        yield rows, panel

    def prepared(self) -> "RowMatrix":
        """The same matrix, for many calls of `times`, which then read a snapshot of it."""
        return replace(self, _prepared=prepare(self.local))

    def times(self, other: "RowMatrix", name: str | None = None) -> "RowMatrix":
        """self @ other. Panels of `other`'s columns are gathered, each while the last is in use.

        One takes about half the memory of this shard's rows, so no shard holds a wide `other`.
        """
        shard, width, left = self.shard, other.shape[1], self._prepared or self.local
        most = max(self.total_rows // shard.count // 2, _NARROWEST)
        if shard.count == 1 or width <= most:
            return self.like(matmul(left, other.gathered(), name=name))
        dtype = np.result_type(self.local.dtype, other.local.dtype)
        out, parts = shard.xp.empty((len(self.local), width), dtype), even_run(width, most)
        started = (other._gathering(other.local[:, part]) for part in runs(width, parts))
        coming = next(started)
        for part in runs(width, parts):
            panel, coming = coming(), next(started, coming)
            matmul(left, panel, out=out[:, part], name=name)
        return self.like(out)

    def times_adjoint(self, other: "RowMatrix", name: str | None = None) -> "RowMatrix":
        """self @ otherᴴ. The `panels` of `other` pass round, so no shard holds them all.

        If `other is self`, only half is computed, and the result is exactly Hermitian.
        """
        dtype = np.result_type(self.local.dtype, other.local.dtype)
        out = self.shard.xp.empty((len(self.local), other.total_rows), dtype)
        if other is self:
            self._gram(out, name)
        else:
            for rows, panel in other.panels():
                matmul(self.local, _adjoint(panel), out=out[:, rows], name=name)
        return self.like(out)

    def _gram(self, out: Array, name: str | None) -> None:
        """Each shard computes its blocks for half the ring, and is sent the others."""
        shard, mirrors = self.shard, []
        for distance, (rows, panel) in enumerate(self.panels(shard.count // 2 + 1)):
            left, block = self.local, out[:, rows]
            mirror = out[:, shard.rows(self.total_rows, distance)]
            if 2 * distance == shard.count:  # opposite shards take half each of their block
                if shard.index < distance:
                    half = len(panel) // 2
                    panel, block, mirror = panel[:half], block[:, :half], block[:, half:]
                else:
                    half = len(left) // 2
                    left, block, mirror = left[half:], block[half:], block[:half]
            matmul(left, _adjoint(panel), out=block, name=name)
            if distance:
                mirrors.append((mirror, shard.shift(_adjoint(block), -distance, mirror.shape)))
        for mirror, coming in mirrors:
            mirror[...] = coming()

    def _gathering(self, local: Array) -> Callable[[], Array]:
        """Start to gather every shard's rows of some columns."""
        shard, total, width = self.shard, self.total_rows, local.shape[1]
        if len(local) < (most := ceil_div(total, shard.count)):
            local = shard.xp.concatenate([local, shard.xp.zeros((1, width), local.dtype)])
        collect = shard.exchange.all_gather(local)
        if most * shard.count == total:
            return lambda: collect().reshape(total, width)
        lengths = (_length(shard.rows(total, at - shard.index)) for at in range(shard.count))
        return lambda: shard.xp.concatenate(
            [part[:length] for part, length in zip(collect(), lengths, strict=True)]
        )

    def gathered(self) -> Array:
        """All the rows, on every shard."""
        return self.local if self.shard.count == 1 else self._gathering(self.local)()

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
            arrived = shard.shift(wide, distance, edge.shape)()
            return arrived[: depth * (0 <= shard.index - distance < shard.count)].astype(
                local.dtype
            )

        above, below = passed(local[-depth:], 1), passed(local[:depth], -1)
        own = slice(len(above), len(above) + len(local))
        return shard.xp.concatenate([above, local, below]), own

    def apply(self, vectors: Array) -> Array:
        """self @ vectors in native FP64, for a few vectors. Every shard holds both in whole."""
        return replace(self, local=self.local @ vectors).gathered()
