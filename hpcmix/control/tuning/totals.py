"""Totals that many indices add into, and checking them on independent samples of their inputs.

A variant adds into zeros, which are added to the caller's array only if they pass. Four samples in
FP64 each estimate the true total. If no adds were discarded, the same samples are also run as the
variant does, and estimate its difference from the truth, which is far less noisy.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcmix.control.metrics import Metric, error_of
from hpcmix.control.tuning.approximation import Approximation
from hpcmix.control.tuning.draws import Draw, strata
from hpcmix.core.arrays import Array, namespace, to_host
from hpcmix.core.split import Split
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.cuda.variant import Tiling
from hpcmix.kernels.ir import walk
from hpcmix.kernels.kernel import kernel
from hpcmix.kernels.language import atomic_add
from hpcmix.kernels.moving import zeros
from hpcmix.kernels.program import Program
from hpcmix.kernels.ready import Stage
from hpcmix.kernels.rewrites.discarding import contended

_SAMPLES = 4
_STANDARD_ERRORS = 2.5
_LEAST_STRATA, _LONGEST_RUN, _PAIRED_STRIDE = 512, 64, 256
_SAFE = 1e250


def why_not_thinned(binding: Binding, discard: int) -> str | None:
    if binding.total < _SAMPLES * discard * _LEAST_STRATA:
        return f"{binding.total} indices are too few for a sample to stand for them"
    return None


def _run_length(binding: Binding, stride: int) -> int:
    """Neighbours are cheaper to read, which matters unless each has a loop to run."""
    if any(node.op == "loop" for node in walk(binding.program.body)):
        return 1
    most = min(binding.total // (stride * _LEAST_STRATA), binding.extents[-1], _LONGEST_RUN)
    return 1 << max(most, 1).bit_length() - 1


def _estimates(parts: Sequence[Any], weight: Any, stride: Any) -> tuple[Any, list[Any]]:
    """The result, and each sample's guess at the truth. For arrays, or for a kernel's values."""
    ours, *sampled = (part.astype(float) for part in parts)
    exact, rough, result = sampled[:_SAMPLES], sampled[_SAMPLES:], weight * ours
    if not rough:
        return result, [stride * each for each in exact]
    return result, [result + stride * (a - b) for a, b in zip(exact, rough, strict=True)]


@kernel(over="start")
def _add_squares(at: Any, start: Any, parts: Any, facts: tuple[int, int, int], sums: Any) -> None:
    count, weight, stride = facts
    result, guesses = _estimates([parts[n, at] for n in range(count)], weight, stride)
    truth = sum(guesses[1:], guesses[0]) / _SAMPLES
    spread = sum((guess - truth) ** 2 for guess in guesses)
    squares = (result - truth) ** 2, spread, truth**2, (start[at] + truth) ** 2
    for place, square in enumerate(squares):
        atomic_add(sums, place, square)


@kernel
def _add(at: Any, parts: Any, weight: Any, out: Any) -> None:
    out[at] += weight * parts[0, at]


def _bound(gap: float, spread: float) -> float:
    """From the distance to the guesses' mean, and the sum of their own squared distances to it."""
    return gap + _STANDARD_ERRORS * math.sqrt(spread / (_SAMPLES * (_SAMPLES - 1)))


class _Total:
    def __init__(self, device: int, weight: int, stride: int, parts: int) -> None:
        self.facts, exactly = (parts, weight, stride), (device, Split(), Tiling())
        self._squares = Stage(lambda values: _add_squares.bind(*values), *exactly)
        self._add = Stage(lambda values: _add.bind(*values), *exactly)

    def l2_bound(self, out: Array, parts: Array) -> float:
        sums = namespace(parts).zeros(4)
        self._squares(
            [out, parts, self.facts, sums]
            if out.ndim
            else [out[None], parts[:, None], self.facts, sums]
        )
        gap, spread, added, held = to_host(sums).tolist()
        if not (1 / _SAFE < added < _SAFE and held > 1 / _SAFE and gap + spread < _SAFE):
            return math.inf
        unseen: int = self.facts[2] * (out.dtype.kind == "i")  # one count that no sample drew
        return (_bound(math.sqrt(gap), spread) + unseen) / math.sqrt(min(added, held))

    def users_bound(self, metric: Metric, out: Array, parts: Array) -> float:
        if not np.isfinite(found := to_host(parts)).all():
            return math.inf
        result, guesses = _estimates(list(found.reshape(len(found), -1)), *self.facts[1:])
        truth, bounds = np.mean(guesses, axis=0), []
        for start in (0, to_host(out).ravel()):
            gap, *others = (error_of(metric, start + x, start + truth) for x in (result, *guesses))
            bounds.append(_bound(gap, math.hypot(*others) ** 2))
        return max(bounds)

    def add(self, out: Array, parts: Array) -> None:
        self._add(
            [parts, self.facts[1], out] if out.ndim else [parts[:, None], self.facts[1], out[None]]
        )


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
        self.thinned = () if why_not_thinned(binding, keep) else contended(binding, keep)
        rounded = variant.narrowed or program is not binding.program
        paired = tuple(at for at in program.totals if rounded and at not in self.thinned)
        stride = min(_PAIRED_STRIDE, binding.total // _LEAST_STRATA)
        stride = _SAMPLES * keep if self.thinned else stride
        run = _run_length(binding, stride)
        tiling = (
            variant.tiling if self.thinned and any(variant.tiling) else Tiling(width=min(run, 8))
        )

        def draw(program: Program, wanted: tuple[int, ...], split: Split, stride: int) -> Draw:
            where = device, split, tiling
            return Draw(program, wanted, where, strata(binding, stride, run), stride, run)

        # Each of these fills the part at its place, with the seed that it names.
        self._draws: list[tuple[int, int, tuple[int, ...], Draw, bool]] = []
        if self.thinned:
            self._draws.append(
                (0, 0, self.thinned, draw(program, self.thinned, variant.split, keep), True)
            )
        self._checked = (*self.thinned, *paired) if metric else ()
        for first, wanted, rough in (1, self._checked, False), (1 + _SAMPLES, paired, True):
            if wanted and metric:
                each = draw(
                    *(
                        (program, wanted, variant.split)
                        if rough
                        else (binding.program, wanted, Split())
                    ),
                    stride,
                )
                self._draws += [(first + n, 1 + n, wanted, each, rough) for n in range(_SAMPLES)]
        self.stages = [each.stage for _, _, _, each, _ in self._draws]
        self._totals = {
            at: _Total(
                device,
                keep if at in self.thinned else 1,
                stride,
                1 + sum(place > 0 and at in wanted for place, _, wanted, *_ in self._draws),
            )
            for at in program.totals
        }

    def room(self, values: Sequence[Any]) -> dict[int, Array]:
        """The parts of each total. The first is the variant's own."""
        return {
            at: zeros(values[at], (t.facts[0], *values[at].shape)) for at, t in self._totals.items()
        }

    def bound(
        self, values: list[Any], packings: list[Any], parts: dict[int, Array], seed: int
    ) -> float:
        """Make the adds that are kept, and check. `values` are as they were before the call."""
        for place, offset, wanted, draw, rough in self._draws:
            given = self._program.replaced(values, {at: parts[at][place, ...] for at in wanted})
            draw(given + packings * rough, seed + offset, draw.rows(values))
        bounds = [
            self._totals[at].l2_bound(values[at], parts[at])
            if self._metric == "l2"
            else self._totals[at].users_bound(self._metric or "l2", values[at], parts[at])
            for at in self._checked
        ]
        return max(bounds, default=0.0)

    def add(self, values: Sequence[Any], parts: dict[int, Array]) -> None:
        for at, total in self._totals.items():
            total.add(values[at], parts[at])
