"""`hpcmix.tune`, and the kernel that it gives."""

import math
import os
from collections.abc import Hashable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from hpcmix.control.metrics import Metric
from hpcmix.control.rehearsal import Rehearsal, check_request
from hpcmix.control.tuning.calibration import FIRST_INTERVAL, Calibration
from hpcmix.control.tuning.knobs import NAMES, Name
from hpcmix.control.tuning.outcome import Tuning
from hpcmix.control.tuning.route import TOO_SMALL, Route
from hpcmix.control.tuning.search import Search
from hpcmix.core.checks import check_choice
from hpcmix.core.errors import InputError, StorageError
from hpcmix.core.record import TunedCall, open_logs, stopwatch, unrecorded
from hpcmix.core.snapshot import derived
from hpcmix.core.split import Split
from hpcmix.kernels.arguments import HOST, Described, layouts_of
from hpcmix.kernels.calling import Site, call
from hpcmix.kernels.kernel import Kernel
from hpcmix.kernels.ready import Ready, facts, ready
from hpcmix.kernels.signature import Overlaps

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FP64, _KEPT = Split(), 64
_REHEARSAL_COST = 2.0  # of a variant beside the exact kernel, in exact calls


class _Done(NamedTuple):
    reason: str
    level: int = 0
    check: Literal["sample", "full"] | None = None
    error: float = 0.0
    redone: bool = False


def _why_not_waited_for(site: Site) -> str | None:
    if site.plan.sync and not site.xp.cuda.get_current_stream().is_capturing():
        return None
    return "a check would have to wait for the GPU"


class Tuned:
    """A kernel that checks every call on a sample, redoes those that miss, and backs off."""

    def __init__(self, kernel: Kernel, tuning: Tuning, metric: Metric, due: int) -> None:
        self.kernel, self.tuning, self.metric = kernel, tuning, metric
        top = len(tuning.path) - 1
        self._state, self._calls = Calibration(top, top, top, due, passes=int(due > 0)), 0
        self._routes, self._route_of = dict[Hashable, Route](), lru_cache(_KEPT)(self._route)

    @property
    def variant(self) -> str:
        """The one in use now."""
        return str(self.tuning.path[self._state.level].variant)

    @property
    def confidence(self) -> float:
        """That 95% of calls like the recent ones meet the tolerance, by full checks alone."""
        return self._state.confidence

    def _route(
        self, bind: Any, described: Described, shared: Overlaps, device: int
    ) -> tuple[Route, Ready | None]:
        """With the exact launch if there is no choice. `bind` changes if the kernel does."""
        binding = bind(described, shared)
        if len(self._routes) > _KEPT:
            self._routes.clear()
        key = binding.program, layouts_of(binding.values), device
        if not (route := self._routes.get(key)):
            route = self._routes[key] = Route(binding, device, self.tuning, self.metric)
        return route, ready(binding, device, _FP64, route.tiling) if route.obstacle else None

    def _exactly(self, site: Site, route: Route, done: _Done) -> _Done:
        settings = site.described, site.shared, site.device, _FP64, route.tiling
        self.kernel.definition.ready(*settings).run(site.values)
        return done

    def _calibrated(self, site: Site, route: Route, state: Calibration) -> _Done:
        exact = Kernel(self.kernel.definition, _FP64, route.tiling)
        rehearsal, level = Rehearsal(exact, site.values, self.metric), state.next_level
        on_scratch = Route(rehearsal.binding, site.device, self.tuning, self.metric)
        while level:
            attempt, packings = on_scratch.attempt(site, level)
            attempt.run(scratch := rehearsal.scratch(site.values), packings, self._calls, math.inf)
            if rehearsal.error_of(scratch) <= self.tuning.tolerance:
                break
            level -= 1
        rehearsed = state.next_level - level + bool(level)
        self._state = state.after_full(level, 2 + rehearsed * _REHEARSAL_COST)
        return self._exactly(site, route, _Done(f"a full check chose {self.variant}", check="full"))

    def _sampled(self, site: Site, route: Route, state: Calibration) -> _Done:
        level, tolerance = state.next_level, self.tuning.tolerance
        if not level or (cost := route.cost(site, level)) >= 1:
            self._state = state.after_sample(0, True, 1.0)
            return self._exactly(site, route, _Done(TOO_SMALL if level else "it has backed off"))
        step, (attempt, packings) = self.tuning.path[level], route.attempt(site, level)
        bound = attempt.run(site.values, packings, self._calls, tolerance)
        passed = bound <= tolerance
        self._state = state.after_sample(level, passed, cost + (not passed))
        if passed:
            return _Done("its sample met the tolerance", level, "sample", bound)
        miss = f"may be off by {bound:.2g}" if bound < math.inf else "left its range"
        return self._exactly(site, route, _Done(f"{step.variant} {miss}", 0, "sample", redone=True))

    def _run(self, site: Site, route: Route) -> _Done:
        if reason := route.obstacle or (site.device != HOST and _why_not_waited_for(site)):
            return self._exactly(site, route, _Done(reason))
        state, self._calls = self._state, self._calls + 1
        return (self._calibrated if state.in_full else self._sampled)(site, route, state)

    def _launch(self, site: Site) -> None:
        bind = self.kernel.definition.bind
        route, exact = self._route_of(bind, site.described, site.shared, site.device)
        if not (logs := open_logs()):
            if exact:
                return exact.run(site.values)
            self._run(site, route)
            return
        stop = stopwatch(site.xp)
        with unrecorded():
            reason, level, check, error, redone = self._run(site, route)
        variant = self.tuning.path[level].variant
        about = facts(bind(site.described, site.shared), site.device, variant.split)
        about.update(variant=str(variant), check=check, error=error, redone=redone)
        entry = TunedCall(**about, reason=reason, elapsed=stop())
        for log in logs:
            log.append(entry)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        call(self.kernel.definition, args, kwargs, self._launch)

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.kernel, self.tuning, self.metric, FIRST_INTERVAL
        return Tuned, arguments, {"_state": self._state, "_calls": self._calls}

    def _purpose(self) -> list[Any]:
        return [self.tuning.kernel, self.tuning.tolerance, self.tuning.metric]

    def progress(self) -> dict[str, Any]:
        """What a checkpoint holds of it, as JSON values."""
        state = {"calibration": self._state._asdict(), "calls": self._calls}
        return state | {"purpose": self._purpose(), "tuning": self.tuning.model_dump_json()}

    def go_on_from(self, progress: dict[str, Any]) -> None:
        """Unless it is another's. The device may differ, so the next call is checked in full."""
        if progress["purpose"] == self._purpose():
            self.tuning = Tuning.model_validate_json(progress["tuning"])
            self._state = Calibration(**progress["calibration"])._replace(due=0)
            self._calls = progress["calls"]
            self._routes, self._route_of = {}, lru_cache(_KEPT)(self._route)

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
        try:
            if file is not None:
                figure.savefig(file)
        except OSError as error:
            raise StorageError(f"{file} cannot be written: {error.strerror}") from error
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
    **kwargs: Any,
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
        call(kernel.definition, args, kwargs, search)
    return Tuned(kernel, found[0], metric, due=FIRST_INTERVAL)
