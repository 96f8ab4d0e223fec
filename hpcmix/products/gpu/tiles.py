"""Each kernel's tile shape and launch options, tuned on Hopper."""

from typing import Any, TypeAlias

Tile: TypeAlias = dict[str, Any]


def _tile(rows: int, columns: int, warps: int = 4, **more: int) -> Tile:
    return {"ROWS": rows, "COLUMNS": columns, **more, "num_warps": warps}


HOPPER = {"num_warps": 8, "maxnreg": 168}
SLICES = {True: _tile(8, 128), False: _tile(16, 64)}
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
    if along_rows:
        return _tile(1, 256, UNROLL=8 // parts)
    return _tile(16, 32, 8, UNROLL=4)


def residues(parts: int, along_rows: bool, words: int, levels: int) -> Tile:
    """A thread holds every piece's words of four entries, or more if they are few."""
    each = 8 if parts * words * 4**levels <= 8 else 4
    return _tile(each, 128, HIDE=0) if along_rows else _tile(16, 64, 32 // each, HIDE=0)


def combine(parts: int, digits: int, levels: int, symmetric: bool) -> Tile:
    """A thread holds the digits of every piece of its entries."""
    if symmetric:
        return _tile(32, 32, 4 * parts, GROUP=7 // parts)
    each = (8 // parts, 4 // parts, 1)[levels]
    return _tile(max(1, each // 2), min(256, 128 * each), GROUP=(7 // parts, 1, 1)[levels])


def product(roomy: bool, entry_bytes: int) -> Tile:
    """Three stages of 64 bytes a row fit the smallest shared memory, 99 KiB."""
    return {"RUN": (128 if roomy else 64) // entry_bytes, "num_warps": 8, "num_stages": 3 + roomy}


def exponents(size: int) -> Tile:
    return _tile(32, 64) if size > 4 else _tile(128, 4)
