"""The nbody job, beside the same job in FP64."""

from types import ModuleType

import hpcmix
from hpcmix.cli.bench.jobs.solving import Solving, alone
from hpcmix.cli.bench.timing import Race
from hpcmix.solvers.nbody import NbodySolver, plummer

TOLERANCE = 1e-6


def nbody_race(xp: ModuleType, count: int, steps: int) -> Race:
    job = hpcmix.Nbody(bodies=plummer(count), dt=0.01, steps=steps, softening=0.01)
    bodies = alone(xp).load("bodies", job.bodies)
    ours, native = (
        Solving(lambda loaded: NbodySolver(job, loaded), bodies, TOLERANCE, method)
        for method in ("auto", "native")
    )
    return Race(ours, {"FP64": native}, lambda: ours.details("accelerations"))
