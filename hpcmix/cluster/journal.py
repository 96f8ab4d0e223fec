"""rounds.jsonl: a heading, and then a line for each round as soon as it ends."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import chain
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
        self.path = out / "rounds.jsonl"

    def _write(self, heading: Heading, entries: Iterable[dict[str, Any]]) -> None:
        draft = self.path.with_suffix(".jsonl.draft")
        lines = chain([{"format": FORMAT_VERSION} | asdict(heading)], entries)
        with writing(self.path):
            with draft.open("w", encoding="utf-8") as file:
                file.writelines(to_json(line) + "\n" for line in lines)
            publish(draft, self.path)

    def _first(self, count: int) -> Iterator[dict[str, Any]]:
        _, entries = self.read()
        while count > 0 and (entry := next(entries, None)):
            count -= weight(entry)
            yield entry
        if count:
            raise StorageError(f"{self.path} lacks some rounds")

    def begin(self, heading: Heading, rounds: Rounds) -> None:
        """Start from the rounds that a checkpoint holds. Any later ones are to be done again."""
        if self.path.exists():
            self.read()  # someone else's file of this name must not be replaced
        if rounds.count > len(rounds.entries):
            with suppress(StorageError):
                return self._write(heading, self._first(rounds.count))
        return self._write(heading, rounds.entries)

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
