"""A grid of numbers as text, with a row to a line."""

import re
from pathlib import Path

import numpy as np

from hpcmix.core.arrays import Floats
from hpcmix.core.errors import InputError

SUFFIXES = ".txt", ".dat", "", ".csv"

_COMMENT = re.compile(r"\s*#(\s|$)")  # a spreadsheet's #N/A must not hide its row


def read_grid(path: Path) -> Floats:
    csv = path.suffix.lower() == ".csv"
    text = path.read_text(encoding="utf-8-sig")
    lines = [line.rstrip(" \t,;") for line in text.splitlines() if not _COMMENT.match(line)]
    if not (lines := list(filter(None, lines))):
        raise InputError(f"{path} holds no numbers")
    separator = next((mark for mark in ";\t" if mark in lines[0]), ",") if csv else None
    return np.loadtxt(lines, delimiter=separator, comments=None, quotechar='"', ndmin=2)
