"""A job's view of the machine: one shard among several."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
import numpy.typing as npt

from hpcmix.cluster.exchange import Exchange
from hpcmix.cluster.loading import read_rows
from hpcmix.cluster.row_matrix import RowMatrix
from hpcmix.core.arrays import Array, Floats, on_gpu, to_host
from hpcmix.core.errors import InputError
from hpcmix.core.record import Call
from hpcmix.io.arrays import Stored, open_array

_GATHERED_BYTES = 1 << 22  # beyond these, a sum is shared out


def _squared(name: str, stored: Stored) -> Stored:
    if stored.shape[1:] not in ((), (1,)) or not (count := math.prod(stored.shape)):
        return stored
    if (side := math.isqrt(count)) ** 2 != count:
        raise InputError(f"{name} is a column of {count} values, which is not a square grid")
    return stored.reshaped(side, side)


@dataclass
class Shard:
    """Methods that involve other shards must be called by all of them, in the same order."""

    index: int
    count: int
    xp: ModuleType
    """`numpy` or `cupy`."""
    exchange: Exchange
    hashed: bool = True
    """False if nothing will be stored."""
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
        return to_host(self.exchange.all_gather(self.xp.asarray(mine))())

    def sum(self, value: float) -> float:
        """An all-reduce in a fixed order, so every shard gets the same bits."""
        return float(self.all_gather([value]).sum())

    def total(self, array: Array) -> Array:
        """The sum of every shard's array, with the same bits on each."""
        if self.count == 1:
            return array
        if self.count * array.nbytes <= _GATHERED_BYTES:
            return self.exchange.all_gather(array)().sum(axis=0)
        column, everyone = array.reshape(-1, 1), range(self.count)
        mail = {to: column[self.rows(len(column), to - self.index)] for to in everyone}
        parts = self.exchange.post(mail, dict.fromkeys(everyone, mail[self.index].shape))()
        mine = self.xp.stack([parts[sender] for sender in everyone]).sum(axis=0)
        return RowMatrix(self, mine, len(column)).gathered().reshape(array.shape)

    def agreed(self, array: Array) -> Array:
        """The first shard's array, for results such as eigenvectors that rounding could change."""
        return self.total(self.xp.zeros_like(array) if self.index else array).astype(
            array.dtype, copy=False
        )

    def shift(self, array: Array, distance: int, shape: tuple[int, ...]) -> Callable[[], Array]:
        """Start sending `array` up the ring. Returns what waits for one of `shape` from below."""
        above, below = ((self.index + way * distance) % self.count for way in (1, -1))
        collect = self.exchange.post({above: array}, {below: shape})
        return lambda: collect().pop(below)

    def max(self, values: Array) -> float:
        """The largest entry of any shard's vector."""
        return float(self.all_gather([to_host(values).max(initial=-np.inf)]).max())

    def proved_bound(self, log: Sequence[Call]) -> float:
        """The rtol that holds for the products in every shard's record."""
        return self.max(np.array([call.bound for call in log]))

    def load(
        self, name: str, source: str | npt.NDArray[Any], *, grid: bool = False, real: bool = True
    ) -> RowMatrix:
        """This shard's rows of a finite matrix, in FP64. `name` is the job's parameter.

        It may be complex unless it must be `real`. A `grid` that is a single column of n² values
        is taken as n rows of n.
        """
        in_memory = isinstance(source, np.ndarray) or on_gpu(source)
        with nullcontext(Stored(name, source)) if in_memory else open_array(str(source)) as found:
            stored = _squared(name, found) if grid else found
            label, shape = name if in_memory else f"{name} ({source})", stored.shape
            if len(shape) != 2 or 0 in shape:
                raise InputError(f"{label} has shape {shape}, but it must be a matrix")
            if stored.array.dtype.kind == "c" and real:
                raise InputError(f"{label} is complex, but it must be real")
            rows = self.rows(shape[0])
            local, self.digests[name] = read_rows(label, stored, rows, self.xp, self.hashed)
        return RowMatrix(self, local, shape[0])
