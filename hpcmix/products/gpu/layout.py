"""How residues lie in GPU memory, and the order in which tiles of a product are computed.

An operand is int8[plane, row block, depth step, BLOCK, DEPTH], padded with zeros, so that each
tile that a product loads is one contiguous run. A product is uint8[plane, row, column], padded
to whole blocks, with residues in [0, p).
"""

import numpy as np
import numpy.typing as npt

from hpcmix.products.choice import BLOCK
from hpcmix.products.moduli import MODULI

DEPTH = 128
TILE_ROWS = 128
"""A tile of a product is TILE_ROWS by BLOCK."""

MOST_STEPS = 2**16 // DEPTH - 1
"""Depth steps in one launch. They keep a sum under 2^30, as `reduction_table` needs."""

QUOTIENT_SHIFT = 7
_BAND = 2048  # rows whose tiles run together, so that their operands stay in the L2 cache


def reduction_table() -> npt.NDArray[np.uint32]:
    """For each modulus: p, a multiple of p that makes any sum positive, and ⌈2^39 / p⌉.

    For 0 ≤ t < 2^31 and 128 < p ≤ 256, t // p is (t · ⌈2^39 / p⌉) >> (32 + QUOTIENT_SHIFT).
    """
    scale = 1 << 32 + QUOTIENT_SHIFT
    return np.array([(p, 2**30 // p * p, -(-scale // p)) for p in MODULI], np.uint32)


def tile_order(row_blocks: int, column_blocks: int, lower_only: bool) -> npt.NDArray[np.int32]:
    """Each tile's first row and column. Bands of rows are swept right and left in turn."""
    row, column = np.mgrid[: row_blocks * BLOCK : TILE_ROWS, : column_blocks * BLOCK : BLOCK]
    wanted = (column <= row) | (not lower_only)
    row, column = row[wanted], column[wanted]
    band = row // _BAND
    order = np.lexsort((row, np.where(band % 2, -column, column), band))
    return np.stack([row[order], column[order]], axis=1).astype(np.int32)
