"""An operand that is used many times, and so is converted once."""

from contextlib import nullcontext
from typing import Any

from hpcmix.core.arrays import Array, on_gpu
from hpcmix.core.snapshot import Snapshot
from hpcmix.products.arguments import as_operand
from hpcmix.products.operand import KeptOperand
from hpcmix.products.route import backend_of


class Prepared(Snapshot):
    """From `hpcmix.prepare`. It serves on either side of a product, and as a kernel's input."""

    __array_ufunc__ = None  # so that `array @ prepared` comes here

    def __init__(self, array: Array, sides: tuple[KeptOperand | None, ...]) -> None:
        super().__init__(array)
        self._sides = sides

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
        return prepare, (self._array,)

    def __repr__(self) -> str:
        return f"<prepared {self.dtype} array of shape {self.shape}>"


def unwrapped(value: Any, side: int) -> tuple[Any, KeptOperand | None]:
    """What an argument stands for, and what is kept of its rows (side 0) or columns (side 1)."""
    return (value._array, value._sides[side]) if isinstance(value, Prepared) else (value, None)


def prepare(a: Any) -> Prepared:
    """A snapshot of an array that is used many times, so that it is converted once.

    Use it in place of `a` on either side of `matmul`, `gemm` or `@`, where a matrix keeps its scan
    and its planes, and has the same results. A tuned kernel may read it packed.
    """
    array = as_operand("a", unwrapped(a, 0)[0])
    with array.device if on_gpu(array) else nullcontext():
        backend = backend_of(array.device.id if on_gpu(array) else None)
        snapshot = array.astype(array.dtype.newbyteorder("="), order="C")
        backend.synchronize()
    if snapshot.ndim != 2:
        return Prepared(snapshot, (None, None))
    return Prepared(snapshot, (KeptOperand(backend, snapshot), KeptOperand(backend, snapshot.T)))
