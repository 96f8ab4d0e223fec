"""The rows that every benchmark yields, as text and as JSON."""

import math
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

type Cells = Mapping[str, float | str]

_FIRST_WIDTH, _LEAST_WIDTH = 38, 8


class Row(NamedTuple):
    table: str
    """The title of its table."""
    cells: Cells
    """Under the same headings in every row of that table. The first names the row."""
    details: Cells = MappingProxyType({})


def _shown(value: float | str) -> str:
    if isinstance(value, str | int):
        return str(value)
    return f"{value:.0f}" if 999.5 <= abs(value) < 1e6 else f"{value:.3g}"


def _line(texts: Iterable[str], widths: list[int]) -> str:
    first, *rest = texts
    cells = (f"  {text:>{width}}" for text, width in zip(rest, widths[1:], strict=True))
    return f"{first:<{widths[0]}}{''.join(cells)}"


def lines(rows: Iterable[Row]) -> Iterator[str]:
    """Each as soon as its row has been measured."""
    title, widths = None, list[int]()
    for table, cells, details in rows:
        texts = list(map(_shown, cells.values()))
        if table != title:
            title, pairs = table, zip(cells, texts, strict=True)
            widths = [max(len(heading), len(text), _LEAST_WIDTH) for heading, text in pairs]
            widths[0] = _FIRST_WIDTH if next(iter(cells)) == "work" else 2 * _LEAST_WIDTH
            yield from ("", title, _line(cells, widths))
        more = "; ".join(f"{name} {_shown(value)}" for name, value in details.items())
        yield f"{_line(texts, widths)}  {more}".rstrip()


def tables(rows: Iterable[Row]) -> dict[str, list[dict[str, Any]]]:
    """By title. What is not finite is None, as JSON needs."""
    found: dict[str, list[dict[str, Any]]] = {}
    for table, cells, details in rows:
        pairs = {**cells, **details}.items()
        found.setdefault(table, []).append(
            {key: v if isinstance(v, str) or math.isfinite(v) else None for key, v in pairs}
        )
    return found
