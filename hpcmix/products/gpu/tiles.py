"""Each kernel's tile shape and launch options, tuned on Hopper."""

from typing import Any, TypeAlias

Tile: TypeAlias = dict[str, Any]


def _tile(rows: int, columns: int, warps: int = 4, **more: int) -> Tile:
    return {"ROWS": rows, "COLUMNS": columns, **more, "num_warps": warps}


SLICES = {True: _tile(8, 128), False: _tile(16, 128)}
"""By whether the operand lies along its rows."""
SUMS = _tile(4, 256)
LEAST = _tile(64, 128, 8)
SPAN = {"SIZE": 64, "num_warps": 4}
FP64 = {
    1: {"SIZE": 64, "STEP": 16, "num_warps": 4, "num_stages": 3},
    2: {"SIZE": 32, "STEP": 16, "num_warps": 4, "num_stages": 3},
}
"""By parts."""
SQUARE = 32


def scan(parts: int, along_rows: bool) -> Tile:
    rows, warps = (1, 2) if along_rows else (16, 16)
    return {"ROWS": rows, "UNROLL": 8 // parts, "num_warps": warps}


def residues(parts: int, along_rows: bool, words: int, levels: int) -> Tile:
    if levels == 2:
        shape = (4, 128, 4) if along_rows else (8, 64, 4)
    elif parts * words * 4**levels > 8:
        shape = 8, 128, 8
    elif levels:
        shape = 8, 128, 4
    elif parts == 2:
        shape = (4, 128, 2) if along_rows else (16, 64, 4)
    else:
        shape = (8, 128, 4) if along_rows else (32, 64, 8)
    return _tile(*shape, SHARES=7 if levels == 2 else 1, DOWN=not along_rows)


_COMBINE = {
    (1, 0): _tile(8, 256, 4, SHARES=1, GROUP=7, STAGES=1),
    (1, 1): _tile(1, 256, 2, SHARES=1, GROUP=2, STAGES=3),
    (1, 2): _tile(2, 256, 4, SHARES=4, GROUP=1, STAGES=3),
    (2, 0): _tile(1, 256, 2, SHARES=1, GROUP=5, STAGES=1),
    (2, 1): _tile(2, 256, 4, SHARES=2, GROUP=1, STAGES=1),
}


def combine(parts: int, levels: int, symmetric: bool) -> Tile:
    if symmetric:
        return _tile(32, 32, 8, SHARES=1, GROUP=7 // parts, STAGES=1)
    return _COMBINE[parts, levels]


def product(roomy: bool, entry_bytes: int) -> Tile:
    """Three stages of 64 bytes a row fit the smallest shared memory, 99 KiB."""
    return {"RUN": (128 if roomy else 64) // entry_bytes, "num_warps": 8, "num_stages": 3 + roomy}


def exponents(size: int) -> Tile:
    return _tile(32, 64) if size > 4 else _tile(128, 4)
