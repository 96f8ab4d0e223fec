"""The tables that `hpcmix bench --tuning` prints."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import hpcmix
from hpcmix.cli.bench.kernels.suite import Case
from hpcmix.cli.bench.kernels.table import race
from hpcmix.cli.bench.output import Cells, Row
from hpcmix.cli.bench.races import chosen, release
from hpcmix.cli.bench.timing import Run
from hpcmix.cli.bench.tuning.peers import peer
from hpcmix.cli.bench.tuning.suite import cases
from hpcmix.control.rehearsal import Rehearsal
from hpcmix.control.timing import TILINGS, device_seconds
from hpcmix.control.tuning.approximation import Approximation
from hpcmix.control.tuning.attempt import Attempt
from hpcmix.control.tuning.knobs import NAMES, Name
from hpcmix.control.tuning.search import EXACT, Search
from hpcmix.core.devices import require_cupy
from hpcmix.core.split import Split
from hpcmix.kernels.arguments import layouts_of
from hpcmix.kernels.blocks import blocks_by_format
from hpcmix.kernels.calling import Site, call
from hpcmix.kernels.cuda.launch import launcher
from hpcmix.kernels.cuda.variant import Tiling
from hpcmix.kernels.lower import lowered

TOLERANCE = 0.1

_TITLE = "Tuned kernels at 90% quality, checks included, against the fastest exact kernel"
_LEAST_SECONDS, _CALLS = 1e-3, 1000
_ALONE: tuple[Name, ...] = "precision", "packing", "fusion", "discarding"
_SKIPPED = 0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005


def _grown(name: str, make: Callable[[int], Case]) -> Case:
    """Until the exact kernel takes a millisecond."""
    times = 8
    while True:
        case = make(times)
        calls: list[Run] = [peer(name, case.arguments), partial(case.kernel, *case.arguments)]
        if (seconds := min(map(device_seconds, calls))) >= _LEAST_SECONDS:
            return case
        times = math.ceil(times * _LEAST_SECONDS / seconds)


def _site(case: Case) -> Site:
    sites: list[Site] = []
    call(case.kernel.definition, case.arguments, {}, sites.append)
    return sites[0]


def _unchecked(case: Case, variant: Approximation) -> Run:
    kernel, arguments, _ = case
    attempt = Attempt(kernel.bind(*arguments), arguments[0].device.id, variant, (), None, TOLERANCE)

    def launch(site: Site) -> None:
        attempt.run(site.values, [], 0, math.inf)

    return partial(call, kernel.definition, arguments, {}, launch)


def _first_calls(tuned: hpcmix.Tuned, arguments: list[Any]) -> float:
    """Their mean time, with every full check, miss and step back."""
    wait = require_cupy().cuda.get_current_stream().synchronize
    wait()
    start = time.perf_counter()
    for _ in range(_CALLS):
        tuned(*arguments)
    wait()
    return (time.perf_counter() - start) / _CALLS


def _perforated(rehearsal: Rehearsal, tiling: Tiling) -> float:
    """The time of the exact kernel when it skips as many scattered blocks as it may."""
    binding = rehearsal.binding
    program, device = lowered(binding.program, "fp64", "accurate"), rehearsal.values[0].device.id
    compiled = launcher(program, layouts_of(binding.values), tiling, device)
    for share in (*_SKIPPED, 0.0):
        kept = blocks_by_format(Split(fp32=share, order="scattered"), binding.blocks)[0]
        launch = compiled.bound(binding, kept)
        launch(scratch := rehearsal.scratch(rehearsal.values))
        if rehearsal.error_of(scratch) <= TOLERANCE:
            break
    return device_seconds(partial(launch, scratch))


def _alone(case: Case, knob: Name, baseline: float) -> float:
    first, *rest = case.arguments
    arguments = [hpcmix.prepare(first) if knob == "packing" else first, *rest]
    options: Any = {"tolerance": TOLERANCE, "metric": case.metric, "knobs": (knob, "shape")}
    tuning = hpcmix.tune(case.kernel, *arguments, **options).tuning
    timed = (trial for trial in tuning.trials if not math.isnan(trial.speedup))
    rough = (trial for trial in timed if replace(trial.variant, tiling=Tiling()) != EXACT)
    return max((trial.speedup for trial in rough), default=math.nan) * baseline / tuning.seconds


def _exhaustive(case: Case, tuned: hpcmix.Tuned, seconds: float) -> Cells:
    search = Search(case.kernel, _site(case), TOLERANCE, case.metric)
    (knobs, _), found = search.knobs(NAMES), [EXACT]
    for variant in found:
        found += {child for knob in knobs if (child := knob(variant))} - set(found)
    good = [replace(v, tiling=t) for v in found if search.cost(v) for t in (Tiling(), *TILINGS)]
    best = good[int(np.argmin(search.measure(good)))]
    times = race(search.calls([tuned.tuning.path[-1].variant, best]), seconds)
    timed = sum(not math.isnan(trial.speedup) for trial in tuned.tuning.trials)
    return {
        "timed": timed,
        "tried": len(tuned.tuning.trials),
        "of": len(found) * (1 + len(TILINGS)),
        "the best of all": str(best),
        "% over that": 100 * (times[0] / times[1] - 1),
    }


def _one(name: str, case: Case, seconds: float, exhaustive: bool) -> Row:
    kernel, arguments, metric = case
    rehearsal, start = Rehearsal(*case), time.perf_counter()
    tuned = hpcmix.tune(kernel, *arguments, tolerance=TOLERANCE, metric=metric)
    took, (exact, *_), best = time.perf_counter() - start, tuned.tuning.path, tuned.tuning.path[-1]
    peer(name, theirs := rehearsal.scratch(arguments))()
    if rehearsal.error_of(theirs):
        raise AssertionError(f"the CUDA for {name} is wrong")
    mean = _first_calls(tuned, arguments)
    runs: list[Run] = [
        partial(hpcmix.Kernel(kernel.definition, Split(), exact.variant.tiling), *arguments)
    ]
    runs += [peer(name, arguments), _unchecked(case, best.variant)]
    ours, cuda, unchecked = race(runs, seconds)
    baseline = min(ours, cuda)
    details: dict[str, float | str] = {
        "by": str(tuned.variant),
        "error": best.error,
        "indices": rehearsal.binding.total,
        "s to tune": took,
        "% in checks": 100 * (mean - unchecked) / baseline,
        "own exact kernel": cuda / ours,
        "perforation": baseline / _perforated(rehearsal, exact.variant.tiling),
    }
    details |= {f"{knob} alone": _alone(case, knob, baseline) for knob in _ALONE}
    details |= _exhaustive(case, tuned, seconds) if exhaustive else {}
    return Row(_TITLE, {"work": name, "speedup": baseline / mean}, details)


def tuning_rows(only: Sequence[str], seconds: float, exhaustive: bool) -> Iterator[Row]:
    xp, speedups = require_cupy(), list[Any]()
    for name, make in chosen(cases(xp), only).items():
        yield (row := _one(name, _grown(name, make), seconds, exhaustive))
        speedups.append(row.cells["speedup"])
        release(xp)
    if speedups:
        yield Row(
            _TITLE, {"work": "geometric mean", "speedup": statistics.geometric_mean(speedups)}
        )
