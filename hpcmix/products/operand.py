"""One side of an emulated product: its rows, their scan, and their residues."""

from functools import cached_property
from typing import NamedTuple

from hpcmix.core.arrays import Array, fetch
from hpcmix.products.backend import Backend
from hpcmix.products.bounds import scales
from hpcmix.products.scan import NORM, RowStats


class Split(NamedTuple):
    residues: Array
    scales: Array


class Operand:
    """The rows of A, or the columns of B. Making one queues its scan; only `stats` waits."""

    def __init__(self, backend: Backend, rows: Array) -> None:
        self.rows = rows
        self._backend = backend
        self._scan = backend.scan(rows)
        self._fetch = fetch(self._scan)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def stats(self) -> RowStats:
        return RowStats(self._fetch(), self.rows.shape[1])

    def split(self, planes: int, part: slice = slice(None)) -> Split:
        scale = scales(self._scan[NORM, part], planes, self.rows.shape[1])
        return Split(self._backend.split(self.rows[part], scale, planes), scale)
