"""A device's measured speeds, kept on disk so that each is measured once."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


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
    """The rates stored for this device and software, or new ones. A cache that fails is skipped."""
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("HPCMIX_CACHE") or user_cache_path("hpcmix"))
    path = folder / f"rates-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.json"
    with suppress(OSError, ValueError, TypeError, KeyError):
        rates = Rates(**json.loads(path.read_bytes())["rates"])
        if min(rates.fp64, rates.fp32, rates.memory) > 0 and min(rates) >= 0:
            return rates
    rates = measure()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
            json.dump({"identity": identity, "rates": rates._asdict()}, draft)
        os.replace(draft.name, path)
    return rates
