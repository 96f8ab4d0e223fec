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


def hire(client: Any, before: Hired | None, seconds: float, heed: Callable[[], None]) -> Hired:
    """Wait so long for a first worker. After a loss, wait a while for as many as `before`."""
    start = empty_at = time.monotonic()
    grace, told = min(seconds / 2, _LONGEST_GRACE), False
    while True:
        found, now = present(client), time.monotonic()
        # The scheduler may not yet know of the loss.
        whole = not before or (found != before.addresses and len(found) >= len(before.addresses))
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
