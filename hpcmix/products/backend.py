"""What a device must do for a product. Everything else is written once, above this line."""

from collections.abc import Hashable
from types import ModuleType
from typing import Literal, Protocol

from hpcmix.core.arrays import Array
from hpcmix.products.choice import Rates


class Backend(Hashable, Protocol):
    """Both operands are given by rows: the product is always left @ right.T."""

    name: Literal["cpu", "gpu"]
    xp: ModuleType

    @property
    def workspace(self) -> int:
        """The bytes that residue planes may take when the plan does not say."""

    @property
    def rates(self) -> Rates | None:
        """The device's speeds, or None if emulation is never the faster way on it."""

    def scan(self, rows: Array) -> Array:
        """The statistics that `hpcmix.products.scan` defines, of shape (FIELDS, len(rows))."""

    def split(self, rows: Array, scales: Array, planes: int) -> Array:
        """Residues of round(rows · scales), in a layout of the back end's own."""

    def multiply(
        self, left: Array, right: Array, planes: slice = slice(None), out: Array | None = None
    ) -> Array:
        """Residues of the product, of which only `planes` are filled in, in `out` if given.

        If `left is right`, the lower triangle is enough.
        """

    def combine(
        self, residues: Array, left_scales: Array, right_scales: Array, out: Array, symmetric: bool
    ) -> None:
        """Rebuild each entry from its residues, and unscale it into `out`."""

    def native(self, left: Array, right: Array, out: Array) -> None:
        """The FP64 product, exactly symmetric if `left is right`."""
