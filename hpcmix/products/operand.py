"""One side of a product: its rows, their scan, and their planes."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from hpcmix.core.arrays import Array, Floats, fetch, parts_of
from hpcmix.products.backend import Backend, Role
from hpcmix.products.formats.base import Format, Split
from hpcmix.products.scan import RowStats


class Operand:
    """The `packed` rows of A, or columns of B. Nothing is read from them until it is asked for."""

    keeps = False
    """Whether planes are kept for the next product."""

    def __init__(self, backend: Backend, rows: Array) -> None:
        self.backend, self.rows = backend, rows

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def scan(self) -> Array:
        return self.backend.scan(self.rows)

    @cached_property
    def host_scan(self) -> Callable[[], Floats]:
        """Taking this queues the scan and its copy; calling it waits for them."""
        return fetch(self.scan)

    @cached_property
    def stats(self) -> RowStats:
        return RowStats(self.host_scan(), self.rows.shape[1], parts_of(self.rows))

    def split(self, form: Format, part: slice, role: Role) -> Split:
        return form.split(self.backend, self.rows[part], self.scan[:, part], role)

    def would_replace(self, form: Format, role: Role) -> bool:
        """Whether splitting it whole in this form would make new planes to keep."""
        return False

    def forget(self) -> None:
        """Free what is kept, since memory is short."""

    def twin(self, rows: Array) -> "Operand":
        """An operand for rows of the same sizes, which shares this one's scan."""
        other = Operand(self.backend, rows)
        other.scan = self.scan
        return other


class _KeptSplit(Split):
    """Freed memory is reused in the stream that took it, so other readers must be done first."""

    streams: list[Any]
    """The maker's, and then the other readers'."""

    def __del__(self) -> None:
        for stream in self.streams[1:]:
            stream.synchronize()


class KeptOperand(Operand):
    """Keeps its scan, and the last planes of each method, ready for any stream and any product."""

    keeps = True

    def __init__(self, backend: Backend, rows: Array) -> None:
        super().__init__(backend, rows)
        self._kept: dict[type, tuple[object, dict[tuple[int, int], _KeptSplit]]] = {}

    @cached_property
    def scan(self) -> Array:
        with self.backend.lasting():
            scan = self.backend.scan(self.rows)
        self.backend.synchronize()
        return scan

    def split(self, form: Format, part: slice, role: Role) -> Split:
        if not self.keeps:
            return super().split(form, part, role)
        (kind, kept), block = self._kept.get(type(form), (None, {})), (part.start, part.stop)
        if kind != (form, role) or (part.start == 0 and block not in kept):
            kept = {}
            self._kept[type(form)] = (form, role), kept
        stream = self.backend.stream()
        if block not in kept:
            with self.backend.lasting():
                split = _KeptSplit(*super().split(form, part, role))
            split.streams = [stream]
            self.backend.synchronize()
            kept[block] = split
        if stream not in kept[block].streams:
            kept[block].streams.append(stream)
        return kept[block]

    def would_replace(self, form: Format, role: Role) -> bool:
        kind, kept = self._kept.get(type(form), (None, {}))
        return self.keeps and (kind != (form, role) or (0, len(self)) not in kept)

    def forget(self) -> None:
        self.keeps, self._kept = False, {}
