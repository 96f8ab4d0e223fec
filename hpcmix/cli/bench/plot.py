"""One picture of every table that has speedups."""

import textwrap
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

Rows = list[dict[str, Any]]

_OURS, _PEER = "#1f6fb5", "#777777"
_CURVE_INCHES, _BAR_INCHES = 3.6, 0.24


def _curve(axes: Axes, rows: Rows) -> None:
    points = [(row["rtol"], row["speedup"]) for row in rows]
    axes.loglog(*zip(*points, strict=True), "o-", color=_OURS, label="hpcmix")
    axes.axhline(1, color=_PEER, label=f"native FP64, by {rows[0]['peer']}")
    for row, point in zip(rows, points, strict=True):
        label = f"{row['speedup']:.1f}x\n{row['by']}"
        axes.annotate(label, point, (4, -25), textcoords="offset points", ha="center", size=8)
    ticks = [2**power for power in range(int(max(y for _, y in points)).bit_length() + 1)]
    axes.set_yticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.margins(x=0.08, y=0.2)
    axes.set(xlabel="rtol", ylabel="speedup")
    axes.legend(loc="upper left", frameon=False)


def _bars(axes: Axes, rows: Rows) -> None:
    speedups = [row["speedup"] for row in rows]
    colours = [_OURS if speedup >= 1 else _PEER for speedup in speedups]
    axes.bar_label(axes.barh(range(len(rows)), speedups, color=colours), fmt=" %.2fx", size=8)
    axes.set_yticks(range(len(rows)), [row["work"] for row in rows], size=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="speedup", ylim=(len(rows), -1), xlim=(0, 1.15 * max(*speedups, 1)))


def write_plot(machine: dict[str, str], tables: dict[str, Rows], path: Path) -> None:
    timed = {title: [row for row in rows if row.get("speedup")] for title, rows in tables.items()}
    timed = {title: rows for title, rows in timed.items() if rows}
    heights = [
        _CURVE_INCHES if "rtol" in rows[0] else 1 + _BAR_INCHES * len(rows)
        for rows in timed.values()
    ]
    figure = Figure((8, sum(heights) + 0.6), layout="constrained")
    about = ", ".join(f"{name} {value}" for name, value in machine.items())
    figure.supxlabel(textwrap.fill(about, 150), size=6, color=_PEER)
    if timed:
        grid = figure.subplots(len(timed), squeeze=False, height_ratios=heights)
        for (axes,), (title, rows) in zip(grid, timed.items(), strict=True):
            (_curve if "rtol" in rows[0] else _bars)(axes, rows)
            axes.set_title(textwrap.fill(title, 80), size=10)
            axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=150)
