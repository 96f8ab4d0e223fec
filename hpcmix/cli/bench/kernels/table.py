"""The tables that `hpcmix bench --kernels` prints."""

import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from types import ModuleType
from typing import Any, get_args

import numpy as np

import hpcmix
from hpcmix.cli.bench.kernels.peers import peer
from hpcmix.cli.bench.kernels.suite import Case, cases
from hpcmix.cli.bench.output import Cells, Row
from hpcmix.cli.bench.races import chosen, release
from hpcmix.cli.bench.timing import in_turn
from hpcmix.control.rehearsal import Rehearsal
from hpcmix.control.sweep import Trial, shaped, stored_as
from hpcmix.core.devices import require_cupy
from hpcmix.core.formats import FORMATS
from hpcmix.core.split import BLOCK, COMPUTE, Order, Split

_TOLERANCES = 1e-6, 1e-2
_SHARES = 0.0, 0.25, 0.5, 0.75, 1.0
_QUEUED = 16  # calls for each wait, so that the host's time is hidden
_TITLE = "Kernels, against their fastest FP64 variant"
_PEER_ERROR = {"fp64": 1e-12, "fp32": 1e-4, "fp16": 0.1}


def race(calls: Sequence[Any], seconds: float) -> list[float]:
    def queued(call: Any) -> None:
        for _ in range(_QUEUED):
            call()

    times = in_turn(require_cupy(), [partial(queued, call) for call in calls], seconds)
    return [time / _QUEUED for time in times]


def _label(trial: Trial) -> str:
    split = trial.kernel.split or Split()
    compute = COMPUTE[split.codes(1)[0]]
    return f"{split.math} {compute} on {trial.storage}"


def _converting(trial: Trial, rehearsal: Rehearsal) -> Any:
    """The call from FP64 arrays and back, with the narrow ones allocated beforehand."""
    wide, narrow = rehearsal.scratch(rehearsal.values), stored_as(rehearsal, trial.storage)
    changed = [at for at, each in enumerate(narrow) if each is not rehearsal.values[at]]
    written = rehearsal.binding.program.written

    def call() -> None:
        for at in (at for at in changed if at not in written):
            hpcmix.convert(wide[at], trial.storage, narrow[at])
        trial.kernel(*narrow)
        for at in (at for at in changed if at in written):
            hpcmix.convert(narrow[at], "fp64", wide[at])

    return call


def _against_cuda(
    name: str, trials: list[Trial], rehearsal: Rehearsal, seconds: float
) -> Iterator[tuple[str, float]]:
    for format, limit in _PEER_ERROR.items():
        values = rehearsal.scratch(stored_as(rehearsal, format))  # type: ignore[arg-type]
        wanted = Split.whole(format, "accurate" if format == "fp64" else "fast")  # type: ignore[arg-type]
        trial = next(t for t in trials if (t.storage, t.kernel.split) == (format, wanted))
        theirs = peer(name, format, values, rehearsal.binding.total)
        theirs()
        if not rehearsal.error_of(values) <= limit:
            raise AssertionError(f"the CUDA for {name} in {format} is wrong")
        ours = trial.kernel if any(trial.kernel.tiling) else shaped(trial, values).kernel
        mine, other = race([partial(ours, *values), theirs], seconds)
        yield f"{format} against CUDA", other / mine


def _mixed(case: Case, order: Order, seconds: float) -> float:
    """The most by which a mix takes longer than the weighted pure ones."""
    splits = [Split(fp32=share, order=order, math="fast") for share in _SHARES]
    times = race([partial(case.kernel.using(split), *case.arguments) for split in splits], seconds)
    return float(max(times / np.interp(_SHARES, (0, 1), (times[0], times[-1])))) - 1


def _cells(*values: float | str) -> Cells:
    return dict(zip(("work", "FP64 ms", "speedup", "from FP64 arrays"), values, strict=True))


def _one(name: str, case: Case, seconds: float) -> Iterator[Row]:
    trials = hpcmix.sweep(case.kernel, *case.arguments, tolerance=0.1, metric=case.metric)
    rehearsal = Rehearsal(*case)
    once = dict(_against_cuda(name, trials, rehearsal, seconds))
    once |= {f"% over, if {way}": 100 * _mixed(case, way, seconds) for way in get_args(Order)}
    exact = next(trial for trial in trials if trial.kernel.split == Split())
    for tolerance in _TOLERANCES:
        passing = [trial for trial in trials if trial.error <= tolerance]
        best, direct = passing[0], next(trial for trial in passing if trial.storage == "fp64")
        runs = [partial(t.kernel, *stored_as(rehearsal, t.storage)) for t in (exact, best, direct)]
        base, narrow, *whole = race([*runs, _converting(best, rehearsal)], seconds)
        cells = _cells(f"{name} at {tolerance:g}", base * 1e3, base / narrow, base / min(whole))
        yield Row(_TITLE, cells, {"by": _label(best), "error": best.error, **once})
        once = {}


def regional(xp: ModuleType, blocks: int = 512) -> tuple[Case, float]:
    """Options whose prices are a hundred times larger in a tenth of the blocks, and a tolerance."""
    case = cases(xp, 8)["black_scholes"]()
    arguments = [
        a[: blocks * BLOCK] if getattr(a, "dtype", 0) in FORMATS else a for a in case.arguments
    ]
    for prices in arguments[:2]:
        prices[blocks // 2 * BLOCK : (blocks // 2 + blocks // 10) * BLOCK] *= 100
    return Case(case.kernel, arguments), 2e-4


def _assignment(xp: ModuleType) -> Row:
    (kernel, arguments, _), tolerance = regional(xp)
    measured = hpcmix.assign(kernel, *arguments, tolerance=tolerance, formats=["fp16"])
    scattered = hpcmix.bisect(kernel, *arguments, tolerance=tolerance, narrow="fp16")
    cells = {"by measured error": 100 * measured.fp16, "if scattered": 100 * scattered.fp16}
    return Row(f"The percentage of blocks in FP16, at {tolerance:g} on regional data", cells)


def _overhead(xp: ModuleType, seconds: float) -> Row:
    kernel, arguments, _ = cases(xp, 128)["black_scholes"]()
    bare = peer("black_scholes", "fp64", arguments, len(arguments[0]))
    ours, theirs = in_turn(xp, [partial(kernel, *arguments), bare], seconds)
    return Row("A cached call of seven arguments", {"µs over a launch": (ours - theirs) * 1e6})


def kernel_rows(only: Sequence[str], seconds: float) -> Iterator[Row]:
    xp, rows = require_cupy(), list[Row]()
    for name, make in chosen(cases(xp), only).items():
        rows += _one(name, make(), seconds)
        yield from rows[-len(_TOLERANCES) :]
        release(xp)
    if not rows:
        return
    for at, tolerance in enumerate(_TOLERANCES):
        columns = zip(*(row.cells.values() for row in rows[at :: len(_TOLERANCES)]), strict=True)
        means = map(statistics.geometric_mean, list(columns)[1:])
        yield Row(_TITLE, _cells(f"geometric mean at {tolerance:g}", *means))
    yield _assignment(xp)
    yield _overhead(xp, seconds)
