"""Matrix Market files, through SciPy, with the checks that its parser leaves out."""

import io
import re
from pathlib import Path
from typing import Any

import scipy.io

from hpcmix.core.errors import InputError

_INTEGER = r"[+-]?\d+"
_REAL = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[ed][+-]?\d+)?|inf(?:inity)?|nan)"
_VALUES = {"pattern": [], "integer": [_INTEGER], "complex": [_REAL, _REAL]}
_HEADER = re.compile(r"(?:[ \t]*(?:%.*)?\n)*.*\n")  # the banner, comments and the size line
_FORTRAN_EXPONENT = str.maketrans("dD", "ee", "+")


def _check_entries(path: Path, header: str, body: str, storage: str, field: str) -> None:
    """SciPy stops at the first character that it does not expect, so it reads "1,5" as 1."""
    numbers = [_INTEGER] * (2 if storage == "coordinate" else 0) + _VALUES.get(field, [_REAL])
    entry = r"[ \t]+".join(numbers)
    if wrong := re.search(rf"^(?![ \t]*(?:{entry}[ \t]*)?$).*", body, re.I | re.M | re.A):
        line = header.count("\n") + body.count("\n", 0, wrong.start()) + 1
        raise InputError(
            f"{path}, line {line}: {wrong[0][:60]!r} is not an entry of a {field} {storage} "
            f"matrix, which is {len(numbers)} plain numbers with spaces between them"
        )


def read_matrix_market(path: Path) -> Any:
    """A NumPy array, or a CSR array for coordinate storage."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    # Some electronic-structure codes begin the banner with three percent signs.
    text = re.sub(r"\A\s*%+MatrixMarket", "%%MatrixMarket", text, flags=re.I) + "\n"
    header = next(_HEADER.finditer(text))[0]
    body = text[len(header) :]
    rows, columns, _, storage, field, symmetry = scipy.io.mminfo(io.StringIO(header))
    if not rows * columns:  # SciPy would crash
        raise InputError(f"{path} holds an empty matrix, {rows} x {columns}")
    _check_entries(path, header, body, storage, field)
    matrix = scipy.io.mmread(
        io.StringIO(header + body.translate(_FORTRAN_EXPONENT)), spmatrix=False
    )
    if storage == "array":
        # SciPy fills a short triangle with zeros.
        triangle = rows * (rows + (-1 if symmetry == "skew-symmetric" else 1)) // 2
        if symmetry != "general" and (found := len(re.findall(r"\S.*", body))) != triangle:
            raise InputError(f"{path} has {found} entries, but its triangle needs {triangle}")
        return matrix
    listed, matrix = matrix.nnz, matrix.tocsr()
    if symmetry != "general" and matrix.nnz < listed:
        raise InputError(
            f"{path} is marked {symmetry} but gives some entries twice, which would double them: "
            "list one triangle, or mark it general"
        )
    return matrix
