"""Strassen's algorithm as tables of signed sums. On residues it is exact, so bits never change.

L levels cut each matrix into 2^L by 2^L pieces, numbered row by row, and take 7^L products.
"""

from functools import cache
from typing import Literal, TypeAlias

import numpy as np

Sums: TypeAlias = tuple[tuple[int, int], ...]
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
    """With two `parts`, a result's real pieces come first, and then its imaginary ones."""
    level = np.array([["-.+".index(sign) - 1 for sign in row] for row in _ONE_LEVEL[role]])
    level = (level.T if role == "result" else level).reshape(7, 2, 2)
    table = np.ones((1, 1, 1), int)
    for _ in range(levels):
        table = np.kron(table, level)
    table = table.reshape(7**levels, 4**levels)
    if role == "result":
        table = np.kron(_SUM_AND_DIFFERENCE[:parts, :parts], table.T)
    bits = 1 << np.arange(table.shape[1])
    return tuple((int(bits @ (row > 0)), int(bits @ (row < 0))) for row in table)
