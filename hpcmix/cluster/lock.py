"""Keeping a second run out of a directory.

A file lock does that where it reaches every node. Some parallel file systems have none, or only
within a node, so the holder also keeps rewriting the file, and a newcomer watches for that.
"""

import fcntl
import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from threading import Event, Thread
from typing import Any

from hpcmix.cluster.files import writing
from hpcmix.core.errors import StorageError

_BEAT, _SILENCE = 1.0, 10.0  # seconds
_CLAIM_BYTES = 320


def _claim(path: Path) -> dict[str, Any]:
    """Opened afresh each time, which makes NFS look again."""
    try:
        claim = json.loads(path.read_bytes())
        return {key: claim[key] for key in ("host", "process", "beat")}
    except (ValueError, KeyError, TypeError):
        return {}


def _refusal(path: Path) -> StorageError:
    where = " (process {process} on {host})".format(**claim) if (claim := _claim(path)) else ""
    return StorageError(f"another run{where} is writing to {path.parent}")


def _has_lock(path: Path, descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise _refusal(path) from None
    except OSError:
        return False
    return True


def _require_unchanged(path: Path, claim: dict[str, Any], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(_BEAT / 10)
        if _claim(path) not in (claim, {}):
            raise _refusal(path)


@contextmanager
def locked(folder: Path) -> Iterator[Callable[[], None]]:
    """Yields what raises if another run took over while this one was suspended."""
    path, ended, beats = folder / ".lock", Event(), count()
    me, claimed, seen_at = {"host": socket.gethostname(), "process": os.getpid()}, False, 0.0
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)

    def beat() -> dict[str, Any]:
        claim = me | {"beat": next(beats)}
        with suppress(OSError):  # a full disk is reported by whatever is written next
            os.pwrite(descriptor, json.dumps(claim).ljust(_CLAIM_BYTES).encode(), 0)
            os.fsync(descriptor)
        return claim

    def is_lost() -> bool:
        nonlocal seen_at
        if time.monotonic() - seen_at > _SILENCE / 2:
            # A claim that was never written, as on a full disk, cannot have been replaced.
            if claimed and not me.items() <= _claim(path).items():
                return True
            seen_at = time.monotonic()
        return False

    def require_held() -> None:
        if is_lost():
            raise StorageError(f"another run has taken over {folder} while this one was suspended")

    def go_on_beating() -> None:
        nonlocal seen_at
        while not (ended.wait(_BEAT) or is_lost()):
            beat()
            seen_at = time.monotonic()

    with open(descriptor, "rb"):
        has_lock = _has_lock(path, descriptor)
        if (old := _claim(path)) and not (has_lock and old["host"] == me["host"]):
            _require_unchanged(path, old, _SILENCE)
        # With no lock, two runs may have come this far together. The later writer stays.
        _require_unchanged(path, beat(), 0 if has_lock else _BEAT / 2)
        claimed, seen_at = bool(_claim(path)), time.monotonic()
        (heart := Thread(target=go_on_beating, daemon=True)).start()
        try:
            yield require_held
        finally:
            ended.set()
            heart.join()
            with suppress(OSError):
                if not is_lost():
                    os.ftruncate(descriptor, 0)
