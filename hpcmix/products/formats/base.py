"""What every format tells the planner, and what a scheme also tells the certificate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from hpcmix.core.arrays import Array
from hpcmix.core.plan import Arithmetic
from hpcmix.products.backend import Role, Stages
from hpcmix.products.rates import Rates
from hpcmix.products.shape import Shape

LAST_ROUNDING = 2.0**-52
"""Bounds the relative error of turning an exact product into a double."""


class Split(NamedTuple):
    planes: Array
    scales: Array


class ErrorTerms(NamedTuple):
    """Entry ij is off by at most δa‖b‖₁ + δb‖a‖₁ + cross·k·δa·δb + floor·(|A||B|)ij."""

    rounding: float
    """δ times the row's scale."""
    cross: float
    floor: float


@dataclass(frozen=True)
class Format(ABC):
    count: int
    """Of moduli or slices."""
    parts: int
    levels: int = 0

    @property
    def variant(self) -> Hashable:
        """Equal for formats that run the same compiled kernels."""
        return type(self), self.parts

    @property
    def most_levels(self) -> int:
        return 0

    @property
    def conversion_cost(self) -> float:
        """The time to split or combine, over that of a copy that moves as many bytes."""
        return 1.15

    @property
    def one_role(self) -> bool:
        """Whether a symmetric product needs no split of its right side."""
        return True

    @abstractmethod
    def split(self, stages: Stages, rows: Array, scan: Array, role: Role) -> Split: ...

    @abstractmethod
    def operand_bytes(self, rows: int, k: int, role: Role) -> int: ...

    @abstractmethod
    def product_bytes(self, m: int, n: int, k: int) -> int: ...

    @abstractmethod
    def multiply_seconds(self, shape: Shape, rates: Rates) -> float: ...


@dataclass(frozen=True)
class Scheme(Format):
    """A format whose product stands in for the FP64 one."""

    method: ClassVar[Arithmetic]
    by_norm: ClassVar[bool] = False
    """Whether a row's 2-norm sets its scale, and not its ceiling."""
    keeps_integers: ClassVar[bool] = False
    """Whether a row that scales to whole numbers causes no error."""

    @property
    def planes(self) -> int:
        """As the record has them."""
        return self.count

    @abstractmethod
    def limit(self, k: int) -> float:
        """The most that a scaled row's norm or ceiling may be."""

    @abstractmethod
    def error_terms(self, k: int) -> ErrorTerms: ...

    @abstractmethod
    def begin(
        self, stages: Stages, a: Split, b: Split, shape: Shape, wager: float = 0
    ) -> Callable[[Array], None]:
        """Queue about `wager` operations of the product. The function returned finishes it."""


type Ladder = tuple[Scheme, ...]
"""The schemes of one method, each more accurate than the last."""
