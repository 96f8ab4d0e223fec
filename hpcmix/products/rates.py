"""A device's measured speeds, kept on disk so that each is measured once."""

import json
from collections.abc import Callable
from typing import NamedTuple

from hpcmix.core.cache import cached


class Rates(NamedTuple):
    """Operations a second, as each format counts them; zero where the device has no fast path."""

    fp64: float
    fp32: float
    memory: float
    """Bytes a second."""
    int8: float = 0.0
    fp16: float = 0.0
    latency: float = 0.0
    """Seconds of the host's work on an emulated product that no kernel hides."""


def remembered(identity: str, measure: Callable[[], Rates]) -> Rates:
    """The rates stored for this device and software, or new ones."""
    return Rates(*json.loads(cached("rates", identity, lambda: json.dumps(measure()).encode())))
