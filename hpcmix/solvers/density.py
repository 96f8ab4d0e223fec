"""The `density` job: the density matrix of a Hermitian Hamiltonian, by purification."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from hpcmix import Answer, InputError, Job, Outlook, RowMatrix, Shard, Solver, Source
from hpcmix.solvers.density_check import basis_errors, check_density, true_gap
from hpcmix.solvers.direct import DirectFirst, diagonalises, eigenpairs
from hpcmix.solvers.hermitian import load_hermitian
from hpcmix.solvers.overlap import InverseRoot
from hpcmix.solvers.probes import few_probes, probes
from hpcmix.solvers.purification import Purification
from hpcmix.solvers.tight_binding import tight_binding

_STOPPING_SHARE = 0.05  # of the tolerance, for stopping an iteration short of its limit
_LOOSEST_STOP = 1e-5  # keeps the terms that a first-order check leaves out negligible
_USUAL_STEPS = 24
_DIRECT_ON_GPU = 1000  # the size to which diagonalising is faster
_WIDEST_SCALE = 1e60  # beyond which the check's squares could leave FP64's range

# The checked error that a step leaves, over rtol·‖Z‖²/‖X‖. It grows as the gap narrows, and this
# value suits gaps down to about 2% of the spectrum. A narrower one may take a second attempt.
_ERROR_GAIN = 2.0
# The products' proved errors come off the gap, so they must stay small at any tolerance.
_MOST_NOISE = 1e-3


class Density(Job):
    """Finds D, with trace(DS) = occupied, to a relative Frobenius error of `tolerance`."""

    hamiltonian: Source
    overlap: Source | None = None
    occupied: int = Field(ge=1)
    diagonalise: bool | None = Field(default=None, exclude=True)

    @classmethod
    def example(cls) -> dict[str, Any]:
        return {"hamiltonian": tight_binding(512).toarray(), "occupied": 256}

    def solver(self, shard: Shard, tolerance: float) -> Solver:
        hamiltonian = load_hermitian(shard, "hamiltonian", self.hamiltonian, _WIDEST_SCALE)
        overlap = None
        if self.occupied > (size := hamiltonian.total_rows):
            raise InputError(
                f"occupied = {self.occupied}, but the Hamiltonian has only {size} states"
            )
        if self.overlap is not None:
            overlap = load_hermitian(shard, "overlap", self.overlap, _WIDEST_SCALE)
            if overlap.shape != hamiltonian.shape:
                raise InputError(
                    f"overlap has shape {overlap.shape}, but hamiltonian has {hamiltonian.shape}"
                )
            if overlap.local.dtype != hamiltonian.local.dtype:
                hamiltonian, overlap = (
                    each.like(each.local.astype(complex)) for each in (hamiltonian, overlap)
                )
        given = hamiltonian, overlap, self.occupied
        direct = diagonalises(self.diagonalise, shard, size, cpu=math.inf, gpu=_DIRECT_ON_GPU)
        return DirectFirst(
            partial(_diagonalised, *given) if direct else None,
            partial(DensitySolver, *given, tolerance),
            tolerance,
        )


def _diagonalised(hamiltonian: RowMatrix, overlap: RowMatrix | None, occupied: int) -> Answer:
    """The eigenvectors are a change of basis, whose measured errors bound the gap."""
    shard, size, like = hamiltonian.shard, hamiltonian.total_rows, hamiltonian.like
    values, states = eigenpairs(hamiltonian, overlap)
    root, vectors, levels = like(states.conj().T), few_probes(shard.xp, size), values.tolist()
    unit = max(-levels[0], levels[-1]) or 1.0
    edges = levels[occupied - 1], levels[occupied] if occupied < size else 3 * unit
    images = vectors, states @ vectors, values[:, None] * vectors
    errors = basis_errors(hamiltonian, overlap, root, images, unit)
    if not (gap := true_gap(edges, *errors)) > 0:
        return Answer({}, math.inf, {}, "")
    density = (full := like(states[:, :occupied])).times_adjoint(full, "density")
    basis = (overlap, root) if overlap else None
    return check_density(density, hamiltonian, basis, gap, vectors, occupied)


class DensitySolver(Solver):
    """Its phases are overlap, transform, purify and restore; with no overlap, purify alone."""

    def __init__(
        self, hamiltonian: RowMatrix, overlap: RowMatrix | None, occupied: int, tolerance: float
    ) -> None:
        self._hamiltonian, self._overlap = hamiltonian, overlap
        self._occupied, self._tolerance = occupied, tolerance
        self._probes = probes(hamiltonian.shard.xp, hamiltonian.total_rows)

    @property
    def _purification(self) -> Purification:
        return Purification(self.state, self._occupied)

    def begin(self) -> None:
        self.state = {"phase": "overlap" if self._overlap else "purify", "conditioning": 1.0}
        if self._overlap:
            InverseRoot(self.state, self._overlap).begin()
        else:
            self._purification.begin(self._hamiltonian, self._probes)

    def outlook(self) -> Outlook:
        phase, conditioning = self.state["phase"], self.state["conditioning"]
        size, taken = self._hamiltonian.total_rows, self.state.get("steps", [])
        steps_left = 0 if phase == "done" else max(_USUAL_STEPS - len(taken), 1)
        residual = (
            self._purification.residual if taken else [None, *self.state.get("residuals", [])][-1]
        )
        if phase == "purify":
            # The trace of the matrix to be squared bounds its squared Frobenius norm.
            weight, stretch = max(self._purification.upcoming()[2], 1.0), math.sqrt(conditioning)
        else:
            weight, stretch = size, conditioning
        gain = _ERROR_GAIN * stretch / math.sqrt(self._occupied)
        sensitivity = weight * max(gain, self._tolerance * stretch / _MOST_NOISE)
        return Outlook(phase, steps_left, sensitivity, residual)

    @np.errstate(over="ignore", invalid="ignore")  # with no gap, rounding may make it diverge
    def step(self) -> None:
        state, purification = self.state, self._purification
        if self._overlap and state["phase"] == "overlap":
            if InverseRoot(state, self._overlap).step():
                state["phase"] = "transform"
        elif self._overlap and state["phase"] == "transform":
            root, hamiltonian = state["root"], self._hamiltonian
            half = root.times_adjoint(hamiltonian, "transform")
            transformed = half.times_adjoint(root, "transform")
            purification.begin(transformed, self._probes)
            vectors, width = self._probes, purification.width
            images = vectors, root.adjoint().apply(vectors), transformed.apply(vectors)
            state["basis_errors"] = basis_errors(hamiltonian, self._overlap, root, images, width)
            state["phase"] = "purify"
        elif state["phase"] == "purify":
            purification.step()
            allowed = min(self._tolerance, _LOOSEST_STOP) * math.sqrt(self._occupied)
            threshold = _STOPPING_SHARE * allowed / state["conditioning"]
            if purification.converged(threshold) or purification.exhausted():
                state["density"] = purification.projector()
                state["phase"] = "restore" if self._overlap else "done"
        else:
            # D = Wᴴ X W, and X = X Xᴴ makes that a Hermitian product.
            half = state["root"].adjoint().times_adjoint(state["density"], "restore")
            state.update(density=half.times_adjoint(half, "restore"), phase="done")

    @np.errstate(over="ignore", invalid="ignore")
    def finish(self) -> Answer:
        density, occupied = self.state["density"], self._occupied
        gap = true_gap(self._purification.gap(), *self.state.get("basis_errors", (0.0, 0.0)))
        width = self._purification.width
        if not gap > 0:
            return Answer(
                {},
                math.inf,
                {},
                f"the spectrum has no gap at occupied = {occupied}: states {occupied} and "
                f"{occupied + 1} cannot be told apart in FP64, so the density is not defined",
            )
        basis = (self._overlap, self.state["root"]) if self._overlap else None
        found = check_density(density, self._hamiltonian, basis, gap, self._probes, occupied)
        obstacle = (
            f"tolerance = {self._tolerance:g} is out of reach: with FP64 accuracy the error can "
            f"only be bounded by {found.error:.2g}, given a gap of {gap:.2g} at occupied = "
            f"{occupied} in a spectrum up to {width:.2g} wide"
        )
        if self._overlap:
            obstacle += f", and an overlap of condition up to {self.state['conditioning']:.2g}"
        return replace(found, obstacle=obstacle)
