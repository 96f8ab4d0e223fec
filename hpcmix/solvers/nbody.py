"""The `nbody` job: leapfrog under softened gravity, each step's forces as narrow as they may be."""

import math
from typing import Any

import numpy as np
from pydantic import Field

import hpcmix
from hpcmix import Answer, InputError, Job, Outlook, RowMatrix, Shard, Solver, Source, Split
from hpcmix.solvers.gravity import accelerations, partial_accelerations, potentials

_COLUMNS = "mass, x, y, z, vx, vy, vz"
_NARROW = accelerations.using(Split(fp32=1, math="fast"))
_LEAST_TOLERANCE = 1e-7  # that FP32 might meet
_CHECKED = 64  # bodies of each kind on each shard
_MARGIN = 2.0  # between a sampled error and the tolerance
_PATIENCE = 16  # steps after a miss before FP32 is tried again
_RUN = 512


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
        return NbodySolver(self, bodies, tolerance)


class NbodySolver(Solver):
    def __init__(self, job: Nbody, bodies: RowMatrix, tolerance: float) -> None:
        self._job, self._bodies, self._tolerance = job, bodies, tolerance
        self._shard, self._masses = bodies.shard, bodies.local[:, :1]

    def _table(self, positions: RowMatrix) -> Any:
        """Of all the bodies."""
        xp = self._shard.xp
        return positions.like(xp.hstack([positions.local, self._masses])).gathered().T.copy()

    def _sampled_error(self, table: Any, found: Any, risks: Any) -> float:
        """From the bodies most at risk, and a sample of the others, done again in FP64.

        Its square is the sum of the squared relative errors of forces and of accelerations.
        """
        shard, xp, masses = self._shard, self._shard.xp, self._masses[:, 0]
        sizes, others = xp.square(found).sum(axis=0), max(len(masses) - _CHECKED, 0)
        forces, plain = (shard.sum(float(each.sum())) for each in (masses**2 * sizes, sizes))
        if not (0 < forces < math.inf and 0 < plain < math.inf):
            return math.inf
        weights = masses**2 / forces + 1 / plain
        risks = weights * (risks**2 + sizes)
        random = np.random.default_rng([self.state["step"], shard.index])
        drawn, order = (
            random.choice(others, min(others, _CHECKED), replace=False),
            xp.argsort(risks),
        )
        chosen = order[xp.asarray(np.r_[drawn, others : len(masses)].astype(int))]
        parts = xp.empty((math.ceil(table.shape[1] / _RUN), 3, len(chosen)))
        targets = table[:, self._bodies.rows.start + chosen]
        partial_accelerations(targets, table, self._job.softening, _RUN, parts)
        squares = weights[chosen] * xp.square(parts.sum(axis=0) - found[:, chosen]).sum(axis=0)
        total = float(squares[len(drawn) :].sum())
        if others:  # a sample would miss a few more bodies that are nearly as much at risk
            in_step = total * risks[order[:others]].sum() / risks[order[others:]].sum()
            total += float(xp.maximum(in_step, squares[: len(drawn)].mean() * others))
        total = shard.sum(total)
        return math.sqrt(total) if total < math.inf else math.inf

    def _narrowly(self, table: Any, found: Any) -> float:
        """Try FP32, and return the error to be expected of it."""
        xp, rows, centred = self._shard.xp, self._bodies.rows, table.copy()
        centred[:3] -= xp.median(table[:3], axis=1)[:, None]  # keeps digits for the differences
        mine = centred[:, rows].copy()
        try:
            _NARROW(mine, centred, self._job.softening, rows.start, found)
        except hpcmix.AccuracyError:  # the softening is beyond FP32
            return math.inf
        with np.errstate(all="ignore"):
            risks = found[3] * xp.sqrt(xp.square(mine[:3]).sum(axis=0))
            return _MARGIN * self._sampled_error(table, found[:3], risks)

    def _accelerate(self) -> None:
        state, rows, error = self.state, self._bodies.rows, math.inf
        table, found = self._table(state["positions"]), self._shard.xp.empty((4, len(self._masses)))
        if self._tolerance >= _LEAST_TOLERANCE and state["step"] >= state["wide_until"]:
            error = self._narrowly(table, found)
            if error > self._tolerance:
                state["wide_until"] = state["step"] + _PATIENCE
        if error <= self._tolerance:
            state["error"] = max(state["error"], error)
        else:
            accelerations(table[:, rows].copy(), table, self._job.softening, rows.start, found)
        state["accelerations"] = self._bodies.like(found[:3].T)

    def _energy(self) -> float:
        positions, velocities = self.state["positions"], self.state["velocities"].local
        table, rows = self._table(positions), positions.rows
        potential = self._shard.xp.empty(len(velocities))
        potentials(table[:, rows].copy(), table, self._job.softening, rows.start, potential)
        energies = self._masses[:, 0] * ((velocities**2).sum(axis=1) + potential) / 2
        return self._shard.sum(float(energies.sum()))

    def begin(self) -> None:
        like, local = self._bodies.like, self._bodies.local
        self.state = {"step": 0, "error": 0.0, "wide_until": 0}
        self.state.update(positions=like(local[:, 1:4]), velocities=like(local[:, 4:]))
        self.state["energy"] = self._energy()
        self._accelerate()

    def outlook(self) -> Outlook:
        return Outlook("move", self._job.steps - self.state["step"])

    def step(self) -> None:
        state, dt, like = self.state, self._job.dt, self._bodies.like
        halfway = state["velocities"].local + dt / 2 * state["accelerations"].local
        state["positions"] = like(state["positions"].local + dt * halfway)
        state["step"] += 1
        self._accelerate()
        state["velocities"] = like(halfway + dt / 2 * state["accelerations"].local)

    def finish(self) -> Answer:
        state, energy = self.state, self._energy()
        drift = abs(energy - state["energy"]) / (abs(state["energy"]) or 1.0)
        return Answer(
            values={name: state[name] for name in ("positions", "velocities")}
            | {"energy": energy, "energy_drift": drift},
            error=state["error"] if math.isfinite(energy) else math.inf,
            checks={"energy_drift": drift},
            obstacle="the bodies' motion overflowed FP64: use a smaller dt or a larger softening",
        )
