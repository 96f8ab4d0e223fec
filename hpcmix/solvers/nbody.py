"""The `nbody` job: leapfrog under softened gravity, each step's forces as narrow as they may be."""

import math
from typing import Any

import numpy as np
from pydantic import Field

import hpcmix
from hpcmix import Answer, InputError, Job, Narrowed, Outlook, RowMatrix, Shard, Solver, Source
from hpcmix.solvers.gravity import Gains, accelerations, partial_accelerations, potentials

_COLUMNS = "mass, x, y, z, vx, vy, vz"
_NARROW = hpcmix.Split(fp32=1, math="fast")
_LEAST_ERROR = 1e-7  # that FP32 might leave
_BLOCK = 1024
_CHECKED = 64  # bodies of each kind on each shard
_MARGIN = 2.0  # between a sampled error and the tolerance
_SWAMPED = 2.0**12  # a body's own gain over the usual one, at which FP32 loses its neighbours'
_RUN = 512
_FRAME_STEPS = 16
_FEWEST_PAIRS = 1.5e9  # on a GPU; FP64 does fewer in the time that it takes to launch the checks
_MANY = 1 << 18  # bodies that fill a GPU even with the largest thread blocks


def plummer(count: int, seed: int = 0) -> Any:
    """A Plummer sphere of mass 1, less its outermost 1%, with speeds near equilibrium."""
    random = np.random.default_rng(seed)
    radius = (random.uniform(0, 0.99, (count, 1)) ** (-2 / 3) - 1) ** -0.5
    direction = random.standard_normal((count, 3))
    position = radius * direction / np.linalg.norm(direction, axis=1, keepdims=True)
    velocity = random.standard_normal((count, 3)) * (36 * (1 + radius**2)) ** -0.25
    return np.hstack([np.full((count, 1), 1 / count), position, velocity])


class Nbody(Job):
    """Moves the bodies on. `tolerance` bounds each step's relative L2 error in the forces."""

    bodies: Source
    dt: float
    steps: int = Field(ge=1)
    softening: float = Field(gt=0)

    @classmethod
    def example(cls) -> dict[str, Any]:
        return {"bodies": plummer(256), "dt": 0.01, "steps": 10, "softening": 0.05}

    def solver(self, shard: Shard, tolerance: float) -> Solver:
        bodies = shard.load("bodies", self.bodies)
        if bodies.shape[1] != 7:
            raise InputError(f"bodies has shape {bodies.shape}, but each row must be {_COLUMNS}")
        if (least := -shard.max(-bodies.local[:, 0])) < 0:
            raise InputError(f"bodies has a mass of {least:g}: each row must be {_COLUMNS}")
        return NbodySolver(self, bodies)


class NbodySolver(Solver):
    def __init__(self, job: Nbody, bodies: RowMatrix) -> None:
        self._job, self._bodies = job, bodies
        self._shard, self._masses = bodies.shard, bodies.local[:, :1]
        pairs = bodies.total_rows**2 / self._shard.count
        free = hpcmix.planned().method == "auto" and self._shard.xp is not np
        self._worth_narrowing = pairs >= _FEWEST_PAIRS or not free
        threads = 1024 if len(self._masses) >= _MANY else None
        self._kernel, self._potentials = (
            k.using(threads=threads) for k in (accelerations, potentials)
        )

    def _table(self, positions: RowMatrix) -> Any:
        """Of all the bodies."""
        xp = self._shard.xp
        return positions.like(xp.hstack([positions.local, self._masses])).gathered().T.copy()

    def _sampled_error(self, table: Any, found: Any, risks: Any) -> Any:
        """Of the first bodies, which have `risks`, against all shards' forces.

        Those most at risk, and a sample of the others, are done again in FP64. The error's square
        is the sum of the squared relative errors of forces and of accelerations.
        """
        shard, xp, masses = self._shard, self._shard.xp, self._masses[:, 0]
        sizes, count = xp.square(found).sum(axis=0), len(risks)
        forces, plain = shard.total(xp.stack([(masses**2 * sizes).sum(), sizes.sum()]))
        if not count:
            return xp.zeros(())
        weights = masses[:count] ** 2 / forces + 1 / plain
        risks, others = weights * (risks**2 + sizes[:count]), max(count - _CHECKED, 0)
        random = np.random.default_rng([self.state["step"], shard.index])
        drawn, order = random.choice(others, min(others, _CHECKED), replace=False), risks.argsort()
        chosen = order[xp.asarray(np.r_[drawn, others:count].astype(int))]
        parts = xp.empty((math.ceil(table.shape[1] / _RUN), 3, len(chosen)))
        targets = table[:, self._bodies.rows.start + chosen]
        partial_accelerations(targets, table, self._job.softening, _RUN, parts)
        squares = weights[chosen] * xp.square(parts.sum(axis=0) - found[:, chosen]).sum(axis=0)
        total = squares[len(drawn) :].sum()
        if others:  # a sample would miss a few more bodies that are nearly as much at risk
            in_step = total * risks[order[:others]].sum() / risks[order[others:]].sum()
            total += xp.maximum(in_step, squares[: len(drawn)].mean() * others)
        return xp.sqrt(total + 0 * (forces + plain))  # NaN if any force overflowed

    def _frame(self, table: Any) -> tuple[list[float], Gains]:
        """A centre that keeps digits for differences, and how to find gains. Both age slowly."""
        xp, state = self._shard.xp, self.state
        if state.get("frame", [-_FRAME_STEPS])[0] + _FRAME_STEPS <= state["step"]:
            centre = xp.median(table[:3], axis=1)
            radius = xp.sqrt(xp.square(table[:3] - centre[:, None]).sum(axis=0)).mean()
            own, usual = table[3].max() / np.float64(self._job.softening) ** 3, table[3].sum()
            gains = "of all" if own < _SWAMPED * usual / radius**3 else "of others"
            state["frame"] = state["step"], [*centre.tolist(), 0.0], gains
        return state["frame"][1], state["frame"][2]

    def _narrowly(self, table: Any, found: Any, count: int) -> Any:
        """Accelerations whose first `count` are in FP32. Returns how much at risk those are."""
        xp, rows, softening = self._shard.xp, self._bodies.rows, np.float64(self._job.softening)
        centre, gains = self._frame(table)
        centred = table - xp.asarray(centre)[:, None]
        if count == len(self._masses):
            centred = centred.astype(np.float32)
        mine = centred[:, rows].copy()
        try:
            self._kernel(mine, centred, softening, rows.start, gains, found)
        except hpcmix.AccuracyError:  # the softening is beyond FP32
            self._widely(table, found)
            return found[3, :0]
        if gains == "of all":
            found[3] -= table[3, rows] / softening**3
        return (abs(found[3]) * xp.sqrt(xp.square(mine[:3], dtype=float).sum(axis=0)))[:count]

    def _widely(self, table: Any, found: Any) -> None:
        mine = table[:, self._bodies.rows].copy()
        with hpcmix.precision(split=hpcmix.Split()):
            self._kernel(mine, table, self._job.softening, 0, None, found)

    def _accelerate(self) -> Any:
        """Under the ambient split. Returns this shard's part of the error, without waiting."""
        shard, size, error = self._shard, len(self._masses), 0.0
        table, found = self._table(self.state["positions"]), shard.xp.empty((4, size))
        split = hpcmix.planned("accelerations").split or hpcmix.Split()
        count = min(int(np.count_nonzero(split.codes(math.ceil(size / _BLOCK)))) * _BLOCK, size)
        with np.errstate(all="ignore"):
            risks = self._narrowly(table, found, count) if count else found[3, :0]
            if not count:
                self._widely(table, found)
            if shard.sum(len(risks)):
                error = _MARGIN * self._sampled_error(table, found[:3], risks)
                whole = shard.xp.sqrt(shard.total(error.reshape(1) ** 2)[0])
                self.state["error"] = shard.xp.maximum(self.state["error"], whole)
        self.state["accelerations"] = self._bodies.like(found[:3].T)
        return error

    def _energy(self) -> float:
        positions, velocities = self.state["positions"], self.state["velocities"].local
        table, rows = self._table(positions), positions.rows
        potential = self._shard.xp.empty(len(velocities))
        self._potentials(table[:, rows].copy(), table, self._job.softening, rows.start, potential)
        energies = self._masses[:, 0] * ((velocities**2).sum(axis=1) + potential) / 2
        return self._shard.sum(float(energies.sum()))

    def begin(self) -> None:
        like, local = self._bodies.like, self._bodies.local
        self.state = {"step": 0, "error": 0.0}
        self.state.update(positions=like(local[:, 1:4]), velocities=like(local[:, 4:]))
        self.state["energy"] = self._energy()
        self._accelerate()

    def outlook(self) -> Outlook:
        size, steps_left = len(self._masses), self._job.steps - self.state["step"]
        # If a GPU runs all its bodies at once, one FP64 block takes as long as all would.
        indices = size if self._shard.xp is np or size >= 4 * _MANY else 0
        site = Narrowed(_LEAST_ERROR * math.sqrt(size / self._bodies.total_rows), indices, _NARROW)
        sites = {"accelerations": site} if self._worth_narrowing else {}
        return Outlook("move", steps_left, sites=sites, errors="each")

    @np.errstate(over="ignore", invalid="ignore")  # a round that does so is rolled back
    def step(self) -> dict[str, float]:
        state, dt, like = self.state, self._job.dt, self._bodies.like
        halfway = state["velocities"].local + dt / 2 * state["accelerations"].local
        state["positions"] = like(state["positions"].local + dt * halfway)
        state["step"] += 1
        error = self._accelerate()
        state["velocities"] = like(halfway + dt / 2 * state["accelerations"].local)
        return {"accelerations": error} if self._worth_narrowing else {}

    def finish(self) -> Answer:
        state, energy = self.state, self._energy()
        drift = abs(energy - state["energy"]) / (abs(state["energy"]) or 1.0)
        return Answer(
            values={name: state[name] for name in ("positions", "velocities")}
            | {"energy": energy, "energy_drift": drift},
            error=float(state["error"]) if math.isfinite(energy) else math.inf,
            checks={"energy_drift": drift},
            obstacle="the bodies' motion overflowed FP64: use a smaller dt or a larger softening",
        )
