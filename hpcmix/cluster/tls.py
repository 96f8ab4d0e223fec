"""Keeping one TLS connection's end from breaking the others, which is CPython's bug gh-148594.

After a system error, `ssl` leaves it in OpenSSL's queue for the thread. The next read that would
block, on any connection, then fails with it. Dask has all its connections on one thread.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any


def _clearing(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                with suppress(ssl.SSLError):  # this failure empties the queue
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none")
            raise

    return call


@cache
def isolate_failures() -> None:
    """For every TLS socket of this process, and from now on."""
    for name in "do_handshake", "read", "send":
        setattr(ssl.SSLSocket, name, _clearing(getattr(ssl.SSLSocket, name)))
