"""SP2 purification (Niklasson, 2002): the projector on a Hermitian matrix's lowest states.

The spectrum is mapped into [0, 1], reversed. Each step then takes X to X² or to I - (I - X)²,
whichever brings the trace nearer the number of occupied states. The iterate Z is kept as X or as
I - X, so that a step is one symmetric product and at most a change to the diagonal.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import hpcmix
from hpcmix import RowMatrix
from hpcmix.solvers.probes import spectral_bound

_MOST_STEPS = 170  # about 11 resolve each decade of the width over the gap, and FP64 has 15
_PADDING = 1e-3  # keeps rounding errors from pushing an eigenvalue out of [0, 1]
_NARROW = 0.07  # a standard deviation of the mapped spectrum; an even spread has 0.29
_SETTLED = 1e-3  # below this, the residual falls quadratically until it meets the noise


class Step(NamedTuple):
    """Y was Z, or I - Z if `turned`, and the new Z is Y²."""

    turned: bool
    target: int
    """The trace that Y and Y² tend to."""
    before: float
    after: float
    """The traces of Y and of Y²."""
    noise: float
    """A proved bound on the Frobenius norm of the product's error."""

    @property
    def residual(self) -> float:
        """Σ y(1 - y) over the eigenvalues of Y."""
        return abs(self.before - self.after)


@dataclass(frozen=True)
class Purification:
    """A view of the entries "iterate", "trace", "spectrum" and "steps" of a solver's state."""

    state: dict[str, Any]
    occupied: int

    def begin(self, matrix: RowMatrix, probes: Any) -> None:
        shard, centres, size = matrix.shard, matrix.diagonal().real, matrix.total_rows
        radii = matrix.row_sums() - abs(centres)
        self._map(matrix, -shard.max(radii - centres), shard.max(radii + centres))
        # Gershgorin's bounds can be √n times too wide for a dense matrix. That costs steps, and
        # magnifies every step's errors, so look closer if the spectrum fills little of [0, 1].
        iterate, mean = self.state["iterate"], self.state["trace"] / size
        if iterate.dot(iterate) / size - mean**2 < _NARROW**2:
            reach = spectral_bound(lambda block: iterate.apply(block) - mean * block, probes)
            top, ends = self.state["spectrum"][1], (min(mean + reach, 1), max(mean - reach, 0))
            self._map(matrix, *(top - end * self.width for end in ends))

    def _map(self, matrix: RowMatrix, low: float, high: float) -> None:
        """Start from a matrix whose spectrum lies within [low, high]."""
        margin = _PADDING * (high - low) or max(abs(high), 1.0)
        low, high = low - margin, high + margin
        iterate = matrix.like(matrix.local * (1 / (low - high)))
        iterate.diagonal()[...] = (high - matrix.diagonal()) / (high - low)
        self.state.update(iterate=iterate, trace=iterate.trace(), spectrum=[low, high], steps=[])

    @property
    def steps(self) -> list[Step]:
        return [Step(*step) for step in self.state["steps"]]

    @property
    def residual(self) -> float:
        return Step(*self.state["steps"][-1]).residual

    @property
    def width(self) -> float:
        low, high = self.state["spectrum"]
        return float(high - low)

    def upcoming(self) -> tuple[bool, int, float]:
        """The next step's `turned`, `target` and `before`."""
        size, trace, steps = (
            self.state["iterate"].total_rows,
            self.state["trace"],
            self.state["steps"],
        )
        target = Step(*steps[-1]).target if steps else self.occupied
        return (False, target, trace) if trace > target else (True, size - target, size - trace)

    def step(self) -> None:
        iterate: RowMatrix = self.state["iterate"]
        turned, target, before = self.upcoming()
        if turned:
            iterate.add_to_diagonal(-1)  # the sign is lost in squaring
        # trace(Y²) is ‖Y‖², so the next step can be planned while this one's product still runs.
        trace = iterate.dot_later(iterate)
        with hpcmix.record() as log:
            square = iterate.times_adjoint(iterate, "purify")
        after, bound = trace(), square.shard.proved_bound(log)
        step = Step(turned, target, before, after, bound * after)
        self.state.update(iterate=square, trace=after, steps=[*self.state["steps"], step])

    def converged(self, threshold: float) -> bool:
        """Whether Z is within `threshold` of a projector, or as near as the noise lets it get."""
        steps = [Step(*step) for step in self.state["steps"][-3:]]
        if not steps or not abs(steps[-1].after - steps[-1].target) < 0.5:
            return False
        last = steps[-1]
        # Eigenvalues near 0 now sum to at most residual², and the trace accounts for those near 1.
        if 2 * last.residual**2 + abs(last.after - last.target) <= threshold:
            return True
        return len(steps) == 3 and steps[0].residual / 2 <= last.residual < _SETTLED

    def exhausted(self) -> bool:
        return len(self.state["steps"]) >= _MOST_STEPS or not math.isfinite(self.state["trace"])

    def projector(self) -> RowMatrix:
        """X. It takes over the iterate's memory."""
        iterate: RowMatrix = self.state.pop("iterate")
        if sum(step.turned for step in self.steps) % 2:
            iterate.shard.xp.negative(iterate.local, out=iterate.local)
            iterate.add_to_diagonal(1)
        return iterate

    def gap(self) -> tuple[float, float]:
        """Bounds above the last occupied level and below the next, which cross if no gap shows.

        A residual r < 1/4 leaves no eigenvalue of Y where y(1 - y) > r. That interval is carried
        back through the steps before it, shrinking at each by the product's error (Weyl).
        """
        low, high, steps = math.inf, -math.inf, self.steps
        # Each trace was taken before the product that it belongs to.
        trace_errors = [0.0, *(step.noise for step in steps[:-1])]
        for step, trace_error in zip(steps[::-1], trace_errors[::-1], strict=True):
            low, high = low + step.noise, high - step.noise
            low, high = (math.sqrt(low), math.sqrt(high)) if low < high else (math.inf, -math.inf)
            residual = step.residual + trace_error
            if residual < 0.2 and abs(step.before - step.target) < 0.5:
                edge = 0.5 - math.sqrt(0.25 - residual)
                low, high = min(low, edge), max(high, 1 - edge)
            if step.turned:
                low, high = 1 - high, 1 - low
        top = self.state["spectrum"][1]
        return top - high * self.width, top - low * self.width
