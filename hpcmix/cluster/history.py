"""A run's rounds in bounded memory. Beyond a limit, those close in time are merged."""

from collections.abc import Iterable, Iterator
from typing import Any

from hpcmix.core.arrays import ceil_div

type Entry = dict[str, Any]

_MOST_REPORTS, _FEWEST_ROUNDS = 1 << 13, 256
_TOTALS = "steps", "seconds", "flops", "emulated_flops", "product_seconds"


def weight(entry: Entry) -> int:
    """The rounds that it stands for."""
    return int(entry.get("rounds", 1))


def _merged_reports(*pair: Entry) -> Entry:
    """Totals add. A site keeps its finest arithmetic, and its mean time and work for a step."""
    merged = max(pair, key=lambda report: report["planes"])
    merged = merged | {key: sum(report[key] for report in pair) for key in _TOTALS}
    merged["sites"] = {}
    for name in dict.fromkeys(name for report in pair for name in report.get("sites", {})):
        ran = [(r["steps"], r["sites"][name]) for r in pair if name in r.get("sites", {})]
        merged["sites"][name] = max((one for _, one in ran), key=lambda one: one["planes"]) | {
            key: sum(steps * one[key] for steps, one in ran) / merged["steps"]
            for key in ("seconds", "flops", "narrow")
        }
    return merged


def _merged(earlier: Entry, later: Entry) -> Entry:
    return later | {
        "rounds": weight(earlier) + weight(later),
        "seconds": earlier.get("seconds", 0.0) + later.get("seconds", 0.0),
        "reports": list(map(_merged_reports, earlier["reports"], later["reports"])),
    }


class Rounds:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries: list[Entry] = []
        self.count = self._least_room = 0
        for entry in entries:
            self.add(entry)

    def numbered(self) -> Iterator[tuple[int, Entry]]:
        """Each entry, after the number of rounds before it."""
        number = 0
        for entry in self.entries:
            yield number, entry
            number += weight(entry)

    def _fold(self, wanted: int) -> None:
        span, groups = ceil_div(self.count, wanted), dict[tuple[Any, ...], Entry]()
        for number, entry in self.numbered():
            kind = entry["attempt"], entry["phase"], entry.get("verdict"), len(entry["reports"])
            key = number // span, *kind
            groups[key] = _merged(groups[key], entry) if key in groups else entry
            groups[key] = {"rounds": 1} | groups[key]  # its place no longer gives its number
        self.entries = list(groups.values())
        self._least_room = 2 * len(self.entries)  # some, such as phases that never recur, remain

    def add(self, entry: Entry) -> None:
        room = max(_MOST_REPORTS // len(entry["reports"]), _FEWEST_ROUNDS)
        if len(self.entries) >= max(room, self._least_room):
            self._fold(room // 4)
        self.entries.append(entry)
        self.count += weight(entry)
