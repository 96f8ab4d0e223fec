"""Strassen's algorithm as tables of signed sums. On residues it is exact, so bits never change.

One level cuts each matrix into quarters, numbered row by row, and takes seven products.
"""

from functools import cache
from typing import Literal

import numpy as np

type Sums = tuple[tuple[int, int], ...]
"""For each result, bit masks of the terms to add and of those to subtract."""

# The seven products' factors, from the quarters of A and of Bᵀ, and C's quarters from the products.
_ONE_LEVEL = {
    "left": ["+..+", "..++", "+...", "...+", "++..", "-.+.", ".+.-"],
    "right": ["+..+", "+...", "..+-", "-+..", "...+", "+.+.", ".+.+"],
    "result": ["+..+-.+", "..+.+..", ".+.+...", "+-+..+."],
}
_SUM_AND_DIFFERENCE = np.array([[1, 1], [1, -1]])


@cache
def sums(role: Literal["left", "right", "result"], levels: int, parts: int = 1) -> Sums:
    """With two `parts`, each piece of a result has a real sum and then an imaginary one."""
    signs = [["-.+".index(sign) - 1 for sign in row] for row in _ONE_LEVEL[role]]
    table = np.array(signs if levels else [[1]])
    if role == "result":
        mixed = np.kron(_SUM_AND_DIFFERENCE[:parts, :parts], table).reshape(parts, 4**levels, -1)
        table = mixed.transpose(1, 0, 2).reshape(parts * 4**levels, -1)
    bits = 1 << np.arange(table.shape[1])
    return tuple((int(bits @ (row > 0)), int(bits @ (row < 0))) for row in table)
