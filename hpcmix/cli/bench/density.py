"""The density job, beside the same job in FP64 and beside diagonalisation."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

import hpcmix
from hpcmix.cli.bench.timing import Entry, Race
from hpcmix.cli.progress import arithmetic
from hpcmix.cluster.controller import Ledger, solve
from hpcmix.cluster.jobfile import read_order
from hpcmix.cluster.team import Solo
from hpcmix.cluster.world import World
from hpcmix.control.budget import Budget
from hpcmix.core.arrays import Array
from hpcmix.solvers.tight_binding import tight_binding

_TOLERANCE = 1e-8


def _race(xp: ModuleType, matrix: Any, occupied: int) -> Race:
    """The controller's own loop, from a loaded Hamiltonian to a checked D. eigh has no check."""
    world, job = World(), hpcmix.Density(hamiltonian=matrix, occupied=occupied)
    hamiltonian = xp.asarray(matrix)

    def diagonalise() -> Array:
        states = xp.linalg.eigh(hamiltonian)[1][:, :occupied]
        return hpcmix.matmul(states, states.T, method="native")

    def purifier(method: str) -> Callable[[], tuple[Ledger, hpcmix.Answer]]:
        team = Solo()
        team.call("connect", team.size, xp is not np, None)
        team.call("load", read_order(job, {"method": method, "tolerance": _TOLERANCE}))

        def purify() -> tuple[Ledger, hpcmix.Answer]:
            ledger = Ledger(Budget(_TOLERANCE))
            return ledger, solve(world, team, _TOLERANCE, ledger)

        return purify

    ours = purifier("auto")
    ledger, answer = ours()
    most = max((entry["reports"][0] for entry in ledger.rounds), key=lambda one: one["planes"])
    note = f"{ledger.steps} steps, error at most {answer.error:.1e}"
    peers = {"SP2 by syrk": purifier("native"), "eigh": diagonalise}
    return Race(ours, peers, f"{arithmetic(most['method'], most['planes'])}, {note}")


def density_entry(xp: ModuleType, hamiltonian: str | None, occupied: int | None) -> Entry:
    size = 512 if xp is np else 6144
    matrix = hpcmix.load(hamiltonian) if hamiltonian else tight_binding(size).toarray()
    states = len(matrix) // 2 if occupied is None else occupied
    return Entry(f"density at {_TOLERANCE:g}, n = {len(matrix)}", lambda: _race(xp, matrix, states))
