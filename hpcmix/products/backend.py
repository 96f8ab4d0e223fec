"""What a device must do for a product. Everything else is written once, above this line."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, Literal, Protocol

from hpcmix.core.arrays import Array
from hpcmix.products.moduli import Basis
from hpcmix.products.rates import Rates
from hpcmix.products.shape import Shape, Symmetry

Role = Literal["left", "right"]
Form = Literal["digits", "halves", "magnitudes"]


class Stages(Hashable, Protocol):
    """The steps of emulation. Operands are `packed` rows: a product is always left @ right.T.

    Planes lie as the back end likes. Each `out` has contiguous rows.
    """

    xp: ModuleType

    def table(self, make: Callable[..., Array], *key: Hashable) -> Array:
        """make(*key), kept on the device for any stream to read."""

    def scan(self, rows: Array) -> Array:
        """The statistics that `hpcmix.products.scan` defines, of shape (FIELDS, len(rows))."""

    def residues(
        self, rows: Array, norms: Array, limit: float, basis: Basis, levels: int, role: Role
    ) -> tuple[Array, Array]:
        """The planes of round(rows · scales) at so many Strassen levels; the `scales_under`."""

    def multiply_residues(
        self,
        left: Array,
        right: Array,
        basis: Basis,
        shape: Shape,
        moduli: slice,
        out: Array | None,
    ) -> Array:
        """The product's planes, of which those of `moduli` are filled in, in `out` if given.

        With a symmetry `right` is `left`, and the lower triangle is enough.
        """

    def combine_residues(
        self,
        planes: Array,
        basis: Basis,
        levels: int,
        scales: tuple[Array, Array],
        out: Array,
        symmetry: Symmetry,
    ) -> None:
        """Rebuild each entry, and unscale it into `out`."""

    def slices(self, rows: Array, scales: Array, form: Form, most: int, count: Array) -> Array:
        """The first `count` of `most` planes of rows · scales. `count` is an int32 on the device.

        digits      its signed base-256 digits, units first, after rounding to the last of them
        halves      itself in FP16
        magnitudes  its size, rounded down to BF16 but not below LEAST_MAGNITUDE unless zero
        """

    def multiply_slices(self, left: Array, right: Array, count: Array, shape: Shape) -> Array:
        """[diagonal, chunk, row, column]: the sums over i + j = diagonal of slice i by slice j."""

    def combine_slices(
        self, sums: Array, count: Array, scales: tuple[Array, Array], out: Array
    ) -> None:
        """Add up the diagonals, each worth 256 of the next, and unscale them into `out`."""

    def least_sums(self, sums: Array, keys: Array, m: int) -> Array:
        """For each of m rows and then each column, the least nonzero entry that is blamed on it.

        An entry of the one diagonal is blamed on its row unless its column's key is less.
        """

    def exponents(self, rows: Array, size: int) -> Array:
        """int32[2, block, row]: the largest and the least ⌊log₂|x|⌋ in each run of `size`."""

    def span(self, left: Array, right: Array) -> Array:
        """Over all pairs of rows of these `exponents`, the largest -F.

        F is the most, over blocks, that the largest of one and the least of the other add up to.
        A pair counts as 0 if every block is all zeros in one of them.
        """

    def multiply_fp64(
        self, left: Array, right: Array, out: Array, symmetry: Symmetry, unless: Array
    ) -> None:
        """The product in FP64, if the int32 `unless` is zero when the device comes to it."""

    def differences(self, left: Array, right: Array) -> Array:
        """Flags, of which none is set if `left` is the conjugate of `right`."""

    def mirror(self, out: Array, symmetry: Symmetry, unless: Array | None = None) -> None:
        """Give `out` this symmetry from its lower triangle, unless there are `differences`."""


class Backend(Stages, Protocol):
    name: Literal["cpu", "gpu"]
    emulates: bool
    """Whether emulation can ever be the faster way on this device."""
    workspace: int
    """The bytes that a product may work in when the plan does not say."""

    @property
    def rates(self) -> Rates: ...

    def native(
        self,
        left: Array,
        right: Array,
        out: Array,
        symmetry: Symmetry = Symmetry.NONE,
        alpha: complex = 1,
        beta: complex = 0,
    ) -> None:
        """BLAS in the operands' own type. A symmetry, which rules out scaling, comes out exact."""

    def halves_natively(self, shape: Shape) -> bool:
        """Whether `native` is much faster on this shape if it is told that it is Hermitian."""

    def native_if_adjoint(self, left: Array, right: Array, out: Array) -> None:
        """A complex product that is exactly Hermitian if `left` is the conjugate of `right`."""

    def matmul(self, a: Array, b: Array, out: Array | None = None) -> Array:
        """The array library's product of anything, in native arithmetic."""

    def update(self, out: Array, product: Array, alpha: complex, beta: complex) -> None:
        """out = alpha·product + beta·out, which may spoil `product`. `beta` is not zero."""

    def arena(self, memory: int | Array) -> AbstractContextManager[object]:
        """Inside, new arrays come out of this array, or one run of so many bytes, unless nested."""

    def room(self) -> int | None:
        """The bytes that are free in the open arena."""

    def lasting(self) -> AbstractContextManager[object]:
        """Inside, new arrays are no part of any arena."""

    def aside(self) -> AbstractContextManager[object]:
        """Work that is `lasting`, done when the block ends, and out of the caller's stream."""

    def capturing(self) -> bool:
        """Whether work is being captured in a CUDA graph."""

    def pin(self, array: Array) -> Array:
        """Keep an array for good if a graph that is being captured may use it."""

    def stream(self) -> Any:
        """The current stream, if the device has streams."""

    def synchronize(self) -> None:
        """Wait for the current stream."""
