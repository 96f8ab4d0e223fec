"""What one rank of a solver's own loop carries from step to step: arrays and numbers."""

from collections.abc import Sequence
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from hpcmix.cluster import shard_file
from hpcmix.cluster.checkpoint import Manifest
from hpcmix.core.arrays import namespace, on_gpu
from hpcmix.core.errors import InputError


def _is_array(value: object) -> bool:
    return on_gpu(value) or type(value) is np.ndarray


def require_numbers(label: str, values: Sequence[Any]) -> None:
    for value in values:
        numeric = isinstance(value, Number | np.bool_) or _is_array(value)
        if not (numeric and (on_gpu(value) or np.asarray(value).dtype.kind in "biufc")):
            raise InputError(
                f"{label} must be numbers, or NumPy or CuPy arrays of them, "
                f"not {type(value).__name__}"
            )


def _like(value: Any, stored: Any) -> Any:
    """Each value keeps its kind: a number, or an array on its device."""
    if stored.ndim or _is_array(value):
        return namespace(value).asarray(stored)
    return stored[()] if isinstance(value, np.generic) else stored.item()


class Carried(shard_file.Saver):
    """It has the methods by which a `Keeper` saves and restores a shard."""

    def __init__(self, rank: int, values: Sequence[Any], tuners: Sequence[Any]) -> None:
        super().__init__(rank)
        self.values = list(values)
        self._tuners = shard_file.tuners_among({str(at): one for at, one in enumerate(tuners)})
        if len(self._tuners) < len(tuners):
            raise InputError("each of tuners must be an hpcmix.Tuned or an hpcmix.Bisecting")
        self.update(values)

    def update(self, values: Sequence[Any]) -> None:
        if len(values) != len(self.values):
            raise InputError(
                f"advance was given {len(values)} values, but resume was given {len(self.values)}"
            )
        require_numbers("the values that a Controller carries", values)
        self.values = list(values)

    def copies(self) -> list[Any]:
        return [value.copy() if _is_array(value) else value for value in self.values]

    def save(self, folder: Path) -> dict[str, Any]:
        arrays = {f"value-{at}": value for at, value in enumerate(self.values)}
        self._write_behind(folder, arrays, self._tuners)
        return {}

    def inspect(self, folder: Path, manifest: Manifest) -> str | None:
        return shard_file.damage(folder, manifest, slice(self._index, self._index + 1))

    def restore(self, folder: Path, _: Manifest) -> None:
        stored = shard_file.read_own_arrays(folder, self._index)
        self.values = [_like(value, stored[f"value-{at}"]) for at, value in enumerate(self.values)]
        shard_file.restore_tuners(folder, self._index, self._tuners)
