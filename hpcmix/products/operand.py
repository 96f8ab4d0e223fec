"""One side of an emulated product: its rows, their scan, and their residues."""

from functools import cached_property
from typing import NamedTuple

from hpcmix.core.arrays import Array
from hpcmix.products.backend import Backend
from hpcmix.products.bounds import scales
from hpcmix.products.scan import NORM, RowStats, row_stats


class Split(NamedTuple):
    residues: Array
    scales: Array


class Operand:
    """The rows of A, or the columns of B. Making one queues its scan; only `stats` waits."""

    def __init__(self, backend: Backend, rows: Array) -> None:
        self.rows = rows
        self._backend = backend
        self._scan = backend.scan(rows)
        self._fetch = backend.fetch(self._scan)
        self._ahead: tuple[int, Split] | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def stats(self) -> RowStats:
        return row_stats(self._fetch(), self.rows.shape[1])

    def split_ahead(self, planes: int) -> None:
        """Queue the split of every row, for the next call of `split` to take if it can."""
        self._ahead = planes, self.split(planes, slice(0, len(self)))

    def split(self, planes: int, part: slice) -> Split:
        ahead, self._ahead = self._ahead, None
        if ahead and ahead[0] == planes and part == slice(0, len(self)):
            return ahead[1]
        del ahead
        scale = scales(self._scan[NORM, part], planes, self.rows.shape[1])
        return Split(self._backend.split(self.rows[part], scale, planes), scale)
