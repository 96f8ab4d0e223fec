"""rounds.jsonl: a heading, and then a line for each round as soon as it ends."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hpcmix.cluster.files import FORMAT_VERSION, check_version, to_json, writing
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
            self.read()  # someone else's file of this name must not be replaced
        draft = self.path.with_suffix(".jsonl.draft")
        lines = [{"format": FORMAT_VERSION} | asdict(heading), *rounds]
        with writing(self.path):
            draft.write_text("".join(to_json(line) + "\n" for line in lines), encoding="utf-8")
            draft.rename(self.path)

    def add(self, entry: dict[str, Any]) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(to_json(entry) + "\n")

    def read(self) -> tuple[Heading, list[dict[str, Any]]]:
        try:
            # A line that has not been ended is still being written, or was cut short by a kill.
            first, *rounds = map(json.loads, self.path.read_bytes().split(b"\n")[:-1])
            check_version(self.path, first.pop("format"))
            return Heading(**first), rounds
        except FileNotFoundError:
            raise StorageError(
                f"{self.path.parent} has no {self.path.name}: it is not the output of a run"
            ) from None
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise StorageError(
                f"{self.path} is not a log that hpcmix can read ({error}): move it away"
            ) from error
