"""Each kernel's tile shape and launch options, tuned on Hopper."""

from typing import Any

type Tile = dict[str, Any]


def _tile(rows: int, columns: int, warps: int = 4, **more: int) -> Tile:
    return {"ROWS": rows, "COLUMNS": columns, **more, "num_warps": warps}


SLICES = {True: _tile(8, 128), False: _tile(16, 128)}
"""By whether the operand lies along its rows."""
SUMS = _tile(4, 256)
LEAST = _tile(64, 128, 8)
SPAN = {"SIZE": 64, "num_warps": 4}
FP64 = {
    1: {"SIZE": 64, "STEP": 16, "num_warps": 4, "num_stages": 3},
    2: {"SIZE": 16, "STEP": 16, "num_warps": 1, "num_stages": 2},
}
"""By parts."""
SQUARE = 32
MIRRORS = 2039
"""Programs: few enough to stop at once if told to, and a prime to share a triangle evenly."""


def scan(parts: int, along_rows: bool) -> Tile:
    if along_rows:
        return {"ROWS": 1, "UNROLL": 16 // parts, "num_warps": 2}
    return {"ROWS": 16 // parts, "UNROLL": 4, "num_warps": 8 * parts}


# By parts and Strassen levels.
_RESIDUES = {
    (1, 0): ((8, 128, 2), (32, 64, 4)),
    (1, 1): ((8, 128, 4), (16, 64, 4)),
    (2, 0): ((4, 128, 2), (16, 64, 2)),
    (2, 1): ((2, 128, 2), (8, 64, 4)),
}
_COMBINE = {
    (1, 0): _tile(8, 256, 4, GROUP=7, STAGES=1),
    (1, 1): _tile(1, 256, 1, GROUP=1, STAGES=4),
    (2, 0): _tile(1, 256, 1, GROUP=3, STAGES=3),
    (2, 1): _tile(1, 256, 2, GROUP=1, STAGES=3),
}


def residues(parts: int, along_rows: bool, words: int, levels: int) -> Tile:
    rows, columns, warps = _RESIDUES[parts, levels][not along_rows]
    warps *= words - 1  # wider entries take more registers
    return _tile(rows, columns, warps, DOWN=not along_rows)


def combine(parts: int, digits: int, levels: int, symmetric: bool) -> Tile:
    if symmetric:
        return _tile(32, 32, 8, GROUP=7 // parts, STAGES=1)
    tile = _COMBINE[parts, levels]
    return tile if digits == 3 else tile | {"num_warps": 2 * tile["num_warps"]}


def product(roomy: bool, entry_bytes: int) -> Tile:
    """Three stages of 64 bytes a row fit the smallest shared memory, 99 KiB."""
    return {"RUN": (128 if roomy else 64) // entry_bytes, "num_warps": 8, "num_stages": 3 + roomy}


def exponents(size: int) -> Tile:
    return _tile(32, 64) if size > 4 else _tile(128, 4)
