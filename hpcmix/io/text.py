"""Text files, plain or gzipped: UTF-8, with any line ends."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path

from hpcmix.core.errors import InputError
from hpcmix.io import lazy
from hpcmix.io.sources import is_gzip, open_bytes

_PIECE = 1 << 19  # characters, few enough to stay in cache
_GLANCE = 1 << 12  # for readers that stop after the first lines
_GROWTH = 4  # two characters can become an eight-byte number


def pieces(path: Path, length: int | None = None) -> Iterator[str]:
    """Runs of whole lines, of about this length."""
    if not is_gzip(path):
        lazy.require_memory(str(path), path.stat().st_size)
    free, size = lazy.free_memory(), 0
    # Other encodings do no harm in comments. Elsewhere, `bad_line` explains them.
    with io.TextIOWrapper(open_bytes(path), "utf-8-sig", "replace") as file:
        while piece := file.read(length or _PIECE):
            piece += file.readline(free // (8 * _GROWTH))
            size += len(piece)
            endless = not piece.endswith("\n") and file.read(1)
            if endless or (is_gzip(path) and size * _GROWTH > free):
                raise InputError(
                    f"{path} expands to over {size / 1e9:.3g} GB of text, "
                    f"too much to read while {free / 1e9:.3g} GB of memory is free"
                )
            yield piece


def counted(run: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each piece, after the number of its first line."""
    number = 1
    for piece in run:
        yield number, piece
        number += piece.count("\n")


def numbered(first: int, piece: str) -> Iterator[tuple[int, str]]:
    return enumerate(piece.removesuffix("\n").split("\n"), first)


def lines(path: Path) -> Iterator[tuple[int, str]]:
    for first, piece in counted(pieces(path, _GLANCE)):
        yield from numbered(first, piece)


def without_fortran_exponents(text: str) -> str:
    return text.replace("D", "e").replace("d", "e")


def bad_line(path: Path, number: int, text: str, problem: str) -> InputError:
    if "\ufffd" in text or "\0" in text:
        return InputError(f"{path}, line {number} is not UTF-8 text; save the file as UTF-8")
    return InputError(f"{path}, line {number}: {text[:60]!r} {problem}")
