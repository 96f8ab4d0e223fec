"""Ozaki scheme II: rows rounded to integers, multiplied exactly modulo several small numbers."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache

from hpcmix.core.arrays import Array, ceil_div
from hpcmix.products.backend import Role, Stages
from hpcmix.products.formats.base import LAST_ROUNDING, ErrorTerms, Ladder, Scheme, Split
from hpcmix.products.moduli import MODULI, Basis, basis
from hpcmix.products.rates import Rates
from hpcmix.products.scan import MODULUS_OVER_SIZE, NORM
from hpcmix.products.shape import BLOCK, DEPTH, MODULAR_DEPTH, Shape, padded, piece

_TILE_OVERHEAD = 256  # starting and storing a tile takes as long as this much more depth
_CONVERSION_COSTS = {1: (1.15, 1.15), 2: (1.4, 1.45)}  # by parts and levels


@dataclass(frozen=True)
class Crt(Scheme):
    method = "crt"
    by_norm = keeps_integers = True

    @property
    def basis(self) -> Basis:
        return basis(self.count, self.parts)

    @property
    def variant(self) -> Hashable:
        return Crt, self.parts, self.basis.wide

    @property
    def most_levels(self) -> int:
        """A second would gain 5% at most by the model, and take up to a minute to compile."""
        return 1

    @property
    def conversion_cost(self) -> float:
        return _CONVERSION_COSTS[self.parts][self.levels]

    def limit(self, k: int) -> float:
        # Rounding may add half the root of the number of parts to a row's norm.
        limit = self.basis.radius - math.sqrt(self.parts * k) / 2
        return limit / MODULUS_OVER_SIZE[self.parts]

    def error_terms(self, k: int) -> ErrorTerms:
        return ErrorTerms(math.sqrt(self.parts) / 2, 1.0, LAST_ROUNDING)

    def split(self, stages: Stages, rows: Array, scan: Array, role: Role) -> Split:
        limit = self.limit(rows.shape[1])
        return Split(*stages.residues(rows, scan[NORM], limit, self.basis, self.levels, role))

    def begin(
        self, stages: Stages, a: Split, b: Split, shape: Shape, wager: float = 0
    ) -> Callable[[Array], None]:
        begun = min(int(wager * self.count / self.operations(shape)), self.count) if wager else 0
        operands = a.planes, b.planes, self.basis, shape
        planes = stages.multiply_residues(*operands, slice(0, begun), None)

        def finish(out: Array) -> None:
            stages.multiply_residues(*operands, slice(begun, self.count), planes)
            scales = a.scales, b.scales
            stages.combine_residues(planes, self.basis, self.levels, scales, out, shape.symmetry)

        return finish

    @property
    def _all_planes(self) -> int:
        return int(self.count * self.parts * 7**self.levels)

    def _depth(self, k: int) -> int:
        return padded(ceil_div(k, 1 << self.levels), DEPTH)

    def operand_bytes(self, rows: int, k: int, role: Role) -> int:
        return self._all_planes * padded(piece(rows, self.levels)) * self._depth(k)

    def product_bytes(self, m: int, n: int, k: int) -> int:
        planes = self._all_planes
        if self._depth(k) > MODULAR_DEPTH:  # a second set, and the sum of two planes
            planes += planes + 6
        return planes * padded(piece(m, self.levels)) * padded(piece(n, self.levels))

    def operations(self, shape: Shape) -> float:
        m, n = padded(piece(shape.m, self.levels)), padded(piece(shape.n, self.levels))
        entries = m * (n + BLOCK) / 2 if shape.symmetry else m * n
        return 2.0 * self._all_planes * entries * (self._depth(shape.k) + _TILE_OVERHEAD)

    def multiply_seconds(self, shape: Shape, rates: Rates) -> float:
        return self.operations(shape) / rates.int8


@cache
def crt_ladder(parts: int) -> Ladder:
    return tuple(Crt(count, parts) for count in range(2, len(MODULI[parts]) + 1))
