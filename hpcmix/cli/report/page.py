"""The report's text. All that comes from a run is escaped."""

from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

from hpcmix.cli.progress import arithmetic, rate
from hpcmix.cli.report import charts
from hpcmix.cli.report.history import History
from hpcmix.cli.summary import steps_taken, summary_rows
from hpcmix.cluster.files import writing
from hpcmix.core.errors import StorageError

_OPENING = '<!doctype html><html lang="en"><meta name="generator" content="hpcmix">'
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2937; background: white;
       max-width: 58rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin: 2rem 0 0; border-bottom: 1px solid #d1d5db } h3 { margin: 1rem 0 0; font-size: 1rem }
svg { width: 100%; height: auto } table { border-collapse: collapse }
th, td { text-align: left; vertical-align: top; padding: .15rem 1.5rem .15rem 0 }
th { white-space: nowrap } p { margin: .5rem 0 }
.status { padding: .5rem .75rem; border-left: 4px solid }
.finished { border-color: #059669; background: #ecfdf5 }
.unfinished { border-color: #d97706; background: #fffbeb }
.unconverged { border-color: #dc2626; background: #fef2f2 }
"""
_MOST_SITES = 12  # that get a chart


def _tag(name: str, text: object) -> str:
    return f"<{name}>{escape(str(text))}</{name}>"


def _table(rows: Sequence[Sequence[object]], headings: Sequence[str] = ()) -> str:
    lines = ["".join(_tag("th", heading) for heading in headings)] if headings else []
    lines += [_tag("th", first) + "".join(_tag("td", c) for c in cells) for first, *cells in rows]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _status(history: History) -> str:
    kind, text = "finished", "Finished, and within its tolerance."
    if not history.result:
        kind, text = "unfinished", "There is no result: the run is going on, or was stopped."
        if history.heading.identity["job"] == "Controller":
            text = "This is a solver's own loop, which keeps its own result."
    elif not history.result.converged:
        kind, text = "unconverged", f"Unconverged: {history.result.obstacle}."
    return f'<p class="status {kind}">{escape(text)}</p>'


def _facts(history: History) -> dict[str, object]:
    heading, identity = history.heading, history.heading.identity
    settings = {key: identity[key] for key in ("tolerance", "method")} | identity["parameters"]
    facts: dict[str, object] = {"settings": ", ".join(f"{k} = {v}" for k, v in settings.items())}
    if history.result:
        return facts | summary_rows(history.result) | {"result": history.result.path}
    return facts | {"steps": steps_taken(history.rounds, heading.shards, heading.device)}


def _site_row(name: str, readings: list[dict[str, Any]]) -> list[object]:
    seconds, flops = (sum(r[key] * r["steps"] for r in readings) for key in ("seconds", "flops"))
    ways = sorted({(one["planes"], one["method"]) for one in readings})
    ends = dict.fromkeys(arithmetic(method, planes) for planes, method in (ways[0], ways[-1]))
    return [name, " to ".join(ends), f"{seconds:.3g} s", rate(flops / (seconds or 1))]


def _sections(history: History) -> Iterator[str]:
    sites = history.sites
    yield _tag("h2", "Precision by shard and step")
    rows = [_site_row(name, readings) for name, readings in sites.items()]
    yield _table(rows, ("Call site", "Arithmetic", "Time on all shards", "Rate on one"))
    varied = [name for name, readings in sites.items() if any(one["narrow"] for one in readings)]
    for name in (varied or list(sites)[:1])[:_MOST_SITES]:
        yield _tag("h3", name) + charts.precision_chart(history, name, sites[name])
    yield _tag("h2", "Error against budget")
    yield _tag("p", "By the job's model. Steps that were rolled back are counted on every axis.")
    yield charts.error_chart(history) + (charts.residual_chart(history) or "")
    yield _tag("h2", "Throughput")
    yield _tag("p", "The job's is by wall time, and a shard's by its time in products and kernels.")
    yield charts.throughput_chart(history)
    yield _tag("h2", "Imbalance")
    if all(len(entry["reports"]) == 1 for entry in history.rounds):
        yield _tag("p", "There is none, with one shard.")
    else:
        yield _tag("p", "Of the time in products and kernels.") + charts.imbalance_charts(history)


def write_report(out: Path, page: Path) -> None:
    history = History.read(out)
    title = f"hpcmix: {history.heading.identity['job']}"
    parts = [
        _OPENING + '<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"{_tag('title', title)}<style>{_STYLE}</style>{_tag('h1', title)}{_status(history)}",
        _table(list(_facts(history).items())),
        *(_sections(history) if history.rounds else [_tag("p", "No round has ended yet.")]),
    ]
    with writing(page):
        if page.is_file() and page.stat().st_size:
            with page.open("rb") as old:
                if old.read(len(_OPENING)) != _OPENING.encode():
                    raise StorageError(f"{page} is not a report, and will not be overwritten")
        page.write_text("\n".join(parts), encoding="utf-8", errors="replace")
