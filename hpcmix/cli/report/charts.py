"""The report's charts, as SVG."""

import io
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from hpcmix.cli.progress import arithmetic
from hpcmix.cli.report.history import History
from hpcmix.core.arrays import Floats

_WIDTH, _LEFT, _PLOT = 9.6, 0.95, 6.8  # inches, so that every chart's steps line up
_FINEST_FIRST = "native", "crt", "slices", "fp32", "fp16", "bf16"
_BLUE, _ORANGE, _GREEN, _RED = "#2563eb", "#d97706", "#059669", "#dc2626"


def _axes(history: History, height: float, label: str) -> Axes:
    figure = Figure((_WIDTH, height + 0.75))
    bottom, tall = 0.5 / (height + 0.75), height / (height + 0.75)
    axes = figure.add_axes((_LEFT / _WIDTH, bottom, _PLOT / _WIDTH, tall))
    axes.set(xlabel="step", ylabel=label, xlim=(0, history.edges[-1]))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _svg(axes: Axes) -> str:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    text, blank = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(text, format="svg", dpi=150, metadata=blank)
    return "<svg" + text.getvalue().partition("<svg")[2]


def _line(axes: Axes, history: History, values: Floats, **style: Any) -> None:
    values = np.where(np.isfinite(values) & (values > 0), values, np.nan)
    if not np.isnan(values).all():
        axes.plot(history.edges.repeat(2)[1:-1], values.repeat(2), **style)


def _grid(history: History, table: Floats, **colours: Any) -> tuple[Axes, Any]:
    axes = _axes(history, 1.1 if len(table) < 5 else 2.2, "shard")
    rows = np.arange(len(table) + 1) - 0.5
    mesh = axes.pcolormesh(history.edges, rows, table, rasterized=True, **colours)
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.invert_yaxis()
    return axes, mesh


def _scale(axes: Axes, mesh: Any, **options: Any) -> None:
    axes.figure.colorbar(mesh, axes.inset_axes((1.03, 0, 0.02, 1)), **options)


def precision_chart(history: History, name: str, readings: list[dict[str, Any]]) -> str:
    if all(reading["bound"] is None for reading in readings):
        shares = history.at_site(name, lambda reading: reading["narrow"])
        axes, mesh = _grid(history, shares, cmap="viridis", vmin=0, vmax=1)
        _scale(axes, mesh, label="narrow blocks", format=PercentFormatter(1))
        return _svg(axes)
    kinds = sorted(
        {(reading["method"], reading["planes"]) for reading in readings},
        key=lambda kind: (_FINEST_FIRST.index(kind[0]), -kind[1]),
    )
    table = history.at_site(name, lambda one: kinds.index((one["method"], one["planes"])))
    colours = colormaps["viridis"].resampled(len(kinds))
    axes, mesh = _grid(history, table, cmap=colours, vmin=-0.5, vmax=len(kinds) - 0.5)
    shown = range(0, len(kinds), len(kinds) // 9 + 1)
    _scale(axes, mesh, ticks=shown, format=lambda at, _: arithmetic(*kinds[round(at)]))
    return _svg(axes)


def error_chart(history: History) -> str:
    axes, by_round = _axes(history, 2.6, "error"), history.by_round
    axes.set_yscale("log")
    axes.axhline(history.heading.identity["tolerance"], color="black", label="tolerance")
    lines = {
        "budget": (lambda entry: entry.get("budget"), "black", "--"),
        "spent": (lambda entry: entry.get("spent"), _BLUE, "-"),
        "allowed for a step": (lambda entry: entry["plan"]["allowance"], _ORANGE, "--"),
        "left by a step": (lambda entry: entry.get("error"), _ORANGE, "-"),
    }
    for label, (value, colour, dashes) in lines.items():
        _line(axes, history, by_round(value), label=label, color=colour, linestyle=dashes)
    for verdict, marker in {"rolled back": "x", "tightened": "v"}.items():
        ends = history.edges[1:][[entry.get("verdict") == verdict for entry in history.rounds]]
        if len(ends):
            style: Any = {"transform": axes.get_xaxis_transform(), "clip_on": False}
            axes.plot(ends, np.ones(len(ends)), marker, color=_RED, label=verdict, **style)
    return _svg(axes)


def residual_chart(history: History) -> str | None:
    residuals = history.by_round(lambda entry: entry.get("residual"))
    if not (known := np.isfinite(residuals) & (residuals > 0)).any():
        return None
    axes = _axes(history, 1.6, "residual")
    axes.semilogy(history.edges[1:][known], residuals[known], ".-", color=_GREEN, clip_on=False)
    return _svg(axes)


def throughput_chart(history: History) -> str:
    axes, flops = _axes(history, 1.8, "FLOP/s"), history.by_shard(lambda one: one["flops"])
    wall = history.by_round(lambda entry: entry.get("seconds", entry["reports"][0]["seconds"]))
    busy = history.by_shard(lambda report: report["product_seconds"] or None)
    _line(axes, history, np.nansum(flops, axis=0) / wall, label="whole job", color=_BLUE)
    if len(flops) > 1:
        for label, pick, colour in (("fastest", np.fmax, _GREEN), ("slowest", np.fmin, _ORANGE)):
            _line(axes, history, pick.reduce(flops / busy), label=f"{label} shard", color=colour)
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(EngFormatter())
    return _svg(axes)


def imbalance_charts(history: History) -> str:
    busy = history.by_shard(lambda report: report["product_seconds"] + 1e-12)
    axes = _axes(history, 1.4, "slowest over mean")
    _line(axes, history, np.nanmax(busy, axis=0) / np.nanmean(busy, axis=0), color=_BLUE)
    axes.set_ylim(0.99, max(axes.get_ylim()[1], 1.1))
    grid, mesh = _grid(history, 1 - busy / np.nanmax(busy, axis=0), cmap="Oranges", vmin=0, vmax=1)
    _scale(grid, mesh, label="idle", format=PercentFormatter(1))
    return _svg(axes) + _svg(grid)
