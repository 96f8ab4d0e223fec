"""What a source such as "file.npz:name" points to."""

import gzip
from collections.abc import Collection
from pathlib import Path
from typing import Any

from hpcmix.core.errors import InputError


def locate(source: str) -> tuple[Path, str]:
    """The file and the dataset in "file.h5:/dataset". Folders may have colons in their names."""
    cuts = [len(source), *(at for at, letter in enumerate(source) if letter == ":")]
    for cut in cuts:
        if (path := Path(source[:cut]).expanduser()).is_file():
            return path, source[cut + 1 :]
    if "\\" in source or not source.isprintable():  # TOML reads the \t of "data\temp" as a tab
        raise InputError(f"{source!r}: no such file; write / between folders, not a backslash")
    raise InputError(f"{source}: no such file")


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def format_suffix(path: Path) -> str:
    return (path.with_suffix("") if is_gzip(path) else path).suffix.lower()


def open_bytes(path: Path) -> Any:
    return gzip.open(path) if is_gzip(path) else path.open("rb")


def choose(path: Path, name: str, names: Collection[str], noun: str) -> str:
    """One of the names in a file. It may be left out if there is no other."""
    if name in names:
        return name
    if not name and len(names) == 1:
        return next(iter(names))
    if not names:
        raise InputError(f"{path} holds no {noun}")
    listed = list(names)[:20]
    example = f'needs the name of one {noun}, as in "{path.name}:{listed[0]}"'
    raise InputError(f"{path} {f'has no {noun} {name}' if name else example}; it holds {listed}")
