"""The closing summary of a run: its result, its error, and where the time went."""

from collections.abc import Sequence
from typing import Any

from hpcmix.cli.progress import UNCOUNTED, arithmetic, rate
from hpcmix.cluster.history import weight
from hpcmix.cluster.result import Result


def _values(result: Result) -> str:
    return ", ".join(
        f"{name} {' x '.join(map(str, shape))}" if shape else f"{name} = {result[name]:.13g}"
        for name, shape in result.shapes().items()
    )


def _arithmetic(result: Result) -> str:
    reports = [report for entry in result.rounds for report in entry["reports"]]
    flops, emulated = (sum(r[key] for r in reports) for key in ("flops", "emulated_flops"))
    speed = rate(flops / result.seconds.get("solve", 1.0))
    if [entry["phase"] for entry in result.rounds] == [UNCOUNTED]:
        return "eigh in FP64"
    if not emulated:
        return f"native FP64, {speed}"
    planes: dict[str, list[int]] = {}
    for site in (one for report in reports for one in report.get("sites", {"": report}).values()):
        if site.get("narrow", site["planes"]):
            planes.setdefault(site.get("method", "crt"), []).append(site["planes"])
    ways = " or ".join(
        arithmetic(method, " to ".join(map(str, sorted({min(counts), max(counts)}))))
        for method, counts in planes.items()
    )
    how = "emulated with" if all(map(any, planes.values())) else "in"
    return f"{emulated / flops:.0%} {how} {ways}, {speed}"


def steps_taken(rounds: Sequence[dict[str, Any]], shards: int, device: str) -> str:
    kept = [entry for entry in rounds if entry.get("verdict") != "rolled back"]
    text = str(sum(entry["reports"][0]["steps"] for entry in kept))
    if (attempts := max((entry["attempt"] for entry in rounds), default=1)) > 1:
        text += f" in {attempts} attempts"
    if undone := sum(map(weight, rounds)) - sum(map(weight, kept)):
        text += f", {undone} round{'s' * (undone > 1)} rolled back"
    return f"{text}, on {shards} {device.upper()} shard{'s' * (shards > 1)}"


def _time(result: Result) -> str:
    in_products = sum(max(r["product_seconds"] for r in e["reports"]) for e in result.rounds)
    parts = [
        f"{name} {seconds:.3f}" + (f" (computing {in_products:.3f})" if name == "solve" else "")
        for name, seconds in result.seconds.items()
    ]
    return f"{sum(result.seconds.values()):.3f} s: {', '.join(parts)}"


def summary_rows(result: Result) -> dict[str, str]:
    resumed = f", resumed after step {result.resumed_at}" * (result.resumed_at is not None)
    return {
        "result": f"{result.path}" + (" (already there; nothing was run)" if result.reused else ""),
        "values": _values(result),
        "error": f"at most {result.error:.1e}, for a tolerance of {result.identity['tolerance']:g}",
        "checks": ", ".join(f"{name} {value:.3g}" for name, value in result.checks.items()),
        "steps": steps_taken(result.rounds, result.shards, result.device) + resumed,
        "compute": _arithmetic(result),
        "time": _time(result),
    }


def summary(result: Result) -> str:
    return "\n".join(f"{label:9}{text}" for label, text in summary_rows(result).items())
