"""What the texts of --set mean."""

import tomllib
from collections.abc import Iterable
from typing import Any

from hpcmix.core.errors import InputError


def _assignment(text: str) -> tuple[str, Any]:
    """KEY=VALUE. A value that is not TOML is a string, so that paths need no quotes."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise InputError(f"--set {text!r} must have the form KEY=VALUE")
    if key in ("out", "workers", "client", "communicator", "progress", "replay"):
        raise InputError(f"--set {key}: that is not a key of a job file; see hpcmix run --help")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def overrides(assignments: Iterable[str]) -> dict[str, Any]:
    return dict(map(_assignment, assignments))
