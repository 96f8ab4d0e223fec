"""A generator of bytes as a file, for a library that reads in compiled code."""

import io
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

_BUFFER = 1 << 16


class _Raw(io.RawIOBase):
    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts, self._rest = filter(None, parts), memoryview(b"")
        self.failure: BaseException | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            rest = self._rest or memoryview(next(self._parts, b""))
        except BaseException as error:
            self.failure = error
            return 0
        count = min(len(rest), len(buffer))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count


@contextmanager
def streamed(parts: Generator[bytes, None, None]) -> Iterator[IO[bytes]]:
    """If `parts` fails, the file ends there, and that failure replaces the reader's outcome."""
    raw = _Raw(parts)
    with closing(parts):
        try:
            yield io.BufferedReader(raw, _BUFFER)
        finally:
            if raw.failure:
                raise raw.failure from raw.failure.__cause__
        # The generator's last checks must run, even if the reader has had all that it wants.
        for _ in parts:
            pass
