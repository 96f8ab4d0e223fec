"""Files that save later processes some work. Ranks may race on them, and any may be lost."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_DIGEST = 32  # bytes


def cached(kind: str, identity: str, make: Callable[[], bytes]) -> bytes:
    """What is stored for this identity, or else what `make` gives. A failing cache is skipped."""
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("HPCMIX_CACHE") or user_cache_path("hpcmix"))
    path = folder / f"{kind}-{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST:]).digest() == stored[:_DIGEST]:
            return stored[_DIGEST:]
    content = make()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            draft.write(hashlib.sha256(content).digest() + content)
        os.replace(draft.name, path)
    return content
