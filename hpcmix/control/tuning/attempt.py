"""Running a variant so that it can be taken back, and bounding its error meanwhile."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, cast

from hpcmix.control.metrics import Metric
from hpcmix.control.tuning.approximation import Approximation
from hpcmix.control.tuning.draws import seeds_for
from hpcmix.control.tuning.estimate import why_not_estimated
from hpcmix.control.tuning.results import LEAST_INDICES, ResultCheck
from hpcmix.control.tuning.totals import PARTS, Totals
from hpcmix.core.arrays import Array, on_gpu
from hpcmix.core.devices import require_cupy
from hpcmix.core.errors import AccuracyError
from hpcmix.core.snapshot import Snapshot
from hpcmix.kernels.arguments import HOST
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.calling import Site
from hpcmix.kernels.cuda.graphs import Chain
from hpcmix.kernels.cuda.streams import side_stream
from hpcmix.kernels.moving import copied, restore, zeros
from hpcmix.kernels.program import Program
from hpcmix.kernels.ready import Stage
from hpcmix.kernels.rewrites.alarm import alarmed, watched_formats
from hpcmix.kernels.rewrites.discarding import without
from hpcmix.kernels.rewrites.fusion import fused, why_not_fused
from hpcmix.kernels.rewrites.packing import packed, packing_of, why_not_packed
from hpcmix.kernels.rewrites.sampling import why_not_sampled

_URGENT = -1  # so that a sample does not wait for the whole launch


def why_not_checked(binding: Binding, metric: Metric) -> str | None:
    program = binding.program
    if (program.results or metric == "max") and (reason := why_not_estimated(metric)):
        return reason
    if binding.total < LEAST_INDICES:
        return f"with under {LEAST_INDICES} indices, a sample costs more than it could save"
    for at in program.totals:
        if metric in ("mismatch", "mean_relative"):
            return f"a sample of the adds to {program.name_of(at)} cannot vouch for its {metric}"
        if math.prod(binding.values[at].shape) * PARTS > binding.total:
            return f"{program.name_of(at)} has over 1/{PARTS} as many entries as there are indices"
    reason = why_not_sampled(program)
    return reason and f"{reason}, so no sample can stand for it"


def why_not_suited(binding: Binding, variant: Approximation) -> str | None:
    """For a call that is unlike the one that was tuned."""
    if variant.fused and len(variant.fuse) != binding.program.rank:
        return f"it was tuned for an index with {len(variant.fuse)} axes"
    return why_not_fused(binding.program) if variant.fused else None


def _packings_for(
    program: Program, snapshots: dict[int, Snapshot], bits: int
) -> tuple[tuple[int, ...], list[Array]]:
    """The places of the arrays that are packed, and the arguments that stand in for them."""
    if not (bits and snapshots):
        return (), []
    fit = (at for at in snapshots if not why_not_packed(program, at, bits))
    found = {at: packing for at in fit if (packing := packing_of(snapshots[at], bits))}
    return tuple(found), [part for packing in found.values() for part in packing]


def _beside(device: int) -> AbstractContextManager[Any]:
    """A stream that starts from where the current one now is."""
    if device == HOST:
        return nullcontext()
    side, fork = side_stream(device, 0, _URGENT), require_cupy().cuda.Event(disable_timing=True)
    fork.record()
    side.wait_event(fork)
    return cast(AbstractContextManager[Any], side)


class Attempt:
    """For calls with the layouts of the first. With no metric nothing is checked."""

    def __init__(
        self,
        binding: Binding,
        device: int,
        variant: Approximation,
        packed_arrays: tuple[int, ...],
        metric: Metric | None,
        tolerance: float,
    ) -> None:
        self._program, self._device = binding.program, device
        program = packed(binding.program, packed_arrays, variant.bits)
        self._totals, self._results = None, None
        if program.totals:
            self._totals = Totals(binding, program, device, variant, metric)
            self._queue_totals = Chain(self._totals.queue)
        lossy = variant.narrowed or variant.fused or packed_arrays
        if metric and lossy and program.results:
            self._results = ResultCheck(binding, program, device, variant, metric, tolerance)
            self._queue_results = Chain(self._results.queue)
        self._alarmed = bool(self._results and watched_formats(program))
        self._quiet: list[Array] = []
        """Alarms that no call is using."""
        self._changed = [
            at
            for at in program.results
            if program.uses(at) != {"store"}
            or (program.owned(at) and not program.has_fixed_places(at))
        ]
        main = without(fused(program, variant.fuse), self._totals.thinned if self._totals else ())
        main = alarmed(main) if self._alarmed else main
        self._main = Stage.of(main, device, variant.split, variant.tiling) if main.written else None
        checks = [stage for each in (self._totals, self._results) if each for stage in each.stages]
        self.stages = [self._main, *checks] if self._main else checks
        """All that a run launches."""

    def _launch(self, values: list[Any], parts: dict[int, Array], more: list[Array]) -> None:
        if self._main:
            own = {at: each[-1, ...] for at, each in parts.items()}
            self._main((self._program.replaced(values, own) if own else values) + more)

    def _results_bound(
        self, check: ResultCheck, launch: Callable[[], None], given: list[Any], seeds: Array
    ) -> float:
        """The sample runs beside the launch. Long thread blocks would keep it waiting for room."""
        side, early = _beside(self._device), self._program.loops
        if not early:
            launch()
        with side:
            queued = self._queue_results(given, seeds)
        if early:
            launch()
        with side:
            return check.bound(queued)

    def _bound(
        self,
        values: list[Any],
        before: list[Any],
        packings: list[Array],
        parts: dict[int, Array],
        seeds: Array,
    ) -> float:
        bound, alarm = 0.0, [self._quiet_alarm(seeds)] if self._alarmed else []
        launch = partial(self._launch, values, parts, packings + alarm)
        if self._results:
            bound = self._results_bound(self._results, launch, before + packings, seeds)
        else:
            launch()
        if self._totals:
            queued = self._queue_totals([*before, *packings, *parts.values()], seeds)
            bound = max(bound, self._totals.bound(before, parts, queued))
        if alarm and alarm[0].item():
            return math.inf
        self._quiet.extend(alarm)
        return bound

    def _quiet_alarm(self, like: Array) -> Array:
        try:
            return self._quiet.pop()
        except IndexError:
            return zeros(like, (1,), bool)

    def run(self, values: list[Any], packings: list[Array], seed: int, allowed: float) -> float:
        """A bound on the error. Unless it is `allowed`, the exact kernel can be run as if first."""
        starts = {at: copied(values[at], on_gpu(values[at])) for at in self._changed}
        before = self._program.replaced(values, starts) if starts else values
        parts, bound = self._totals.room(values) if self._totals else {}, math.nan
        try:
            bound = self._bound(values, before, packings, parts, seeds_for(self._device, seed))
        except AccuracyError:  # a scalar does not fit the format
            bound = math.inf
        finally:
            if not bound <= allowed:
                for at, start in starts.items():
                    restore(values[at], start)
        if self._totals and bound <= allowed:
            self._totals.add(values, parts)
        return bound


Kept = dict[tuple[int, ...], Attempt]
"""One variant's attempts, by the places of the arrays that are packed."""


def attempt_for(
    binding: Binding,
    site: Site,
    variant: Approximation,
    metric: Metric | None,
    tolerance: float,
    kept: Kept,
) -> tuple[Attempt, list[Array]]:
    """With the packed arrays that it takes. A new one is added to those that are `kept`."""
    places, packings = _packings_for(binding.program, site.snapshots, variant.bits)
    if places not in kept:
        kept[places] = Attempt(binding, site.device, variant, places, metric, tolerance)
    return kept[places], packings
