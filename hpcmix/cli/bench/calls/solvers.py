"""`solve`, `eigs` and `density` beside the array library, and simulations beside FP64."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from types import ModuleType

import numpy as np
import scipy.linalg

import hpcmix
from hpcmix.cli.bench.calls.plain import normal, race
from hpcmix.cli.bench.timing import Entry, Race, Run
from hpcmix.cluster.controller import solve_alone
from hpcmix.cluster.jobfile import read_order
from hpcmix.core.arrays import Array
from hpcmix.solvers.nbody import plummer
from hpcmix.solvers.tight_binding import tight_binding


def hermitian(xp: ModuleType, n: int, parts: int = 1) -> Array:
    a = normal(xp, (n, parts * n))[0].view("dD"[parts - 1])
    return a + a.conj().T


def lattice(xp: ModuleType, n: int, parts: int = 1) -> Array:
    """If complex, each site has a random phase."""
    entries, h = tight_binding(n).tocoo(), xp.zeros((n, n), "dD"[parts - 1])
    phases = np.exp(1j * np.random.default_rng(0).random(n)) if parts == 2 else np.ones(n)
    values = entries.data * (phases[entries.row] * phases[entries.col].conj())
    h[xp.asarray(entries.row), xp.asarray(entries.col)] = xp.asarray(values)
    return h


def simulation(xp: ModuleType, name: str, size: int, method: str = "auto") -> Run:
    """100 steps of so many bodies, or of a chip with so many cells along each side."""
    job: hpcmix.Job
    if name == "nbody":
        job, tolerance = (
            hpcmix.Nbody(bodies=plummer(size), dt=0.01, steps=100, softening=0.01),
            1e-5,
        )
    else:
        power = np.random.default_rng(0).random((size, size)) * 50 / size**2
        job = hpcmix.Hotspot(temperature=np.full_like(power, 323), power=power, steps=100)
        tolerance = 1e-2
    placed = {source: xp.asarray(getattr(job, source)) for source in job.sources()}
    order = read_order(job, {"tolerance": tolerance, "method": method})
    return partial(solve_alone, replace(order, job=job.model_copy(update=placed)), xp is not np)


def _system(xp: ModuleType, n: int, sides: int) -> Race:
    a, b = normal(xp, (n, n), (n, sides))
    return race(xp, partial(hpcmix.solve, a, b), partial(xp.linalg.solve, a, b))


def _pairs(xp: ModuleType, n: int, count: int, parts: int = 1) -> Race:
    a = hermitian(xp, n, parts)
    subset = partial(scipy.linalg.eigh, subset_by_index=(0, count - 1))
    plain = subset if xp is np else xp.linalg.eigh
    return race(xp, partial(hpcmix.eigs, a, count), partial(plain, a))


def _density(xp: ModuleType, n: int, parts: int = 1) -> Race:
    h = lattice(xp, n, parts)

    def plain() -> Array:
        states = xp.linalg.eigh(h)[1][:, : n // 2]
        return states @ states.conj().T

    return race(xp, partial(hpcmix.density, h, occupied=n // 2), plain)


def _simulated(xp: ModuleType, name: str, size: int) -> Race:
    return Race(simulation(xp, name, size), {"FP64": simulation(xp, name, size, "native")}, {})


def _controlled(xp: ModuleType) -> Race:
    (a,) = normal(xp, (512, 512))

    def ours() -> None:
        with hpcmix.Controller(None, 1e-10) as control:
            control.resume()
            for _ in control.steps(100):
                hpcmix.matmul(a, a)
                control.advance()

    return race(xp, ours, lambda: [len(a @ a) for _ in range(100)])


def solver_entries(xp: ModuleType) -> Iterator[Entry]:
    n, bodies, cells = (901, 701, 301) if xp is np else (7001, 50001, 4097)
    for size, sides in (4, 1), (300, 300), (2 * n + 1, 2):
        yield Entry(f"solve, n = {size}, b of {sides}", partial(_system, xp, size, sides))
    for size in 20, 300, 1100, 2500:
        yield Entry(f"density, n = {size}", partial(_density, xp, size))
        yield Entry(f"eigs, {size // 20} of n = {size}", partial(_pairs, xp, size, size // 20))
    whole = {
        f"density, complex, n = {n}": partial(_density, xp, n, 2),
        f"eigs, complex, 100 of n = {n}": partial(_pairs, xp, n, 100, 2),
        f"nbody, {bodies} bodies": partial(_simulated, xp, "nbody", bodies),
        f"hotspot, {cells} x {cells}": partial(_simulated, xp, "hotspot", cells),
    }
    yield from (Entry(work, set_up, whole=True) for work, set_up in whole.items())
    yield Entry("Controller, 100 products, n = 512", partial(_controlled, xp))
