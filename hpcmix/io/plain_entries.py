"""Recognising lines of plain numbers, all at once and faster than SciPy parses them.

A set of places in the text is a long integer with a bit for each byte. Each line has one mark,
which follows the grammar from the line's start and vanishes where the line departs from it.
Addition moves all the marks together, since a carry runs along ones to the first zero.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

_Places = npt.NDArray[np.uint64]
_WORD = 64


class Counts(NamedTuple):
    entries: int
    lines: int


def _packed(found: npt.NDArray[np.bool_]) -> _Places:
    return np.packbits(found, bitorder="little").view("<u8")


def _count(places: _Places) -> int:
    return int(np.bitwise_count(places).sum())


def _add(left: _Places, right: _Places) -> _Places:
    """A carry through a whole word is dropped, which loses a mark but never makes one."""
    total = left + right
    total[1:] += total[:-1] < left[:-1]
    return total


def _past_any(marks: _Places, allowed: _Places) -> _Places:
    return _add(marks, allowed) & ~allowed


def _past_some(marks: _Places, needed: _Places) -> _Places:
    return _past_any(marks & needed, needed)


def _past_optional(marks: _Places, allowed: _Places) -> _Places:
    return _add(marks, marks & allowed)


def _next(marks: _Places) -> _Places:
    return _add(marks, marks)


class _Text:
    def __init__(self, text: bytes) -> None:
        self._text = text
        self._codes = np.frombuffer(text + bytes(_WORD - len(text) % _WORD), np.uint8)
        self.digit = _packed(self._codes - np.uint8(ord("0")) < 10)
        self.end, self.blank, self.point = map(self._places, (b"\n", b" \t", b"."))
        self.minus, self.plus, self.exponent = map(self._places, (b"-", b"+", b"eE"))

    def _places(self, letters: bytes) -> _Places:
        found = np.zeros_like(self.digit)
        for letter in filter(self._text.__contains__, letters):
            found |= _packed(self._codes == letter)
        return found

    def past_real(self, marks: _Places) -> _Places:
        digit, point = self.digit, self.point
        start = _past_optional(marks, self.minus) & (digit | point)
        marks = _past_any(_past_optional(_past_any(start, digit), point), digit)
        marks &= ~_next(start & point)  # a point alone
        power = _past_optional(_next(marks & self.exponent), self.minus | self.plus)
        return marks & ~self.exponent | _past_some(power, digit)

    def past(self, kind: str, marks: _Places) -> _Places:
        if kind == "real":
            return self.past_real(marks)
        return _past_some(
            marks if kind == "index" else _past_optional(marks, self.minus), self.digit
        )


def count_plain(lines: bytes, kinds: Sequence[str]) -> Counts | None:
    """None unless each line has an end, and is blank or has a number for each of `kinds`.

    A kind is "index", "integer" or "real". A leading plus, `inf` and `nan` are not plain.
    """
    if not (kinds and lines.endswith(b"\n")):
        return None
    text = _Text(lines)
    starts = _next(text.end)
    starts[0] |= np.uint64(1)
    marks = _past_any(starts, text.blank)
    empty = _count(marks & text.end)
    for at, kind in enumerate(kinds):
        marks = text.past(kind, _past_some(marks, text.blank) if at else marks)
    counts = Counts(_count(_past_any(marks, text.blank) & text.end), _count(text.end))
    return counts if counts.entries + empty == counts.lines else None
