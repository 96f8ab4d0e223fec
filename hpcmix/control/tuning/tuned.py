"""`hpcmix.tune`, and the kernel that it gives."""

import math
import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from hpcmix.control.metrics import Metric
from hpcmix.control.rehearsal import Rehearsal, check_request
from hpcmix.control.tuning.attempt import Attempt, packings_for, why_not_checked, why_not_suited
from hpcmix.control.tuning.calibration import FIRST_INTERVAL, Calibration
from hpcmix.control.tuning.knobs import NAMES, Name
from hpcmix.control.tuning.model import work
from hpcmix.control.tuning.outcome import Tuning
from hpcmix.control.tuning.search import Search
from hpcmix.core.checks import check_choice
from hpcmix.core.errors import InputError
from hpcmix.core.record import TunedCall, open_logs, stopwatch, unrecorded
from hpcmix.core.snapshot import derived
from hpcmix.core.split import Split
from hpcmix.kernels.arguments import HOST
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.calling import Site, call
from hpcmix.kernels.cuda.variant import Tiling
from hpcmix.kernels.kernel import Kernel
from hpcmix.kernels.ready import Ready

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FP64, _ANY_TILING = Split(), Tiling()
_CHECK_SECONDS = 2e-4  # that a sampled call takes at least
_REHEARSAL_COST = 2.0  # of a variant beside the exact kernel, in exact calls


class _Done(NamedTuple):
    ready: Ready
    reason: str
    level: int = 0
    check: Literal["sample", "full"] | None = None
    error: float = 0.0
    redone: bool = False


class Tuned:
    """A kernel that checks every call on a sample, redoes those that miss, and backs off."""

    def __init__(self, kernel: Kernel, tuning: Tuning, metric: Metric, due: int) -> None:
        self.kernel, self.tuning, self.metric = kernel, tuning, metric
        top = len(tuning.path) - 1
        self._state, self._calls = Calibration(top, top, top, due, passes=int(due > 0)), 0
        self._attempts = lru_cache(64)(self._attempt)
        self._obstacles = lru_cache(256)(self._obstacle)

    @property
    def variant(self) -> str:
        """The one in use now."""
        return str(self.tuning.path[self._state.level].variant)

    @property
    def confidence(self) -> float:
        """That 95% of calls like the recent ones meet the tolerance, by full checks alone."""
        return self._state.confidence

    def _attempt(
        self, binding: Binding, device: int, level: int, places: tuple[int, ...]
    ) -> Attempt:
        variant = self.tuning.path[level].variant
        return Attempt(binding, device, variant, places, self.metric, self.tuning.tolerance)

    def _obstacle(self, binding: Binding, device: int) -> str | None:
        tuning = self.tuning
        if len(tuning.path) == 1:
            return tuning.reason
        unsuited = (why_not_suited(binding, step.variant) for step in tuning.path)
        if reason := why_not_checked(binding, self.metric) or next(filter(None, unsuited), None):
            return reason
        seconds = tuning.seconds * work(binding) / (tuning.work or 1)
        if device != HOST and seconds < min(
            _CHECK_SECONDS, tuning.seconds / tuning.path[-1].speedup
        ):
            return "this call is too small for an approximation to repay its check"
        return None

    def _exactly(self, site: Site, usual: Ready, reason: str, **facts: Any) -> _Done:
        """The tuned shape of launch may not suit a much smaller call."""
        ready, tiling = usual, self.tuning.path[0].variant.tiling
        if tiling != _ANY_TILING and 2 * work(usual.binding) >= self.tuning.work:
            ready = self.kernel.definition.ready(
                site.described, site.shared, site.device, _FP64, tiling
            )
        ready.run(site.values)
        return _Done(ready, reason, **facts)

    def _calibrated(self, site: Site, usual: Ready, state: Calibration) -> _Done:
        rehearsal, level = Rehearsal(self.kernel, site.values, self.metric), state.next_level
        while level:
            bits, scratch = self.tuning.path[level].variant.bits, rehearsal.scratch(site.values)
            places, packings = packings_for(usual.binding.program, site.snapshots, bits)
            attempt = self._attempt(usual.binding, site.device, level, places)
            attempt.run(scratch, packings, self._calls, math.inf)
            if rehearsal.error_of(scratch) <= self.tuning.tolerance:
                break
            level -= 1
        rehearsed = state.next_level - level + bool(level)
        self._state = state.after_full(level, 2 + rehearsed * _REHEARSAL_COST)
        return self._exactly(site, usual, f"a full check chose {self.variant}", check="full")

    def _sampled(self, site: Site, usual: Ready, state: Calibration) -> _Done:
        level, tolerance = state.next_level, self.tuning.tolerance
        if not level:
            self._state = state.after_sample(0, True, 1.0)
            return self._exactly(site, usual, "it has backed off")
        step = self.tuning.path[level]
        places, packings = packings_for(usual.binding.program, site.snapshots, step.variant.bits)
        attempt = self._attempts(usual.binding, site.device, level, places)
        bound = attempt.run(site.values, packings, self._calls, tolerance)
        passed = bound <= tolerance
        self._state = state.after_sample(level, passed, 1 / step.speedup + (not passed))
        if passed:
            ready = attempt.stages[0].ready or usual
            return _Done(ready, "its sample met the tolerance", level, "sample", bound)
        miss = f"may be off by {bound:.2g}" if bound < math.inf else "left its range"
        return self._exactly(site, usual, f"{step.variant} {miss}", check="sample", redone=True)

    def _run(self, site: Site, usual: Ready) -> _Done:
        if reason := self._obstacles(usual.binding, site.device):
            return self._exactly(site, usual, reason)
        if site.device != HOST and (
            not site.plan.sync or site.xp.cuda.get_current_stream().is_capturing()
        ):
            return self._exactly(site, usual, "a check would have to wait for the GPU")
        state, self._calls = self._state, self._calls + 1
        return (self._calibrated if state.in_full else self._sampled)(site, usual, state)

    def _launch(self, site: Site) -> None:
        usual = self.kernel.definition.ready(
            site.described, site.shared, site.device, _FP64, _ANY_TILING
        )
        if not (logs := open_logs()):
            self._run(site, usual)
            return
        stop = stopwatch(site.xp)
        with unrecorded():
            ready, reason, level, check, error, redone = self._run(site, usual)
        variant = str(self.tuning.path[level].variant)
        facts = ready.facts()
        facts.update(flops=usual.binding.flops, reason=reason, elapsed=stop())
        entry = TunedCall(**facts, variant=variant, check=check, error=error, redone=redone)
        for log in logs:
            log.append(entry)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        call(self.kernel.definition, args, kwargs, self._launch)

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.kernel, self.tuning, self.metric, FIRST_INTERVAL
        return Tuned, arguments, {"_state": self._state, "_calls": self._calls}

    def save(self, file: str | os.PathLike[str]) -> None:
        """As JSON, without the kernel or a metric of your own."""
        self.tuning.save(Path(file))

    @classmethod
    def load(
        cls, file: str | os.PathLike[str], kernel: Kernel, metric: Metric | None = None
    ) -> "Tuned":
        """Give `metric` if it was a function. The first call is checked in full."""
        tuning = Tuning.load(Path(file))
        if (chosen := tuning.metric or metric) is None:
            raise InputError(f"{file} was tuned for a function of your own: pass it as metric")
        if metric not in (None, chosen):
            raise InputError(f"{file} was tuned for the metric {chosen!r}, and not {metric!r}")
        check_request(kernel, tuning.tolerance, chosen)
        if (name := kernel.definition.function.__name__) != tuning.kernel:
            raise InputError(f"{file} was tuned for the kernel {tuning.kernel}, and not {name}")
        return cls(kernel, tuning, chosen, due=0)

    def plot(self, file: str | os.PathLike[str] | None = None) -> "Figure":
        """Speed against error, in a matplotlib figure, which is also saved if a file is named."""
        figure = self.tuning.figure()
        if file is not None:
            figure.savefig(file)
        return figure

    def __str__(self) -> str:
        return f"{self.tuning.table()}\nnow {self.variant}, with confidence {self.confidence:.0%}"

    def __repr__(self) -> str:
        return f"<tuned kernel {self.tuning.kernel}: {self.variant}>"


def tune(
    kernel: Kernel,
    *args: Any,
    tolerance: float,
    metric: Metric = "l2",
    knobs: Sequence[Name] = NAMES,
) -> Tuned:
    """The fastest variant that was seen to meet `tolerance` on `args`, which are not changed.

    It goes on meeting it as the data changes, as far as samples can tell. If nothing else does, it
    is the exact kernel, and `tuning.reason` says why.
    """
    check_request(kernel, tolerance, metric)
    if not isinstance(knobs, list | tuple | set):
        raise InputError(f"knobs = {knobs!r}, but it must be a list of some of {NAMES}")
    for knob in knobs:
        check_choice("each of knobs", knob, NAMES)
    found = []

    def search(site: Site) -> None:
        found.append(Search(kernel, site, float(tolerance), metric).tuning(knobs))
        needed = {step.variant.bits for step in found[0].path}
        for kept in map(derived, site.snapshots.values()):
            for bits in kept.keys() - needed:
                kept.pop(bits, None)

    with unrecorded():
        call(kernel.definition, args, {}, search)
    return Tuned(kernel, found[0], metric, due=FIRST_INTERVAL)
