"""Measuring a call's variants, and choosing the path that a tuned kernel keeps."""

import itertools
import math
import statistics
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

from scipy.special import stdtr

from hpcmix.control.metrics import Metric
from hpcmix.control.rehearsal import Rehearsal
from hpcmix.control.timing import best_tiling, compile_all, device_seconds
from hpcmix.control.tuning.approximation import Approximation
from hpcmix.control.tuning.attempt import Attempt, attempt_for, why_not_checked
from hpcmix.control.tuning.knobs import Knob, Name, knobs_for
from hpcmix.control.tuning.model import work
from hpcmix.control.tuning.outcome import Measured, Tuning
from hpcmix.control.tuning.tree import walk
from hpcmix.core.split import Split
from hpcmix.kernels.arguments import HOST
from hpcmix.kernels.blocks import blocks_by_format
from hpcmix.kernels.calling import Site, call
from hpcmix.kernels.cuda.variant import Tiling
from hpcmix.kernels.kernel import Kernel

_DRAWS = {True: 4, False: 16}  # by whether they are on the host
_UNSEEN_WEIGHT = 4  # for error that samples fail to see, since it could grow unnoticed
_WORTHWHILE, _AS_FAST = 0.97, 0.985
_HOPEFUL, _MOST_SHAPED = 1.25, 2

EXACT = Approximation()


def _usual(variant: Approximation) -> Approximation:
    return replace(variant, tiling=Tiling())


def _chance_over(tolerance: float, bounds: list[float]) -> float:
    """For the next bound, by Student's t on the logarithms of these."""
    logs = [math.log(bound) for bound in bounds if bound]
    if len(logs) < 2 or not (spread := statistics.stdev(logs) * math.sqrt(1 + 1 / len(logs))):
        return 0.0
    return float(stdtr(len(logs) - 1, (statistics.fmean(logs) - math.log(tolerance)) / spread))


class Search:
    def __init__(self, kernel: Kernel, site: Site, tolerance: float, metric: Metric) -> None:
        self._kernel, self._site, self._tolerance, self._metric = kernel, site, tolerance, metric
        self._rehearsal = Rehearsal(kernel, site.values, metric)
        self.binding = self._rehearsal.binding
        self.errors: dict[Approximation, float] = {}
        self.costs: dict[Approximation, float] = {}
        """Of those that are good enough: seconds on a GPU, and otherwise modelled work."""
        self._misses: dict[Approximation, float | None] = {EXACT: 0.0}
        """The share of calls that each would redo, or None if it is not good enough."""
        self.measure([EXACT])

    def _attempt(self, variant: Approximation) -> tuple[Attempt, list[Any]]:
        return attempt_for(self.binding, self._site, variant, self._metric, self._tolerance, {})

    def _judge(self, variant: Approximation) -> None:
        """Whether its whole result is good enough, and samples would say so too."""
        (attempt, packings), rehearsal, bounds = self._attempt(variant), self._rehearsal, []
        for seed in range(_DRAWS[self._site.device == HOST]):
            scratch = rehearsal.scratch(rehearsal.values)
            bounds.append(attempt.run(scratch, packings, seed, math.inf))
            if not seed:
                self.errors[variant] = error = rehearsal.error_of(scratch)
            if max(error, bounds[-1]) > self._tolerance:
                break
        bound = statistics.fmean(bounds)
        good = max(*bounds, bound + _UNSEEN_WEIGHT * (error - bound), error) <= self._tolerance
        self._misses[variant] = _chance_over(self._tolerance, bounds) if good else None

    def _modelled(self, variant: Approximation) -> float:
        attempt, packings = self._attempt(variant)
        attempt.run(self._rehearsal.scratch(self._rehearsal.values), packings, 0, math.inf)
        return sum(
            len(blocks.listed)
            / ready.binding.blocks
            * work(ready.binding, blocks.format, ready.split.math)
            for ready in (stage.ready for stage in attempt.stages if stage.ready)
            for blocks in blocks_by_format(ready.split, ready.binding.blocks)
        )

    def calls(self, variants: list[Approximation]) -> list[Callable[[], None]]:
        """Whole calls on scratch, as a tuned kernel makes them when its samples pass."""
        definition, seeds = self._kernel.definition, itertools.count()
        scratch = self._rehearsal.scratch(self._rehearsal.values)

        def call_of(variant: Approximation) -> Callable[[], None]:
            if _usual(variant) == EXACT:
                return partial(Kernel(definition, Split(), variant.tiling), *scratch)
            attempt, packings = self._attempt(variant)

            def launch(site: Site) -> None:
                attempt.run(site.values, packings, next(seeds), math.inf)

            return partial(call, definition, scratch, {}, launch)

        return list(map(call_of, variants))

    def measure(self, variants: list[Approximation]) -> list[float]:
        """Their costs, with the misses that they redo. It is infinite for one that is too rough."""
        for variant in variants:
            if _usual(variant) not in self._misses:  # no shape of launch changes a result
                self._judge(_usual(variant))
            self.errors[variant] = self.errors.get(_usual(variant), 0.0)
        new = [v for v in variants if v not in self.costs and self._misses[_usual(v)] is not None]
        if self._site.device == HOST or not new:  # which needs no scratch
            costs = [self._modelled(each) if each != EXACT else work(self.binding) for each in new]
        else:
            compile_all(calls := self.calls(new))
            costs = list(map(device_seconds, calls))
        for variant, cost in zip(new, costs, strict=True):
            redone = (self._misses[_usual(variant)] or 0) * self.costs.get(EXACT, 0)
            self.costs[variant] = cost + redone
        return [self.costs.get(variant, math.inf) for variant in variants]

    def cost(self, variant: Approximation) -> float | None:
        self.measure([variant])
        return self.costs.get(variant)

    def knobs(self, wanted: Collection[Name]) -> tuple[list[Knob], dict[str, str]]:
        """Those that apply, and why the others do not."""
        half = self._kernel.using(Split(fp16=1))
        overflows = "precision" in wanted and self._rehearsal.error(half) == math.inf
        found = dict(knobs_for(self.binding, self._site.snapshots, "bf16" if overflows else "fp16"))
        asked = {str(name): each for name, each in found.items() if name in wanted}
        skipped = {name: each for name, each in asked.items() if isinstance(each, str)}
        return [knob for each in asked.values() if isinstance(each, list) for knob in each], skipped

    def _shaped(self, variant: Approximation) -> Approximation:
        def seconds_with(tilings: list[Tiling]) -> list[float]:
            return self.measure([replace(variant, tiling=each) for each in tilings])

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

    def _reason(self, path: list[Approximation]) -> str:
        if len(path) > 1:
            return f"{path[-1]} is the fastest variant that was seen to meet {self._tolerance:g}"
        if len(self._misses) == 1:
            return "no approximation applies, so it is exact"
        rejected = [variant for variant, misses in self._misses.items() if misses is None]
        if len(self._misses) > 1 + len(rejected):
            return f"no approximation that meets {self._tolerance:g} is faster, so it is exact"
        if any(self.errors[variant] <= self._tolerance for variant in rejected):
            return (
                f"samples cannot vouch for {self._tolerance:g}, since errors are too uneven or "
                "results are not finite, so it is exact"
            )
        return f"no approximation meets {self._tolerance:g}, so it is exact"

    def tuning(self, wanted: Collection[Name]) -> Tuning:
        gpu, obstacle = self._site.device != HOST, why_not_checked(self.binding, self._metric)
        knobs, skipped = ([], {}) if obstacle else self.knobs(wanted)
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
            reason=f"{obstacle}, so it is exact" if obstacle else self._reason(path),
            seconds=exact if gpu else math.nan,
            work=work(self.binding),
        )
