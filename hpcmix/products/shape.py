"""The size of a product, and the granules in which emulation stores it."""

from enum import IntEnum
from typing import NamedTuple

from hpcmix.core.arrays import ceil_div

BLOCK, DEPTH = 256, 128
"""Planes hold whole blocks of this many rows, in whole steps of this depth."""

TILE_ROWS = 128
"""A tile of a product is TILE_ROWS by BLOCK."""

MODULAR_DEPTH = 511 * DEPTH
"""The most products of two residues that are summed at once. It keeps a sum under 2^30."""

CHUNK = 1023 * DEPTH
"""The most products of two bytes that are summed in one INT32 with no modulus."""


class Symmetry(IntEnum):
    """Of a result. Mirroring multiplies imaginary parts by this value."""

    NONE = 0
    SYMMETRIC = 1
    HERMITIAN = -1


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    parts: int = 1
    """Doubles in an entry: 2 if it is complex."""
    symmetry: Symmetry = Symmetry.NONE


def padded(count: int, granule: int = BLOCK) -> int:
    return granule * ceil_div(count, granule)


def piece(count: int, levels: int) -> int:
    """The rows in each of Strassen's pieces. Every piece starts on a cache line."""
    return padded(count, 32 << levels) >> levels
