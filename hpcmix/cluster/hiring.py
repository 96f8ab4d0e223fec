"""Choosing which of a Dask client's workers are to be the shards, and waiting for them."""

import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from hpcmix.core.errors import ClusterError, WorkerLostError

_LONGEST_GRACE = 300.0  # seconds for which some workers may stand idle, waiting for the rest
_log = logging.getLogger("hpcmix")


class Hired(NamedTuple):
    client: Any
    addresses: list[str]


def present(client: Any) -> list[str]:
    try:
        if client.status == "running":
            return sorted(client.nthreads())
    except OSError as error:
        raise ClusterError(f"the Dask scheduler is lost ({error}): run again to go on") from error
    raise ClusterError(f"the Dask client is {client.status}: connect, and run again to go on")


def _asked_for(client: Any) -> int:
    """Of a cluster that this process manages, which may have only just begun to adapt."""
    adapting = getattr(client.cluster, "_adaptive", None)
    return max(len(getattr(client.cluster, "plan", ())), getattr(adapting, "minimum", 0))


def hire(client: Any, before: Hired | None, seconds: float, heed: Callable[[], None]) -> Hired:
    """Wait so long for a first worker. Then wait a while for all that were asked for, or lost."""
    start = empty_at = time.monotonic()
    grace, told = min(seconds / 2, _LONGEST_GRACE), False
    old = before.addresses if before else []  # the scheduler may not yet know of the loss
    while True:
        found, now = present(client), time.monotonic()
        whole = len(found) >= max(_asked_for(client), len(old)) and found != old
        if found and (whole or now - empty_at >= grace):
            return Hired(client, found)
        if not found:
            empty_at = now
            if now - start >= seconds:
                raise (WorkerLostError if before else ClusterError)(
                    f"the Dask client has no workers after wait_seconds = {seconds:g}: "
                    "start some, and run again"
                )
        if not told and now - start > 1:
            told = True
            _log.warning("waiting for Dask workers: %d are there", len(found))
        heed()
        time.sleep(0.1)
