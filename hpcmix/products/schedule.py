"""The model of a product's time, and the blocks and Strassen levels that make it least."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from hpcmix.core.arrays import ceil_div, even_run
from hpcmix.products.backend import Role
from hpcmix.products.formats.base import Format
from hpcmix.products.rates import Rates
from hpcmix.products.shape import BLOCK, Shape, Symmetry, padded

_FIXED_BYTES, _ROW_BYTES = 1 << 17, 64  # a launch's scratch memory; scales and their temporaries
_BLOCK_SECONDS = 60e-6  # the least that a block's launches take
_UNMEASURED = Rates(fp64=1e11, fp32=2e11, memory=1e9, int8=2e11, fp16=2e11)


class Schedule[F: Format](NamedTuple):
    form: F
    rows: int
    columns: int
    """The size of a block."""
    memory: int
    seconds: float
    """Of everything after the scans."""


class Setting(NamedTuple):
    """All that the model knows of a product."""

    shape: Shape
    workspace: int
    rates: Rates | None
    """None if they are not worth measuring, which rules out Strassen levels."""
    kept: tuple[bool, bool] = (False, False)
    """Whether each side keeps its planes, so that making them counts for nothing."""


def native_seconds(shape: Shape, rates: Rates, single: bool = False) -> float:
    m, n, k, parts, symmetry = shape
    flops = parts**2 * m * n * k * (1 if symmetry == Symmetry.SYMMETRIC else 2)
    entries = parts * ((m + n) * k + m * n)
    if single:
        return flops / rates.fp32 + 48 * entries / rates.memory
    return max(flops / rates.fp64, 8 * entries / rates.memory)


def scan_seconds(setting: Setting, rates: Rates) -> float:
    (m, n, k, parts, symmetry), (left, right) = setting.shape, setting.kept
    rows = (not left) * m + (not (right or symmetry)) * n
    return rates.latency + 10 * parts * rows * k / rates.memory


def patch_seconds(shape: Shape, rates: Rates, share: float) -> float:
    """Of computing this share of the entries natively, by rows and columns."""
    if not share:
        return 0.0
    whole = native_seconds(shape._replace(symmetry=Symmetry.NONE), rates)
    return share * whole + 8 * shape.parts * (shape.m + shape.n) * shape.k / rates.memory


def block_bytes(form: Format, shape: Shape, rows: int, columns: int) -> int:
    m, n, k = min(rows, shape.m), min(columns, shape.n), shape.k
    shared = shape.symmetry and form.one_role and rows >= shape.m
    operands = form.operand_bytes(m, k, "left") + (not shared) * form.operand_bytes(n, k, "right")
    return operands + form.product_bytes(m, n, k) + _FIXED_BYTES + _ROW_BYTES * (m + n)


def _seconds(form: Format, setting: Setting, rows: int, columns: int) -> float:
    shape, rates = setting.shape, setting.rates or _UNMEASURED
    (m, n, k, parts, symmetry), (left_kept, right_kept) = shape, setting.kept
    down, across = ceil_div(m, rows), ceil_div(n, columns)
    m, n, speed = min(rows, m), min(columns, n), rates.memory / form.conversion_cost

    def split(size: int, role: Role) -> float:
        return (8 * parts * size * k + form.operand_bytes(size, k, role)) / speed

    def block(symmetry: Symmetry) -> float:
        traffic = form.product_bytes(m, n, k) / (2 if symmetry else 1) + 8 * parts * m * n
        multiplying = form.multiply_seconds(Shape(m, n, k, parts, symmetry), rates)
        return max(multiplying + traffic / speed, _BLOCK_SECONDS)

    if symmetry:
        below = down * (down - 1) // 2
        blocks = down * block(symmetry) + below * block(Symmetry.NONE)
        right_splits = below + down * (not form.one_role)
    else:
        blocks = down * across * block(symmetry)
        right_splits = 0 if right_kept else 1 if across == 1 else down * across
    return blocks + (not left_kept) * down * split(m, "left") + right_splits * split(n, "right")


def _even(count: int, most: int, granule: int) -> int:
    """The size of the fewest equal blocks of at most `most`."""
    return padded(even_run(count, most), granule)


def _blockings(form: Format, shape: Shape, workspace: int) -> Iterator[tuple[int, int]]:
    """For ever narrower blocks, the tallest that fit."""
    granule = BLOCK << form.levels
    heights = range(granule, padded(shape.m, granule) + 1, granule)
    width = padded(shape.n, granule)
    while True:

        def too_large(rows: int, width: int = width) -> bool:
            return block_bytes(form, shape, rows, rows if shape.symmetry else width) > workspace

        fitting = (
            len(heights)
            if not too_large(heights[-1])
            else bisect_left(heights, True, key=too_large)
        )
        if fitting:
            rows = _even(shape.m, heights[fitting - 1], granule)
            yield rows, rows if shape.symmetry else width
        if shape.symmetry or width == granule or fitting == len(heights):
            return
        width = _even(shape.n, max(granule, width * 4 // 5 // granule * granule), granule)


@lru_cache(1024)
def schedule[F: Format](form: F, setting: Setting) -> Schedule[F]:
    """The fastest way that fits the workspace, or else the smallest blocks."""
    shape = setting.shape
    most = form.most_levels if setting.rates and not shape.symmetry else 0
    deeper = (replace(form, levels=n) for n in range(1, most + 1) if min(shape[:3]) > 1024 << n)
    ways = [
        (_seconds(each, setting, *size), size, each)
        for each in (form, *deeper)
        for size in _blockings(each, shape, setting.workspace)
    ] or [(_seconds(form, setting, BLOCK, BLOCK), (BLOCK, BLOCK), form)]
    seconds, size, best = min(ways, key=lambda way: way[0])
    return Schedule(best, *size, block_bytes(best, shape, *size), seconds)
