"""A grid of numbers as text, with a row to a line."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np

from hpcmix.core.arrays import Floats
from hpcmix.core.errors import InputError
from hpcmix.io.sources import format_suffix, is_gzip
from hpcmix.io.text import bad_line, counted, lines, numbered, pieces, without_fortran_exponents

SUFFIXES = ".txt", ".dat", "", ".csv", ".tsv"

_Line = tuple[int, str]
_COMMENT = re.compile(r"\s*(%|#(\s|$))")  # a spreadsheet's #N/A must not hide its row
_SPACED = re.compile(r'[\d"]\s+[-+\d"]')
_DECIMAL_COMMA = re.compile(r"\s*[+-]?\d+,\d+([ed][+-]?\d+)?", re.I)


def _rows(path: Path, text: Iterable[_Line]) -> Iterator[_Line]:
    for number, line in text:
        line = line.rstrip(" \t,;")
        if not line.strip() or (("#" in line or "%" in line) and _COMMENT.match(line)):
            continue
        # NumPy would split a number at a no-break space, and join lines within quotes.
        if not line.isascii():
            letter = next(letter for letter in line if not letter.isascii())
            raise bad_line(path, number, letter, "is no part of a plain number")
        if '"' in line and line.count('"') % 2:
            raise bad_line(path, number, line, "has an unclosed quote")
        yield number, line


def _separator(path: Path, line: str) -> str | None:
    if ";" in line:
        return ";"
    if "," in line and not _SPACED.search(line):
        return ","
    return "\t" if "\t" in line and format_suffix(path) in (".csv", ".tsv") else None


def _parse(rows: Iterable[str], separator: str | None) -> Floats:
    return np.loadtxt(rows, delimiter=separator, comments=None, quotechar='"', ndmin=2)


def _fault(line: str, separator: str | None, first: int) -> tuple[str, str]:
    """The part of a line that NumPy refused, and why."""
    cells = np.loadtxt([line], object, comments=None, delimiter=separator, quotechar='"', ndmin=1)
    for column, cell in enumerate(cells, 1):
        try:
            _parse([f'"{without_fortran_exponents(cell)}"'], ";")
        except ValueError:
            if not cell.strip():
                return line, f"has nothing in column {column}"
            if re.search(r"\d,\d", cell):
                return cell, "is not a number; use a decimal point, and no commas within numbers"
            return cell, 'is not a number; if the line is a heading, start it with "# "'
    return line, f"has {len(cells)} columns, unlike line {first}"


def _require_one_reading(path: Path, head: list[_Line], separator: str | None) -> None:
    (number, line), second = head[0], head[-1][1]
    cells = line.replace('"', "").split(separator)
    if separator and "." in second and cells == list(map(str, range(len(cells)))):
        problem = 'may be column numbers; if so, start it with "# ", and if not, write 0 as 0.0'
        raise bad_line(path, number, line, problem)
    if all(_DECIMAL_COMMA.fullmatch(row) for _, row in _rows(path, lines(path))):
        problem = "may be one number or two; use a decimal point, or a space after the comma"
        raise bad_line(path, number, line, problem)


def _block(path: Path, top: _Line, first: int, piece: str, separator: str | None) -> Floats:
    """The rows in a piece of the file. They are parsed below its `top` row, to match its width."""
    number, line = top
    if piece.isascii() and '"' not in piece:
        with suppress(ValueError):  # most pieces are bare numbers, and need no work by line
            return _parse(without_fortran_exponents(f"{line}\n{piece}").split("\n"), separator)[1:]

    def fed() -> Iterator[str]:
        nonlocal number, line  # NumPy takes a line at a time, so it fails on the latest
        for number, line in chain([top], _rows(path, numbered(first, piece))):  # noqa: B007
            yield without_fortran_exponents(line)

    try:
        return _parse(fed(), separator)[1:]
    except InputError:
        raise
    except ValueError:
        raise bad_line(path, number, *_fault(line, separator, top[0])) from None


def _numbers(path: Path, top: _Line, separator: str | None) -> Floats:
    if not is_gzip(path):  # only `pieces` bounds what that expands to
        with suppress(ValueError):  # NumPy is fastest by itself, if the numbers are bare
            return np.loadtxt(
                path,
                comments=None,
                delimiter=separator,
                skiprows=top[0] - 1,
                ndmin=2,
                encoding="ascii",
            )
    return np.concatenate([_block(path, top, *each, separator) for each in counted(pieces(path))])


def read_grid(path: Path) -> Floats:
    if not (head := list(islice(_rows(path, lines(path)), 2))):
        raise InputError(f"{path} holds no numbers")
    separator = _separator(path, head[0][1])
    numbers = _numbers(path, head[0], separator)
    _require_one_reading(path, head, separator)
    return numbers
