"""The density job, beside the same job in FP64 and beside diagonalisation."""

from types import ModuleType
from typing import Any

import hpcmix
from hpcmix.cli.bench.jobs.solving import Solving, alone
from hpcmix.cli.bench.output import Cells
from hpcmix.cli.bench.timing import Race
from hpcmix.cli.progress import arithmetic
from hpcmix.core.arrays import Array
from hpcmix.solvers.density import DensitySolver
from hpcmix.solvers.hermitian import load_hermitian

TOLERANCE = 1e-8


def density_race(xp: ModuleType, matrix: Any, occupied: int) -> Race:
    """eigh has no check."""
    hamiltonian = load_hermitian(alone(xp), "hamiltonian", matrix)

    def diagonalise() -> Array:
        states = xp.linalg.eigh(hamiltonian.local)[1][:, :occupied]
        return hpcmix.matmul(states, states.conj().T, method="native")

    def purifier(loaded: hpcmix.RowMatrix) -> DensitySolver:
        return DensitySolver(loaded, None, occupied, TOLERANCE)

    ours, native = (Solving(purifier, hamiltonian, TOLERANCE, way) for way in ("auto", "native"))

    def details() -> Cells:
        reports = (entry["reports"][0] for entry in ours.ledger.rounds.entries)
        most = max(reports, key=lambda one: one["planes"])
        return {"by": arithmetic(most["method"], most["planes"]), **ours.details()}

    return Race(ours, {"SP2 by syrk": native, "eigh": diagonalise}, details)
