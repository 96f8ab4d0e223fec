"""rounds.jsonl: a heading, and then a line for each round as soon as it ends."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any

from hpcmix.cluster.files import FORMAT_VERSION, check_version, publish, to_json, writing
from hpcmix.cluster.history import Rounds, weight
from hpcmix.core.errors import StorageError


@dataclass(frozen=True)
class Heading:
    identity: dict[str, Any]
    device: str
    shards: int


class Journal:
    def __init__(self, out: Path) -> None:
        self.path, self.draft = out / "rounds.jsonl", out / "rounds.jsonl.draft"

    def _write(self, heading: Heading, entries: Iterable[dict[str, Any]]) -> None:
        lines = chain([{"format": FORMAT_VERSION} | asdict(heading)], entries)
        with writing(self.path):
            with self.draft.open("w", encoding="utf-8") as file:
                file.writelines(to_json(line) + "\n" for line in lines)
            publish(self.draft, self.path)

    def _lines_for(self, count: int) -> int | None:
        """Those that hold the first `count` rounds, if the log still has them all."""
        with suppress(StorageError):
            for lines, total in enumerate(accumulate(map(weight, self.read()[1])), 1):
                if total == count:
                    return lines
        return None

    def begin(self, heading: Heading, rounds: Rounds) -> None:
        """Start from the rounds that a checkpoint holds. Any later ones are to be done again."""
        if self.path.exists():
            self.read()  # someone else's file of this name must not be replaced
        lines = rounds.count > len(rounds.entries) and self._lines_for(rounds.count)
        self._write(heading, islice(self.read()[1], lines) if lines else rounds.entries)

    def add(self, entry: dict[str, Any]) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(to_json(entry) + "\n")

    def read(self) -> tuple[Heading, Iterator[dict[str, Any]]]:
        lines = self._lines()
        return next(lines), lines

    def _lines(self) -> Iterator[Any]:
        try:
            with self.path.open("rb") as file:
                first = json.loads(file.readline())
                check_version(self.path, first.pop("format"))
                yield Heading(**first)
                # A line with no end is still being written, or was cut short by a kill.
                yield from (json.loads(line) for line in file if line.endswith(b"\n"))
        except FileNotFoundError:
            raise StorageError(
                f"{self.path.parent} has no {self.path.name}: it is not the output of a run"
            ) from None
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise StorageError(
                f"{self.path} is not a log that hpcmix can read ({error}): move it away"
            ) from error
