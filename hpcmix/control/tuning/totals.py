"""Totals that many indices add into, and checking them on independent samples of their inputs.

A variant adds into zeros, which are added to the caller's array only if they pass. A total has nine
such parts: four samples in FP64, four as the variant computes, and one for all the indices.

- If it is thinned, the variant's samples are its result. The exact ones are drawn apart from them,
  and each is a guess at the truth.
- If not, the last part is its result. The samples come in pairs with the same indices, and each
  pair's difference is a guess at the error.

The samples are not stratified: if they were, they could all agree, and all misjudge an edge alike.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from hpcmix.control.metrics import SAFE, Metric, error_of
from hpcmix.control.tuning.approximation import Approximation
from hpcmix.control.tuning.draws import Cut, Draw, strata
from hpcmix.core.arrays import Array, namespace, power_within, to_host
from hpcmix.core.split import Split
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.cuda.variant import Tiling
from hpcmix.kernels.kernel import kernel
from hpcmix.kernels.language import atomic_add
from hpcmix.kernels.moving import zeros
from hpcmix.kernels.program import Program
from hpcmix.kernels.ready import Stage
from hpcmix.kernels.rewrites.discarding import contended

_SAMPLES = 4
PARTS = 2 * _SAMPLES + 1

_EXACT, _ROUGH, _BOTH = slice(_SAMPLES), slice(_SAMPLES, PARTS - 1), slice(PARTS - 1)
_STANDARD_ERRORS = 2.5
_LEAST_STRATA, _PAIRED_STRIDE = 512, 256
_PLENTY_OF_STRATA, _LONGEST_RUN = 8192, 32


def why_not_thinned(binding: Binding, discard: int) -> str | None:
    if binding.total < _SAMPLES * discard * _LEAST_STRATA:
        return f"{binding.total} indices are too few for a sample to stand for them"
    return None


def _run_length(binding: Binding, stride: int) -> int:
    """Neighbours tell less, but are cheaper to read, which matters unless each runs a loop."""
    if binding.program.loops:
        return 1
    most = min(binding.total // (stride * _PLENTY_OF_STRATA), binding.extents[-1], _LONGEST_RUN)
    return power_within(most)


def _result(parts: Sequence[Any], thinned: bool, stride: int) -> Any:
    """This and the next take arrays, or a kernel's values."""
    return stride // _SAMPLES * reduce(operator.add, parts[_ROUGH]) if thinned else parts[-1]


def _estimates(parts: Sequence[Any], thinned: bool, stride: int) -> tuple[Any, list[Any]]:
    """The result, and the guesses at the truth."""
    parts = [part.astype(float) for part in parts]
    result, pairs = _result(parts, thinned, stride), zip(parts[_EXACT], parts[_ROUGH], strict=True)
    return result, [stride * a if thinned else result + stride * (a - b) for a, b in pairs]


@kernel(over="out")
def _add_squares(at: Any, out: Any, parts: Any, thinned: bool, stride: Any, sums: Any) -> None:
    result, guesses = _estimates([parts[n, at] for n in range(PARTS)], thinned, stride)
    truth = reduce(operator.add, guesses) / _SAMPLES
    spread = reduce(operator.add, ((guess - truth) ** 2 for guess in guesses))
    squares = (result - truth) ** 2, spread, truth**2, (out[at] + truth) ** 2
    for place, square in enumerate(squares):
        atomic_add(sums, place, square)


@kernel
def _add(at: Any, out: Any, parts: Any, thinned: bool, stride: Any) -> None:
    out[at] += _result([parts[n, at] for n in range(PARTS)], thinned, stride)


def _bound(gap: float, spread: float) -> float:
    """From the distance to the guesses' mean, and the sum of their own squared distances to it."""
    return gap + _STANDARD_ERRORS * math.sqrt(spread / (_SAMPLES * (_SAMPLES - 1)))


class _Total:
    def __init__(self, device: int, thinned: bool, stride: int) -> None:
        self._thinned, self._stride, exactly = thinned, stride, (device, Split(), Tiling())
        self._squares = Stage(lambda values: _add_squares.bind(*values), *exactly)
        self._add = Stage(lambda values: _add.bind(*values), *exactly)

    def _arguments(self, out: Array, parts: Array) -> list[Any]:
        arrays = (out, parts) if out.ndim else (out[None], parts[:, None])
        return [*arrays, self._thinned, self._stride]

    def queue(self, out: Array, parts: Array) -> Array:
        self._squares([*self._arguments(out, parts), sums := namespace(parts).zeros(4)])
        return sums

    def l2_bound(self, out: Array, sums: Array) -> float:
        gap, spread, added, held = map(float, to_host(sums).tolist())
        if not (1 / SAFE < added < SAFE and held > 1 / SAFE and gap + spread < SAFE):
            return math.inf
        unseen = self._stride if out.dtype.kind == "i" else 0  # one count that no sample drew
        return (_bound(math.sqrt(gap), spread) + unseen) / math.sqrt(min(added, held))

    def users_bound(self, metric: Metric, out: Array, parts: Array) -> float:
        if not np.isfinite(found := to_host(parts).reshape(PARTS, -1)).all():
            return math.inf
        result, guesses = _estimates(list(found), self._thinned, self._stride)
        truth, bounds = np.mean(guesses, axis=0), []
        for start in (0, to_host(out).ravel()):
            gap, *others = (error_of(metric, start + x, start + truth) for x in (result, *guesses))
            bounds.append(_bound(gap, math.hypot(*others) ** 2))
        return max(bounds)

    def add(self, out: Array, parts: Array) -> None:
        self._add(self._arguments(out, parts))


class _Sampling(NamedTuple):
    totals: tuple[int, ...]
    parts: slice
    seeds: slice


class Totals:
    def __init__(
        self,
        binding: Binding,
        program: Program,
        device: int,
        variant: Approximation,
        metric: Metric | None,
    ) -> None:
        """`program` is the binding's, with its inputs packed. With no metric nothing is checked."""
        self._program, self._metric, keep = binding.program, metric, variant.discard
        self.thinned = thinned = () if why_not_thinned(binding, keep) else contended(binding, keep)
        rounded = variant.narrowed or program is not binding.program
        paired = tuple(at for at in program.totals if metric and rounded and at not in thinned)
        self._checked = thinned + paired if metric else ()
        stride = _SAMPLES * keep if thinned else min(_PAIRED_STRIDE, binding.total // _LEAST_STRATA)
        self._totals = {at: _Total(device, at in thinned, stride) for at in program.totals}

        samplings = [
            _Sampling(thinned, _ROUGH, _ROUGH),
            _Sampling(paired, _ROUGH, _EXACT),
            _Sampling(self._checked, _EXACT, _EXACT),
        ]
        if metric and not rounded:
            samplings = [_Sampling(thinned, _BOTH, _BOTH)]
        run, self._draws = _run_length(binding, stride), list[tuple[_Sampling, Draw]]()
        cut = Cut(strata(binding, stride, run), stride, run, stratified=False)
        tiling = variant.tiling if thinned and any(variant.tiling) else Tiling(width=min(run, 8))
        for each in (each for each in samplings if each.totals):
            source, way = (
                (program, variant) if each.parts == _ROUGH else (binding.program, Approximation())
            )
            draw = Draw(binding, source, each.totals, device, replace(way, tiling=tiling), cut)
            self._draws.append((each, draw))
        self.stages = [stage for _, draw in self._draws for stage in draw.stages]

    def room(self, values: Sequence[Any]) -> dict[int, Array]:
        """The parts of each total."""
        return {at: zeros(values[at], (PARTS, *values[at].shape)) for at in self._totals}

    def queue(self, given: list[Any], seeds: Array) -> list[Array]:
        """Make the adds that are kept, and those that check them.

        `given` are the values as they were before the call, the packed arrays, and the parts.
        """
        own, count = len(self._program.signature.arguments), len(self._totals)
        values, parts = given[:own], dict(zip(self._totals, given[-count:], strict=True))
        for (totals, which, drawn), draw in self._draws:
            arguments = self._program.replaced(values, {at: parts[at][which] for at in totals})
            arguments += given[own:-count] * (which == _ROUGH)
            draw(arguments, seeds[drawn], draw.rows(values, len(seeds[drawn])))
        summed = self._checked if self._metric == "l2" else ()
        return [self._totals[at].queue(values[at], parts[at]) for at in summed]

    def bound(self, values: list[Any], parts: dict[int, Array], queued: list[Array]) -> float:
        bounds = [0.0]
        for at, sums in zip_longest(self._checked, queued):
            total = self._totals[at]
            if callable(self._metric):
                bounds.append(total.users_bound(self._metric, values[at], parts[at]))
            else:
                bounds.append(total.l2_bound(values[at], sums))
        return max(bounds)

    def add(self, values: Sequence[Any], parts: dict[int, Array]) -> None:
        for at, total in self._totals.items():
            total.add(values[at], parts[at])
