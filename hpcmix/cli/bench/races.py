"""Rows in which hpcmix runs beside its peers."""

import math
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType

import numpy as np

from hpcmix.cli.bench.output import Cells, Row
from hpcmix.cli.bench.timing import Entry, in_turn, sustained, whole_runs


def chosen[T](named: dict[str, T], only: Sequence[str]) -> dict[str, T]:
    return {name: named[name] for name in named if not only or any(text in name for text in only)}


def release(xp: ModuleType) -> None:
    if xp is not np:
        xp.get_default_memory_pool().free_all_blocks()


def _cells(work: str, ours: float, best: float) -> Cells:
    return {"work": work, "ms": 1e3 * ours, "peer ms": 1e3 * best, "speedup": best / ours}


def _measured(xp: ModuleType, entry: Entry, seconds: float) -> tuple[Cells, Cells]:
    """hpcmix, and cuBLAS's emulation, against the fastest peer."""
    race = entry.set_up()
    calls = [race.ours, *race.peers.values()]
    ours, *others = whole_runs(xp, calls) if entry.whole else in_turn(xp, calls, seconds)
    (best, name), *slower = sorted(zip(others, race.peers, strict=True))
    details = {"peer": name, **(race.details() if callable(race.details) else race.details)}
    release(xp)
    if race.flops:
        details["TFLOPS"] = race.flops / ours / 1e12
    if race.emulation:
        details["ADP's speedup"] = best / sustained(xp, race.emulation, seconds)
    details |= {f"ms by {other}": 1e3 * time for time, other in slower}
    return _cells(entry.work, ours, best), details


def raced(
    xp: ModuleType, table: str, entries: Iterable[Entry], only: Sequence[str], seconds: float
) -> Iterator[Row]:
    for entry in chosen({entry.work: entry for entry in entries}, only).values():
        try:
            yield Row(table, *_measured(xp, entry, seconds))
        except MemoryError:
            yield Row(table, _cells(entry.work, math.nan, math.nan), {"too large for": "memory"})
