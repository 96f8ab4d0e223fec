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
from hpcmix.cli.bench.timing import in_turn
from hpcmix.control.rehearsal import Rehearsal
from hpcmix.control.sweep import Trial, shaped, stored_as
from hpcmix.core.devices import require_cupy
from hpcmix.core.errors import InputError
from hpcmix.core.formats import FORMATS
from hpcmix.core.split import BLOCK, COMPUTE, Order, Split

_TOLERANCES = 1e-6, 1e-2
_SHARES = 0.0, 0.25, 0.5, 0.75, 1.0
_QUEUED = 16  # calls for each wait, so that the host's time is hidden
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
    return f"{split.math} {compute} on {trial.storage}, error {trial.error:.1e}"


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
) -> Iterator[str]:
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
        yield f"{format} {mine * 1e3:.3g} ms, {other / mine:.2f}x CUDA"


def _mixed(case: Case, order: Order, seconds: float) -> str:
    splits = [Split(fp32=share, order=order, math="fast") for share in _SHARES]
    times = race([partial(case.kernel.using(split), *case.arguments) for split in splits], seconds)
    excess = max(times / np.interp(_SHARES, (0, 1), (times[0], times[-1]))) - 1
    return (
        f"{' '.join(f'{time * 1e3:.3g}' for time in times)} ms, at most {excess:+.0%} from a line"
    )


def _one(name: str, case: Case, seconds: float, speedups: dict[str, list[float]]) -> Iterator[str]:
    trials = hpcmix.sweep(case.kernel, *case.arguments, tolerance=0.1, metric=case.metric)
    rehearsal = Rehearsal(*case)
    yield f"{name}: {'; '.join(_against_cuda(name, trials, rehearsal, seconds))}"
    exact = next(trial for trial in trials if trial.kernel.split == Split())
    for tolerance in _TOLERANCES:
        passing = [trial for trial in trials if trial.error <= tolerance]
        best, direct = passing[0], next(trial for trial in passing if trial.storage == "fp64")
        runs = [partial(t.kernel, *stored_as(rehearsal, t.storage)) for t in (exact, best, direct)]
        base, narrow, *whole = race([*runs, _converting(best, rehearsal)], seconds)
        for kind, time in {"": narrow, " from FP64 arrays": min(whole)}.items():
            speedups.setdefault(f"{tolerance:g}{kind}", []).append(base / time)
        yield (
            f"  at {tolerance:g}: {base / narrow:.2f}x, or {base / min(whole):.2f}x from FP64 "
            f"arrays ({_label(best)})"
        )
    for order in get_args(Order):
        yield f"  {order} FP32 shares of 0 to 1: {_mixed(case, order, seconds)}"


def regional(xp: ModuleType, blocks: int = 512) -> tuple[Case, float]:
    """Options whose prices are a hundred times larger in a tenth of the blocks, and a tolerance."""
    case = cases(xp, 8)["black_scholes"]()
    arguments = [
        a[: blocks * BLOCK] if getattr(a, "dtype", 0) in FORMATS else a for a in case.arguments
    ]
    for prices in arguments[:2]:
        prices[blocks // 2 * BLOCK : (blocks // 2 + blocks // 10) * BLOCK] *= 100
    return Case(case.kernel, arguments), 2e-4


def _assignment(xp: ModuleType) -> str:
    (kernel, arguments, _), tolerance = regional(xp)
    measured = hpcmix.assign(kernel, *arguments, tolerance=tolerance, formats=["fp16"])
    scattered = hpcmix.bisect(kernel, *arguments, tolerance=tolerance, narrow="fp16")
    return (
        f"FP16 blocks at {tolerance:g} on regional data: {measured.fp16:.0%} by measured error, "
        f"{scattered.fp16:.0%} if scattered"
    )


def _overhead(xp: ModuleType, seconds: float) -> str:
    kernel, arguments, _ = cases(xp, 128)["black_scholes"]()
    bare = peer("black_scholes", "fp64", arguments, len(arguments[0]))
    ours, theirs = in_turn(xp, [partial(kernel, *arguments), bare], seconds)
    return f"a cached call of seven arguments adds {(ours - theirs) * 1e6:.1f} µs to a bare launch"


def chosen(made: dict[str, Any], only: Sequence[str]) -> dict[str, Any]:
    if unknown := [text for text in only if not any(text in name for name in made)]:
        raise InputError(f"--only {unknown[0]!r} is in none of the kernels: {', '.join(made)}")
    return {name: made[name] for name in made if not only or any(text in name for text in only)}


def kernel_tables(only: Sequence[str], seconds: float) -> Iterator[str]:
    xp, speedups = require_cupy(), dict[str, list[float]]()
    for name, make in chosen(cases(xp), only).items():
        yield from _one(name, make(), seconds, speedups)
        xp.get_default_memory_pool().free_all_blocks()
    for kind, found in speedups.items():
        yield f"geometric mean at {kind}: {statistics.geometric_mean(found):.2f}x"
    yield _assignment(xp)
    yield _overhead(xp, seconds)
