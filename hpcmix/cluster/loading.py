"""Bringing a shard's rows of an input to its device, a few at a time and on several threads."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import xor
from types import ModuleType
from typing import Any

import numpy as np
import numpy.typing as npt

from hpcmix.core.arrays import Array, on_gpu, runs
from hpcmix.core.errors import InputError
from hpcmix.io.arrays import Stored

_THREADS = 8
_RUN_BYTES = 1 << 24  # few enough for malloc to reuse their pages


def _digest(rows: npt.NDArray[Any], first: int) -> int:
    """Combines with other rows' by exclusive or, so the total is the same for any sharding."""
    total = 0
    for number, row in enumerate(rows, first):
        hasher = hashlib.sha256(number.to_bytes(8))
        hasher.update(row.data)
        total ^= int.from_bytes(hasher.digest())
    return total


def _require_finite(label: str, rows: npt.NDArray[Any], first: int) -> None:
    if not (finite := np.isfinite(rows)).all():
        row, column = np.unravel_index(int(finite.argmin()), finite.shape)
        raise InputError(
            f"{label} holds {rows[row, column]} at row {first + row + 1}, "
            f"column {column + 1} (counting from 1)"
        )


def read_rows(
    label: str, stored: Stored, rows: slice, xp: ModuleType, hashed: bool
) -> tuple[Array, int]:
    """Some rows of a finite matrix, in FP64 or its complex type, and their digest or else 0."""
    dtype = np.dtype(complex if stored.array.dtype.kind == "c" else float)
    count, width = rows.stop - rows.start, stored.shape[1]
    if on_gpu(stored.array):  # only plain functions give these
        _require_finite(label, local := stored.array[rows].astype(dtype, "C"), rows.start)
        return local, 0
    if xp is np:
        stored.require_room(rows, dtype)
    local = xp.empty((count, width), dtype)
    stream = None if xp is np else xp.cuda.get_current_stream()

    def bring(run: slice) -> int:
        first = rows.start + run.start
        block = stored.read(slice(first, rows.start + run.stop)).astype(dtype, copy=False)
        _require_finite(label, block, first)
        if stream is None:
            local[run] = block
        else:
            with local.device:
                local[run].set(block, stream)
                stream.synchronize()
        return _digest(block, first) if hashed else 0

    # An HDF5 chunk is decompressed whole for each run that touches it.
    (tallest, *_) = getattr(stored.array, "chunks", None) or (1,)
    length = max(_RUN_BYTES // (width * dtype.itemsize), tallest)
    if len(parts := runs(count, length)) == 1:
        return local, bring(parts[0])
    with ThreadPoolExecutor(_THREADS) as pool:
        return local, reduce(xor, pool.map(bring, parts), 0)
