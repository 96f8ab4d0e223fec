"""Dask runs this in each scheduler and worker of a private cluster, as it starts."""

from typing import Any

from hpcmix.cluster.tls import isolate_failures


def dask_setup(server: Any) -> None:
    """Dask always opens an HTTP port, which asks for no credentials."""
    server.http_server.stop()
    isolate_failures()
