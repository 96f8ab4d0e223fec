"""rounds.jsonl: a heading, and then a line for each round as soon as it ends."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from hpcmix.cluster.files import FORMAT_VERSION, check_version, publish, to_json, writing
from hpcmix.core.errors import StorageError


@dataclass(frozen=True)
class Heading:
    identity: dict[str, Any]
    device: str
    shards: int


class Journal:
    def __init__(self, out: Path) -> None:
        self.path = out / "rounds.jsonl"

    def begin(self, heading: Heading, rounds: Sequence[dict[str, Any]]) -> None:
        """Start from the rounds that a checkpoint holds. Any later ones are to be done again."""
        if self.path.exists():
            self.read(rounds=False)  # someone else's file of this name must not be replaced
        draft = self.path.with_suffix(".jsonl.draft")
        lines = [{"format": FORMAT_VERSION} | asdict(heading), *rounds]
        with writing(self.path):
            draft.write_text("".join(to_json(line) + "\n" for line in lines), encoding="utf-8")
            publish(draft, self.path)

    def add(self, entry: dict[str, Any]) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(to_json(entry) + "\n")

    def read(self, rounds: bool = True) -> tuple[Heading, list[dict[str, Any]]]:
        try:
            with self.path.open("rb") as file:
                # A line with no end is still being written, or was cut short by a kill.
                lines = islice(file, None if rounds else 1)
                first, *entries = (json.loads(line) for line in lines if line.endswith(b"\n"))
            check_version(self.path, first.pop("format"))
            return Heading(**first), entries
        except FileNotFoundError:
            raise StorageError(
                f"{self.path.parent} has no {self.path.name}: it is not the output of a run"
            ) from None
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise StorageError(
                f"{self.path} is not a log that hpcmix can read ({error}): move it away"
            ) from error
