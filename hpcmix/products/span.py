"""The Exponent Span Capacity of ADP: how far below its row's and column's largest an entry lies."""

from hpcmix.core.arrays import Array
from hpcmix.products.backend import Stages
from hpcmix.products.scan import NO_EXPONENT

COARSE = 64
"""Entries in a block of the coarsened estimate."""

UNBOUNDED = -NO_EXPONENT // 2
"""A span of this or more means that the estimate found no bound."""

_BELOW_ALL = -2000


def span(stages: Stages, left: Array, right: Array, block: int) -> Array:
    """The largest ESC of left @ right.T, on the device. With blocks of one entry it is exact."""

    def relative(rows: Array) -> Array:
        exponents = stages.exponents(rows, block)
        exponents -= exponents[0].max(axis=0).clip(_BELOW_ALL, None)
        return exponents

    return stages.span(relative(left), relative(right))
