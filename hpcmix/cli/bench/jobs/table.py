"""The rows of `hpcmix bench --jobs`."""

from functools import partial
from types import ModuleType

import numpy as np

import hpcmix
from hpcmix.cli.bench.jobs import density, eigs, nbody
from hpcmix.cli.bench.timing import Entry
from hpcmix.solvers.tight_binding import tight_binding

_PAIRS = 64  # eigs finds one in so many
_STEPS = 100


def density_entry(xp: ModuleType, size: int, source: str | None, occupied: int | None) -> Entry:
    given = hpcmix.load(source) if source else None
    size = size if given is None else len(given)
    if not 0 < (states := size // 2 if occupied is None else occupied) <= size:
        raise hpcmix.InputError(f"occupied = {states}, but the Hamiltonian has {size} states")
    return Entry(
        f"density at {density.TOLERANCE:g}, n = {size}",
        lambda: density.density_race(
            xp, tight_binding(size).toarray() if given is None else given, states
        ),
    )


def job_entries(xp: ModuleType, source: str | None, occupied: int | None) -> list[Entry]:
    states, size, bodies = (256, 256, 64) if xp is np else (16384, 32768, 262144)
    return [
        Entry(
            f"eigs at {eigs.TOLERANCE:g}, n = {size}",
            lambda: eigs.eigs_race(xp, tight_binding(size).toarray(), size // _PAIRS),
            whole=True,
        ),
        density_entry(xp, states, source, occupied)._replace(whole=True),
        Entry(
            f"nbody at {nbody.TOLERANCE:g}, n = {bodies}",
            partial(nbody.nbody_race, xp, bodies, _STEPS),
            whole=True,
        ),
    ]
