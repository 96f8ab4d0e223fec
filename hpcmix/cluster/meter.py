"""A shard's side of a round: it sets the plan around each step, and reports what ran."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from hpcmix.control.balance.outlook import Corrected, Kept, Narrowed, Outlook, Site
from hpcmix.control.balance.rounds import Reading, Report, RoundPlan
from hpcmix.core.errors import InputError
from hpcmix.core.plan import precision
from hpcmix.core.record import Call, KernelCall, record
from hpcmix.core.split import Split

_TIGHTEST = 2.0**-53  # as an ambient rtol, this means "at least FP64"
_LOOSEST = 1e-2


def in_fp64(**settings: Any) -> AbstractContextManager[object]:
    """Whatever plan surrounds it. Only the bound by entries is as good on matrices that decay."""
    return precision(rtol=_TIGHTEST, bound="entry", split=Split(), **settings)


def _setting(site: Site, planned: float) -> float | Split:
    if isinstance(site, Narrowed):
        shares = {name: planned * getattr(site.split, name) for name in ("fp32", "fp16", "bf16")}
        return replace(site.split, **shares)
    if isinstance(site, Corrected):
        return max(site.rtol * planned, _TIGHTEST)
    if not (planned and site.sensitivity < math.inf):
        return _TIGHTEST
    return max(planned / max(site.sensitivity, planned / _LOOSEST), _TIGHTEST)


class _Step(NamedTuple):
    sites: Mapping[str, Site]
    settings: dict[str, float | Split]
    log: list[Call]
    measured: dict[str, float]

    def narrow(self, name: str, calls: list[Call]) -> float:
        if not calls and isinstance(split := self.settings.get(name), Split):
            return split.fp32 + split.fp16 + split.bf16  # the solver follows the plan by itself
        flops = sum(call.flops for call in calls)
        return sum(call.flops * (1 - call.native_share) for call in calls) / (flops or 1)

    def error(self, name: str, calls: list[Call]) -> float:
        site, setting = self.sites.get(name), self.settings.get(name)
        if isinstance(site, Narrowed):
            return float(self.measured.get(name, site.error * math.sqrt(self.narrow(name, calls))))
        if not (isinstance(site, Kept) and isinstance(setting, float)) or setting == _TIGHTEST:
            return 0.0
        # FP64's own worst-case bound may exceed the rtol that asked for it.
        return site.sensitivity * min(max((call.bound for call in calls), default=0.0), setting)


class Meter:
    """One round on shard `index` of `count`."""

    def __init__(self, plan: RoundPlan, first: Outlook, index: int, count: int) -> None:
        self._plan, self._first, self._index, self._count = plan, first, index, count
        self._steps: list[_Step] = []
        self._start = 0.0

    @property
    def may_be_undone(self) -> bool:
        return any(self._plan.loosens(self._first, kind) for kind in (Narrowed, Corrected))

    @property
    def taken(self) -> int:
        return len(self._steps)

    def goes_on(self, outlook: Outlook) -> bool:
        """Whether the next step belongs to this round."""
        same = outlook.phase == self._first.phase
        same = same and outlook.sites_among(self._count).keys() == self._plan.sites.keys()
        return same and len(self._steps) < self._plan.steps and outlook.steps_left > 0

    @contextmanager
    def step(self, outlook: Outlook, **ambient: Any) -> Iterator[dict[str, float]]:
        """Yields a dictionary for the errors measured at `Narrowed` sites. It counts if it ends."""
        self._start = self._start or time.perf_counter()
        sites = outlook.sites_among(self._count)
        settings = {
            name: _setting(site, self._plan.sites[name][self._index])
            for name, site in sites.items()
        }
        loose = {
            name: setting if isinstance(setting, Split) else (setting, "norm")
            for name, setting in settings.items()
            if setting != _TIGHTEST
        }
        scope: dict[str, Any] = {"sites": loose}
        if outlook.sites is None and loose:
            scope = {"rtol": settings[outlook.phase], "bound": "norm"}
        with in_fp64(**ambient), precision(**scope), record() as log:
            step = _Step(sites, settings, log, {})
            yield step.measured
        self._steps.append(step)
        if unknown := [name for name in step.measured if not isinstance(sites.get(name), Narrowed)]:
            raise InputError(f"the step gave an error for {unknown[0]!r}, which is not Narrowed")

    def _site_of(self, call: Call) -> str:
        if self._first.sites is None and not isinstance(call, KernelCall):
            return self._first.phase
        return call.name or "unnamed"

    def _reading(self, name: str, by_step: list[dict[str, list[Call]]]) -> Reading:
        steps, calls = len(by_step), [call for step in by_step for call in step[name]]
        errors = [
            step.error(name, ran[name]) for step, ran in zip(self._steps, by_step, strict=True)
        ]
        error = math.hypot(*errors) / math.sqrt(steps)
        if self._first.errors == "each" and math.isfinite(error):
            error = max(errors)
        most = max(calls, key=lambda call: (call.planes, -call.native_share), default=None)
        bounds = [call.bound for call in calls if not isinstance(call, KernelCall)]
        return Reading(
            seconds=sum(call.seconds for call in calls) / steps,  # waits for the GPU
            error=error,
            planes=most.planes if most else 0,
            narrow=self._steps[0].narrow(name, calls),
            flops=sum(call.flops for call in calls) / steps,
            method=most.method if most else "native",
            bound=max(bounds, default=None),
        )

    def report(self) -> Report:
        by_step: list[dict[str, list[Call]]] = [defaultdict(list) for _ in self._steps]
        for step, ran in zip(self._steps, by_step, strict=True):
            for call in step.log:
                ran[self._site_of(call)].append(call)
        names = dict.fromkeys([*self._plan.sites, *(name for ran in by_step for name in ran)])
        sites = {name: self._reading(name, by_step) for name in names}
        return Report.of(len(by_step), time.perf_counter() - self._start, sites)
