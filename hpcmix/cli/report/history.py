"""A run's rounds as arrays, read without disturbing it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpcmix.cluster.directory import Directory
from hpcmix.cluster.history import Rounds
from hpcmix.cluster.journal import Heading
from hpcmix.cluster.result import Result, read_result
from hpcmix.core.arrays import Floats


@dataclass(frozen=True)
class History:
    heading: Heading
    rounds: list[dict[str, Any]]
    result: Result | None

    @classmethod
    def read(cls, out: Path) -> "History":
        directory = Directory(out)
        if directory.result.exists():
            return cls._of(read_result(directory.result))
        heading, rounds = directory.journal.read()
        # A later run may be under way beside an unconverged result.
        if directory.unconverged.exists():
            nearest = read_result(directory.unconverged)
            if directory.unconverged.stat().st_mtime >= directory.journal.path.stat().st_mtime:
                return cls._of(nearest)
        return cls(heading, Rounds(rounds).entries, None)

    @classmethod
    def _of(cls, result: Result) -> "History":
        return cls(Heading(result.identity, result.device, result.shards), result.rounds, result)

    @property
    def edges(self) -> Floats:
        """The steps taken before each round and after the last, with any that were rolled back."""
        return np.cumsum([0.0, *(entry["reports"][0]["steps"] for entry in self.rounds)])

    @property
    def sites(self) -> dict[str, list[dict[str, Any]]]:
        """Each site's readings in which something ran, with their rounds' `steps`."""
        found: dict[str, list[dict[str, Any]]] = {}
        for report in (report for entry in self.rounds for report in entry["reports"]):
            for name, reading in report.get("sites", {}).items():
                if reading["flops"]:
                    found.setdefault(name, []).append(reading | {"steps": report["steps"]})
        return found

    def by_round(self, value: Callable[[dict[str, Any]], float | None]) -> Floats:
        return np.array([value(entry) for entry in self.rounds], float)

    def by_shard(self, value: Callable[[dict[str, Any]], float | None]) -> Floats:
        """A row for each shard. A resumed run may have had fewer in some rounds."""
        shards = max(len(entry["reports"]) for entry in self.rounds)
        table = np.full((shards, len(self.rounds)), np.nan)
        for column, entry in zip(table.T, self.rounds, strict=True):
            column[: len(entry["reports"])] = np.array(list(map(value, entry["reports"])), float)
        return table

    def at_site(self, name: str, value: Callable[[dict[str, Any]], float]) -> Floats:
        def of_report(report: dict[str, Any]) -> float | None:
            reading = report.get("sites", {}).get(name)
            return value(reading) if reading and reading["flops"] else None

        return self.by_shard(of_report)
