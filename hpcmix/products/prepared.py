"""An operand that is used many times, and so is converted once."""

from typing import Any

import numpy as np

from hpcmix.core.arrays import Array
from hpcmix.products.backend import Backend
from hpcmix.products.operand import KeptOperand


class Prepared:
    """A snapshot of a matrix, from `hpcmix.prepare`. It serves on either side of a product."""

    __array_ufunc__ = None  # so that `array @ prepared` comes here

    def __init__(self, matrix: Array, sides: tuple[KeptOperand, KeptOperand]) -> None:
        self._matrix, self._sides = matrix, sides

    @classmethod
    def of(cls, backend: Backend, snapshot: Array) -> "Prepared":
        return cls(snapshot, (KeptOperand(backend, snapshot), KeptOperand(backend, snapshot.T)))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._matrix), self._matrix.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self._matrix.dtype
        return dtype

    @property
    def T(self) -> "Prepared":
        return Prepared(self._matrix.T, (self._sides[1], self._sides[0]))

    def __matmul__(self, other: Any) -> Array:
        from hpcmix.products.matmul import matmul

        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Array:
        from hpcmix.products.matmul import matmul

        return matmul(other, self)

    def __reduce__(self) -> tuple[Any, tuple[Array]]:
        from hpcmix.products.matmul import prepare

        return prepare, (self._matrix,)

    def __repr__(self) -> str:
        return f"<prepared {self.dtype} matrix of shape {self.shape}>"


def unwrapped(value: Any, side: int) -> tuple[Any, KeptOperand | None]:
    """What an argument stands for, and what is kept of its rows (side 0) or columns (side 1)."""
    return (value._matrix, value._sides[side]) if isinstance(value, Prepared) else (value, None)
