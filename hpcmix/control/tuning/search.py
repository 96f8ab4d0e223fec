"""Measuring a call's variants, and choosing the path that a tuned kernel keeps."""

import itertools
import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from hpcmix.control.metrics import Metric
from hpcmix.control.rehearsal import Rehearsal
from hpcmix.control.timing import best_tiling, device_seconds
from hpcmix.control.tuning.approximation import Approximation
from hpcmix.control.tuning.attempt import Attempt, packings_for, why_not_checked
from hpcmix.control.tuning.knobs import Knob, Name, knobs_for
from hpcmix.control.tuning.model import work
from hpcmix.control.tuning.outcome import Measured, Tuning
from hpcmix.control.tuning.tree import walk
from hpcmix.core.split import Split
from hpcmix.kernels.arguments import HOST
from hpcmix.kernels.calling import Site
from hpcmix.kernels.cuda.variant import Tiling
from hpcmix.kernels.kernel import Kernel

_DRAWS = 3
_MARGIN = 1.05  # on a sample's bound, which differs from draw to draw
_UNSEEN_WEIGHT = 4  # for error that samples fail to see, since it could grow unnoticed
_WORTHWHILE, _AS_FAST = 0.97, 0.985
_HOPEFUL, _MOST_SHAPED = 1.25, 2

EXACT = Approximation()


class Search:
    def __init__(self, kernel: Kernel, site: Site, tolerance: float, metric: Metric) -> None:
        self._kernel, self._site, self._tolerance, self._metric = kernel, site, tolerance, metric
        self._rehearsal = Rehearsal(kernel, site.values, metric)
        self.binding = self._rehearsal.binding
        self.errors: dict[Approximation, float] = {}
        self.costs: dict[Approximation, float] = {}
        """Of those that are good enough: seconds on a GPU, and otherwise modelled work."""
        self._good: dict[Approximation, bool] = {EXACT: True}

    def _attempt(self, variant: Approximation) -> tuple[Attempt, list[Any]]:
        places, packings = packings_for(self.binding.program, self._site.snapshots, variant.bits)
        settings = self._site.device, variant, places, self._metric, self._tolerance
        return Attempt(self.binding, *settings), packings

    def judged(self, variant: Approximation) -> bool:
        """Whether its whole result is good enough, and samples would say so too."""
        (attempt, packings), rehearsal, bounds = self._attempt(variant), self._rehearsal, []
        for seed in range(_DRAWS):
            scratch = rehearsal.scratch(rehearsal.values)
            bounds.append(attempt.run(scratch, packings, seed, math.inf))
            if not seed:
                self.errors[variant] = error = rehearsal.error_of(scratch)
            unseen = _UNSEEN_WEIGHT * max(error - max(bounds), 0)
            if not (error <= self._tolerance and _MARGIN * max(bounds) <= self._tolerance):
                return False
        return max(bounds) + unseen <= self._tolerance

    def _cost(self, variant: Approximation) -> float:
        scratch, cpu = self._rehearsal.scratch(self._rehearsal.values), self._site.device == HOST
        if replace(variant, tiling=Tiling()) == EXACT:
            exact = Kernel(self._kernel.definition, Split(), variant.tiling)
            return work(self.binding) if cpu else device_seconds(lambda: exact(*scratch))
        (attempt, packings), seeds = self._attempt(variant), itertools.count()
        if not cpu:
            return device_seconds(lambda: attempt.run(scratch, packings, next(seeds), math.inf))
        attempt.run(scratch, packings, 0, math.inf)
        return sum(
            share * work(ready.binding, format, ready.math)
            for ready in (stage.ready for stage in attempt.stages if stage.ready)
            for format, share in ready.shares.items()
        )

    def cost(self, variant: Approximation) -> float | None:
        """None if it is not good enough, which no shape of launch changes."""
        if (usual := replace(variant, tiling=Tiling())) not in self._good:
            self._good[usual] = self.judged(usual)
        self.errors[variant] = self.errors.get(usual, 0.0)
        if self._good[usual] and variant not in self.costs:
            self.costs[variant] = self._cost(variant)
        return self.costs.get(variant)

    def knobs(self, wanted: Collection[Name]) -> tuple[list[Knob], dict[str, str]]:
        """Those that apply, and why the others do not."""
        overflows = self._rehearsal.error(self._kernel.using(Split(fp16=1))) == math.inf
        found = dict(knobs_for(self.binding, self._site.snapshots, "bf16" if overflows else "fp16"))
        asked = {str(name): each for name, each in found.items() if name in wanted}
        skipped = {name: each for name, each in asked.items() if isinstance(each, str)}
        return [knob for each in asked.values() if isinstance(each, list) for knob in each], skipped

    def _shaped(self, variant: Approximation) -> Approximation:
        def seconds_with(tiling: Tiling) -> float:
            return self.cost(replace(variant, tiling=tiling)) or math.inf

        return replace(variant, tiling=best_tiling(self.costs[variant], seconds_with)[0])

    def _path(self, knobs: list[Knob], shape: bool) -> list[Approximation]:
        costs, walked = self.costs, walk(EXACT, knobs, self.cost)
        hopeful = sorted(costs.keys() - {EXACT}, key=costs.__getitem__)[:_MOST_SHAPED]
        hopeful = [each for each in hopeful if costs[each] <= _HOPEFUL * min(costs.values())]
        shaped = {each: self._shaped(each) if shape else each for each in (EXACT, *hopeful)}
        least, path = min(costs[each] for each in shaped.values()), [shaped[EXACT]]
        as_fast = (each for each in costs if costs[each] * _AS_FAST <= least)
        best = min(as_fast, key=lambda each: (self.errors[each], costs[each]))
        if costs[best] > _WORTHWHILE * costs[path[0]]:
            return path
        for step in walked[1:]:
            step = shaped.get(step, step)
            gains = costs[best] / _WORTHWHILE < costs[step] < _WORTHWHILE * costs[path[-1]]
            if gains and self.errors[step] <= self.errors[best]:
                path.append(step)
        return [*path, best]

    def _reason(self, path: list[Approximation], knobs: list[Knob]) -> str:
        if len(path) > 1:
            return f"{path[-1]} is the fastest variant that was seen to meet {self._tolerance:g}"
        if not knobs:
            return "no approximation applies, so it is exact"
        if sum(self._good.values()) > 1:
            return f"no approximation that meets {self._tolerance:g} is faster, so it is exact"
        if (
            min(
                error for variant, error in self.errors.items() if not self._good.get(variant, True)
            )
            <= self._tolerance
        ):
            return (
                f"samples cannot vouch for {self._tolerance:g}, since errors are too uneven or "
                "results are not finite, so it is exact"
            )
        return f"no approximation meets {self._tolerance:g}, so it is exact"

    def tuning(self, wanted: Collection[Name]) -> Tuning:
        gpu, obstacle = self._site.device != HOST, why_not_checked(self.binding, self._metric)
        knobs, skipped = ([], {}) if obstacle else self.knobs(wanted)
        self.cost(EXACT)
        path = self._path(knobs, shape=gpu and "shape" in wanted and self.binding.total > 0)
        exact = self.costs[path[0]]
        trials = {
            variant: Measured(
                variant, error, exact / cost if (cost := self.costs.get(variant, math.nan)) else 1.0
            )
            for variant, error in self.errors.items()
        }
        return Tuning(
            kernel=self.binding.program.name,
            tolerance=self._tolerance,
            metric=self._metric if isinstance(self._metric, str) else None,
            path=tuple(trials[variant] for variant in path),
            trials=tuple(trials.values()),
            skipped=skipped,
            reason=f"{obstacle}, so it is exact" if obstacle else self._reason(path, knobs),
            seconds=exact if gpu else math.nan,
            work=work(self.binding),
        )
