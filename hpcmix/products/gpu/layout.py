"""How planes lie in GPU memory, and the order in which tiles of a product are computed.

An operand is [plane, row block, depth step, BLOCK, DEPTH], padded with zeros, so that each tile
that a product loads is one contiguous run. In row r, runs of 16 entries change places by r mod 8,
as tensor cores want them in shared memory. A product is [plane, row, column], padded to whole
blocks. Planes of residues are ordered by modulus, then by complex plane, then by Strassen product.
"""

import numpy as np
import numpy.typing as npt

from hpcmix.products.shape import BLOCK, DEPTH, MODULAR_DEPTH, TILE_ROWS

MOST_STEPS = MODULAR_DEPTH // DEPTH

_BAND = 2048  # rows whose tiles run together, so that their operands stay in the L2 cache


def tile_order(row_blocks: int, column_blocks: int, lower_only: bool) -> npt.NDArray[np.int32]:
    """Each tile's first row and column. Bands of rows are swept right and left in turn.

    The two tiles of a block follow each other.
    """
    row, column = np.mgrid[: row_blocks * BLOCK : TILE_ROWS, : column_blocks * BLOCK : BLOCK]
    wanted = (column <= row) | (not lower_only)
    row, column = row[wanted], column[wanted]
    band = row // _BAND
    order = np.lexsort((row, np.where(band % 2, -column, column), band))
    return np.stack([row[order], column[order]], axis=1).astype(np.int32)
