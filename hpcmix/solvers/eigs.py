"""The `eigs` job: a dense Hermitian matrix's lowest eigenpairs, by filtered subspace iteration.

The matrix is held less its mean eigenvalue and scaled by a power of two, and so is the state.
"""

import copy
import math
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

import hpcmix
from hpcmix import Answer, InputError, Job, Outlook, RowMatrix, Shard, Solver, Source
from hpcmix.solvers import subspace
from hpcmix.solvers.chebyshev import Filter
from hpcmix.solvers.direct import DirectFirst, diagonalises, eigenpairs, times
from hpcmix.solvers.hermitian import largest_entry, load_hermitian
from hpcmix.solvers.spectrum import find_ends
from hpcmix.solvers.subspace import column_norms, columns, joined, on_host
from hpcmix.solvers.tight_binding import tight_binding

_LEAST_SPARE, _TILE = 16, 128  # columns
_WIDEST = 2048  # or four times the first width, if that is more
_SLOW = 1000  # degrees still to go, beyond which a wider block is likely to pay
_STALLED, _SETTLING = 16, 3  # steps
_NOISE = 1e-13  # of the norm: residuals that FP64 may fail to lower
_USUAL_STEPS = 8
# Diagonalising is faster up to a size of so much, and so much more for each column of the block.
_DIRECT = {"cpu": (2500, 40), "gpu": (3000, 3)}
_POWERS = 4


class Eigs(Job):
    """Finds the `count` lowest eigenpairs. `tolerance` bounds each residual over the 2-norm."""

    matrix: Source
    count: int = Field(ge=1)
    max_steps: int = Field(default=100, ge=1, exclude=True)  # so that it may change on resuming
    diagonalise: bool | None = Field(default=None, exclude=True)

    @classmethod
    def example(cls) -> dict[str, Any]:
        return {"matrix": tight_binding(512).toarray(), "count": 16}

    def solver(self, shard: Shard, tolerance: float) -> Solver:
        matrix = load_hermitian(shard, "matrix", self.matrix)
        if self.count > (size := matrix.total_rows):
            raise InputError(f"count = {self.count}, but the matrix has only {size} eigenvalues")
        width = _first_width(self.count, size)
        pays_to = {device: least + more * width for device, (least, more) in _DIRECT.items()}
        direct = diagonalises(self.diagonalise, shard, size, **pays_to)
        return DirectFirst(
            partial(_diagonalised, matrix, self.count) if direct else None,
            partial(EigsSolver, self, matrix, tolerance),
            tolerance,
        )


def _rounding(size: int) -> float:
    """What the check's own sums, and rounding the values, may hide."""
    return (2 + math.sqrt(size) / 2) * math.ulp(1.0)


def _skew(vectors: RowMatrix, gram: Any) -> float:
    found = float(abs(gram - vectors.shard.xp.eye(len(gram))).max())
    return found + _rounding(vectors.total_rows)


def _diagonalised(matrix: RowMatrix, count: int) -> Answer:
    h, size, xp = matrix.local, matrix.total_rows, matrix.shard.xp
    values, states = eigenpairs(matrix, None, count)
    vectors, norm = matrix.like(states[:, :count]), float(abs(values).max())
    if len(values) < size:  # powers of the matrix bound its norm from below
        top, unit = subspace.random_block(matrix, 1, 0).local, norm or 1.0
        for _ in range(_POWERS):
            top = times(h, top / np.linalg.norm(top)) / unit
            norm = max(norm, unit * float(np.linalg.norm(top)))
    if not (norm := norm or 1.0) < math.inf:
        return Answer({}, math.inf, {}, "")
    values = on_host(values[:count])
    misses = times(h, vectors.local) - vectors.local * xp.asarray(values)
    rounding = _rounding(size) + size * math.ulp(0.0) / norm
    error = float(xp.linalg.norm(misses / norm, axis=0).max()) + rounding
    skew = _skew(vectors, times(vectors.local.conj().T, vectors.local))
    checks = {"residual": error, "orthogonality": skew, "norm": norm}
    return Answer({"values": values, "vectors": vectors}, max(error, skew), checks, "")


def _first_width(count: int, size: int) -> int:
    width = count + max(count // 2, _LEAST_SPARE)
    return min(width if width < 2 * _TILE else math.ceil(width / _TILE) * _TILE, size)


class EigsSolver(Solver):
    """Its phases are bound, iterate and done. A step filters once, and ends with Rayleigh-Ritz."""

    def __init__(self, job: Eigs, matrix: RowMatrix, tolerance: float) -> None:
        self._job, self._tolerance, self._size = job, tolerance, matrix.total_rows
        self._unit = 2.0 ** min(max(math.frexp(largest_entry(matrix))[1], -1000), 1000)
        matrix.local[...] *= 1 / self._unit
        self._shift = matrix.trace() / self._size
        matrix.add_to_diagonal(-self._shift)
        self._matrix = matrix
        self._prepared: RowMatrix | None = None
        self._own_norm = matrix.own_norm()

    def _times(self, block: RowMatrix, name: str) -> RowMatrix:
        self._prepared = self._prepared or self._matrix.prepared()
        return self._prepared.times(block, name)

    def _roughly(self, block: RowMatrix) -> RowMatrix:
        return self._times(block, "filter")

    def _exactly(self, block: RowMatrix) -> RowMatrix:
        return self._times(block, "residual")

    def begin(self) -> None:
        self.state = {"phase": "bound", "steps": 0}

    def again(self) -> None:
        """Errors are corrected, so it goes on from the vectors that it has, with none locked."""
        self.state.update(phase="iterate", trusted=False, waited=0)

    @property
    def _norm(self) -> float:
        return float(max(abs(end + self._shift) for end in self.state["ends"]))

    @property
    def _target(self) -> float:
        """For the residuals. It is below the tolerance where that could hide a lower eigenvalue.

        A random vector holds about 1/√n of each eigenvector. So in a cluster that is wider than
        the block, Ritz vectors may have small residuals before a state below them has grown.
        """
        values, count = self.state.get("values"), self._job.count
        allowed = self._tolerance * self._norm
        gap = values[(count + len(values) - 1) // 2] - values[count - 1] if values else math.inf
        revealing = max(gap, allowed) / (10 * math.sqrt(self._size))
        return min(allowed / 2, max(revealing, 10 * _NOISE * self._norm))

    @property
    def _worst(self) -> float:
        return float(np.max(self.state["norms"][: self._job.count]))

    def outlook(self) -> Outlook:
        state, parts = self.state, self._matrix.local.itemsize // 8
        # Loose enough for FP16 and its sums.
        rough = hpcmix.Corrected(min(max(1e-2, 2e-3 + parts**1.5 * self._size * 2.0**-22), 0.1))
        if state["phase"] == "bound":
            return Outlook("bound", _USUAL_STEPS, sites={"filter": rough}, errors="each")
        # A residual's error is at most rtol times H's Frobenius norm, and may be half the target.
        exact = hpcmix.Kept(2 * self._own_norm * self._tolerance / (self._target or math.inf))
        ended = state["phase"] == "done" or state["steps"] >= self._job.max_steps
        return Outlook(
            state["phase"],
            0 if ended else max(_USUAL_STEPS - state["steps"], 1),
            residual=self._worst / (self._norm or 1.0) if "norms" in state else None,
            sites={"filter": rough, "residual": exact},
            errors="each",
        )

    def _filtered(self, first: int, damping: Filter, weights: Any, locked: Any) -> RowMatrix:
        """The filter applied to the vectors from `first` on."""
        source = columns(self.state["residuals"], slice(first, None))
        start = source.local * source.shard.xp.asarray(weights[0, 0])
        terms = source.like(source.shard.xp.zeros_like(start)), source.like(start)
        block = damping.run(self._roughly, terms, source, weights, locked)
        block.local[...] += self.state["vectors"].local[:, first:]
        return block

    def _ceiling(self, locked: RowMatrix) -> float:
        """Its margin is a share of the width, so it is found again without locked outliers."""
        state = self.state
        lowest, highest = state["values"][locked.shape[1]], state["values"][-1]

        def deflated(block: RowMatrix) -> RowMatrix:
            subspace.deflate(block := copy.deepcopy(block), locked)
            image = self._exactly(block)
            image.local[...] -= lowest * block.local
            subspace.deflate(image, locked)
            return image

        if locked.shape[1] and state["ceiling"] - lowest < (state["ceiling"] - state["floor"]) / 8:
            state.update(ceiling=lowest + find_ends(deflated, locked).ceiling, floor=lowest)
        return float(max(state["ceiling"], highest + 0.01 * (highest - lowest) + _NOISE))

    def _improved(self, locked: RowMatrix) -> RowMatrix:
        state, first = self.state, locked.shape[1]
        values, wanted = state["values"], state["values"][self._job.count - 1]
        low, ceiling = min(state["ends"][0], values[0]), self._ceiling(locked)
        damping, excess = Filter.above(wanted, values[-1], ceiling), self._worst / self._target
        degree = damping.degree(4 * excess, values[first] if first else low, wanted)
        weights = damping.weights(values[first:], degree)
        block = self._filtered(first, damping, weights, (locked, damping.span(low, wanted)))
        slow = Filter(values[-1], ceiling).degrees_to_gain(excess, wanted) > _SLOW
        widest = min(self._size, max(_WIDEST, 4 * _first_width(self._job.count, self._size)))
        settled = state["steps"] >= state["widened"] + _SETTLING and state["gain"] < 4
        if slow and settled and self._worst > _NOISE * self._norm and len(values) < widest:
            more = min(len(values), widest - len(values))
            state.update(widened=state["steps"], waited=0)
            return joined(block, subspace.random_block(block, more, state["steps"] + 1))
        return block

    def _iterate(self) -> None:
        state, count = self.state, self._job.count
        if "vectors" in state:
            first = int(np.argmin(np.r_[state["norms"][: count - 1], np.inf] <= self._target))
            locked = columns(state["vectors"], slice(first * state["trusted"]))
            block, before = self._improved(locked), self._worst
        else:
            block = subspace.random_block(self._matrix, _first_width(count, self._size), 1)
            locked, before = columns(block, slice(0)), math.inf
        block = subspace.orthonormal(block, locked)
        image = self._exactly(block)
        if first := locked.shape[1]:
            held = block.shard.xp.asarray(state["values"][:first]) * locked.local
            image = joined(locked.like(held + state["residuals"].local[:, :first]), image)
            block = joined(locked, block)
        values, vectors, residuals = subspace.rayleigh_ritz(block, image)
        norms = on_host(column_norms(residuals)).tolist()
        state.update(vectors=vectors, residuals=residuals, values=values.tolist(), norms=norms)
        state.update(steps=state["steps"] + 1, trusted=True, gain=before / (self._worst or 1.0))

    def step(self) -> None:
        state = self.state
        if state["phase"] == "bound":
            ends = find_ends(self._roughly, self._matrix)
            state.update(phase="iterate", ends=ends[:2], ceiling=ends.ceiling, top=ends.top)
            state.update(floor=ends.low, mark=math.inf, waited=0, widened=1)
            return
        self._iterate()
        halved = self._worst <= state["mark"] / 2
        state.update(
            {"mark": self._worst, "waited": 0} if halved else {"waited": state["waited"] + 1}
        )
        patience = _SETTLING if self._worst < _NOISE * self._norm else _STALLED
        if self._worst <= self._target or state["waited"] >= patience:
            state["phase"] = "done"

    def _misses(self, block: RowMatrix, values: Any) -> Any:
        """Each column's ‖Hx - θx‖/‖x‖, in native FP64."""
        with hpcmix.precision(method="native"):
            image = self._matrix.times(block)
        image.local[...] -= block.local * block.shard.xp.asarray(values)
        return on_host(column_norms(image) / column_norms(block).clip(1e-150))

    def finish(self) -> Answer:
        state, count = self.state, self._job.count
        self._prepared = None
        values, vectors = np.array(state["values"][:count]), columns(state["vectors"], slice(count))
        residuals = self._misses(vectors, values)
        # The matrix stretches the top vector by no more than its norm.
        (stretched,) = self._misses(state["top"], [-self._shift])
        norm = max(stretched, abs(values[0] + self._shift)) or 1.0
        rounding = _rounding(self._size) + math.ulp(0.0) / self._unit / norm
        error = float(np.max(residuals) / norm + rounding)
        if float(abs(values + self._shift).max()) * self._unit == math.inf:
            return Answer({}, math.inf, {}, "an eigenvalue is too large for FP64: use other units")
        skew = _skew(vectors, subspace.overlaps(vectors, vectors))
        ended = "its residuals have stopped falling"
        if state["steps"] >= self._job.max_steps:
            ended = f"it has taken max_steps = {self._job.max_steps}"
        hidden = error <= self._tolerance and self._worst > 2 * self._target
        found = (
            "a lower eigenvalue may be missing" if hidden else f"the worst residual is {error:.2g}"
        )
        return Answer(
            values={"values": (values + self._shift) * self._unit, "vectors": vectors},
            error=math.inf if hidden else max(error, skew),
            checks={"residual": error, "orthogonality": skew, "norm": float(norm) * self._unit},
            obstacle=f"eigs did not reach tolerance = {self._tolerance:g}: {ended}, and {found}",
        )
