"""Matrix Market files, through SciPy, with the checks that its parser leaves out."""

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from hpcmix.core.errors import InputError
from hpcmix.io.lazy import Lazy, deferred, sparse_size
from hpcmix.io.plain_entries import Counts, count_plain
from hpcmix.io.streams import streamed
from hpcmix.io.text import bad_line, lines, pieces, without_fortran_exponents

_NUMBERS = {
    "index": r"[+-]?\d+",
    "integer": r"[+-]?\d+",
    "real": r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf(?:inity)?|nan)",
}
_FIELDS = {
    "real": (float, ["real"]),
    "double": (float, ["real"]),
    "complex": (complex, ["real", "real"]),
    "integer": (np.int64, ["integer"]),
    "unsigned-integer": (np.uint64, ["integer"]),
    "pattern": (float, []),
}
# Some electronic-structure codes begin the banner with three percent signs.
_BANNER = re.compile(
    rf"%+MatrixMarket\s+matrix\s+(coordinate|array)\s+({'|'.join(_FIELDS)})"
    r"\s+(general|symmetric|skew-symmetric|hermitian)(?:\s.*)?",
    re.I,
)
_COMMENT = re.compile(r"^[ \t]*%.*", re.M)
_TYPED = 8  # characters; a longer number was hardly typed by hand
_ZEROS = bytes.maketrans(b"123456789", b"000000000")


@dataclass(frozen=True)
class _Header:
    storage: str
    field: str
    symmetry: str
    sizes: tuple[int, ...]
    lines: int

    @property
    def entries(self) -> int:
        rows, columns, *listed = self.sizes
        if listed or self.symmetry == "general":
            return listed[0] if listed else rows * columns
        return rows * (rows + (-1 if self.symmetry == "skew-symmetric" else 1)) // 2

    @property
    def kinds(self) -> list[str]:
        """Of the numbers in an entry."""
        return ["index"] * (2 if self.storage == "coordinate" else 0) + _FIELDS[self.field][1]

    def __bytes__(self) -> bytes:
        """As many lines as in the file, so that SciPy's messages count them right."""
        banner = f"%%MatrixMarket matrix {self.storage} {self.field} {self.symmetry}\n"
        return (banner + "%\n" * (self.lines - 2) + " ".join(map(str, self.sizes)) + "\n").encode()


def _read_header(path: Path) -> _Header:
    filled = ((number, line.strip()) for number, line in lines(path) if line.strip())
    number, line = next(filled, (1, ""))
    if not (banner := _BANNER.fullmatch(line)):
        example = "%%MatrixMarket matrix coordinate real general"
        raise bad_line(path, number, line, f'is not a banner such as "{example}"')
    storage, field, symmetry = map(str.lower, banner.groups())
    number, line = next((each for each in filled if each[1][0] != "%"), (number, ""))
    if not line:
        raise InputError(f"{path} is truncated: it ends before its sizes")
    names = ["rows", "columns", "entries"][: 3 if storage == "coordinate" else 2]
    if not re.fullmatch(r"\s+".join([r"\d{1,18}"] * len(names)), line, re.A):
        raise bad_line(path, number, line, f"is not the counts of {', '.join(names)}")
    rows, columns, *_ = sizes = tuple(map(int, line.split()))
    if not rows * columns:  # SciPy would crash
        raise InputError(f"{path} holds an empty matrix, {rows} x {columns}")
    if symmetry != "general" and rows != columns:
        raise bad_line(path, number, line, f"is not square, but the matrix is marked {symmetry}")
    return _Header(storage, field, symmetry, sizes, number)


def _is_cut_short(text: bytes) -> bool:
    """Whether a program wrote these lines, and none ends in a number of the last one's form."""
    forms = text.translate(_ZEROS).rsplit(b"\n", 1000)[-1000:]
    *others, last = (form.split()[-1].lstrip(b"+-") for form in forms if form.strip())
    return last not in others and max(map(len, others), default=0) > _TYPED


def _count_by_line(path: Path, header: _Header, first: int, piece: str, text: bytes) -> Counts:
    """`text` is what is left of a `piece` of the file, which starts at line `first`."""
    numbers = r"[ \t]+".join(_NUMBERS[kind] for kind in header.kinds)
    entry = re.compile(rf"[ \t]*(?:{numbers}[ \t]*)?".encode(), re.I)
    # With every digit made 0, few lines differ, so few need matching.
    forms = text.translate(_ZEROS).split(b"\n")
    distinct = set(forms)
    if wrong := {form for form in distinct if not entry.fullmatch(form)}:
        at = next(at for at, form in enumerate(forms) if form in wrong)
        problem = (
            f"is not an entry of a {header.field} {header.storage} matrix, "
            f"which is {len(header.kinds)} plain numbers with spaces between them"
        )
        raise bad_line(path, first + at, piece.split("\n")[at], problem)
    empty = sum(forms.count(form) for form in distinct if not form.strip())
    return Counts(len(forms) - empty, len(forms) - 1)


def _body(path: Path, header: _Header) -> Iterator[str]:
    left = header.lines
    for piece in pieces(path):
        *skipped, rest = piece.split("\n", left)
        if not (left := left - len(skipped)):
            yield rest


def _checked_text(path: Path, header: _Header) -> Generator[bytes, None, None]:
    """SciPy reads "1,5" as 1, and fills a short triangle with zeros."""
    yield bytes(header)
    first, found, before = header.lines + 1, 0, b""
    for piece in _body(path, header):
        text = without_fortran_exponents(
            _COMMENT.sub("", piece) if "%" in piece else piece
        ).encode()
        plain = count_plain(text, header.kinds)
        counts = plain or _count_by_line(path, header, first, piece, text)
        first, found = first + counts.lines, found + counts.entries
        if text[-1:].strip() and found == header.entries and _is_cut_short(before + text):
            problem = "has no line end and looks truncated; if it is whole, add the line end"
            raise bad_line(path, first, piece.rpartition("\n")[2], problem)
        if found <= header.entries:
            yield text if plain else text.replace(b"+", b"") + b"\n" * (text[-1:] not in b"\n")
        before = text
    if found != header.entries:
        problem = "is truncated" if found < header.entries else "is too long"
        raise InputError(
            f"{path} {problem}: it has {found} entries, "
            f"but line {header.lines} calls for {header.entries}"
        )


def _has_repeats(mirrored: Any) -> bool:
    lower = mirrored.row >= mirrored.col
    places = np.sort((mirrored.row * np.int64(mirrored.shape[1]) + mirrored.col)[lower])
    return bool((places[1:] == places[:-1]).any())


def _read_entries(path: Path, header: _Header) -> Any:
    # SciPy's threads parse each piece while this one checks the next.
    with streamed(_checked_text(path, header)) as text:
        matrix = scipy.io.mmread(text, spmatrix=False)
    if header.storage == "array" or header.symmetry == "general":
        return matrix
    if _has_repeats(matrix):
        raise InputError(
            f"{path} is marked {header.symmetry} but gives some entries twice, which would double "
            "them: list one triangle, or mark it general"
        )
    if header.symmetry == "skew-symmetric" and matrix.diagonal().any():
        raise InputError(f"{path} is marked skew-symmetric, but its diagonal is not zero")
    return matrix


def open_matrix_market(path: Path) -> Lazy:
    header = _read_header(path)
    rows, columns, *_ = header.sizes
    dtype: np.dtype[Any] = np.dtype(_FIELDS[header.field][0])
    if header.storage == "array":
        size = rows * columns * dtype.itemsize
    else:
        mirrored = header.entries * (1 if header.symmetry == "general" else 2)
        size = sparse_size((rows, columns), mirrored, dtype)
    label = f"{path} ({header.entries} entries)"
    return deferred(label, (rows, columns), dtype, size, lambda: _read_entries(path, header))
