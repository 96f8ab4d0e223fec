"""A private copy of an array. Nothing can change it, so what is made from it never goes stale."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from hpcmix.core.arrays import Array


class Snapshot:
    def __init__(self, array: Array) -> None:
        self._array, self._derived = array, dict[Hashable, Any]()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._array.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self._array.dtype
        return dtype


def contents(snapshot: Snapshot) -> Array:
    """They must not be written, or given to the user."""
    return snapshot._array


def derived(snapshot: Snapshot) -> dict[Hashable, Any]:
    """A place for what is made from it."""
    return snapshot._derived
