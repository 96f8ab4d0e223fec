"""An operand that is used many times, and so is converted once."""

from typing import Any

from hpcmix.core.arrays import Array
from hpcmix.core.snapshot import Snapshot
from hpcmix.products.backend import Backend
from hpcmix.products.operand import KeptOperand


class Prepared(Snapshot):
    """From `hpcmix.prepare`. It serves on either side of a product, and as a kernel's input."""

    __array_ufunc__ = None  # so that `array @ prepared` comes here

    def __init__(self, array: Array, sides: tuple[KeptOperand | None, ...]) -> None:
        super().__init__(array)
        self._sides = sides

    @classmethod
    def of(cls, backend: Backend, snapshot: Array) -> "Prepared":
        if snapshot.ndim != 2:
            return cls(snapshot, (None, None))
        return cls(snapshot, (KeptOperand(backend, snapshot), KeptOperand(backend, snapshot.T)))

    @property
    def T(self) -> "Prepared":
        return Prepared(self._array.T, self._sides[::-1])

    def __matmul__(self, other: Any) -> Array:
        from hpcmix.products.matmul import matmul

        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Array:
        from hpcmix.products.matmul import matmul

        return matmul(other, self)

    def __reduce__(self) -> tuple[Any, tuple[Array]]:
        from hpcmix.products.matmul import prepare

        return prepare, (self._array,)

    def __repr__(self) -> str:
        return f"<prepared {self.dtype} array of shape {self.shape}>"


def unwrapped(value: Any, side: int) -> tuple[Any, KeptOperand | None]:
    """What an argument stands for, and what is kept of its rows (side 0) or columns (side 1)."""
    return (value._array, value._sides[side]) if isinstance(value, Prepared) else (value, None)
