"""The `hotspot` job: Rodinia's model of a chip's temperature, in FP32 where that is proved safe.

A stable step shrinks every error, so the final one is at most the sum of the steps' own. The field
is held less the middle of its first range, since rounding the temperatures would stall it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

import hpcmix
from hpcmix import Answer, InputError, Job, Narrowed, Outlook, RowMatrix, Shard, Solver, Source

_SIDE, _THICKNESS = 0.016, 0.0005  # metres
_HEAT_CAPACITY, _CONDUCTIVITY = 0.5 * 1.75e6, 100.0
_AMBIENT = 80.0
_STEP = 0.001 * _HEAT_CAPACITY * _THICKNESS / 3e6  # seconds

_BURST = 16  # time steps between exchanges of rows
_ROUNDINGS = 24  # of the field's norm, in a step; a count of them gives under 20
_UNIT = {4: 2.0**-24, 8: 2.0**-53}
_RANGE = 1e-20, 1e20  # of norms for which FP32 neither overflows nor loses much to underflow


class Model(NamedTuple):
    """What one time step adds, for each unit of power or of difference in temperature."""

    heating: float
    across: float
    down: float
    sink: float

    @classmethod
    def of(cls, rows: int, columns: int, seconds: float) -> "Model":
        w, h, t = _SIDE / columns, _SIDE / rows, _THICKNESS
        heating, k = seconds / (_HEAT_CAPACITY * t * w * h), _CONDUCTIVITY
        return cls(
            heating, *(heating * g for g in (2 * k * t * h / w, 2 * k * t * w / h, k * w * h / t))
        )

    @property
    def stiffness(self) -> float:
        """A step is stable if this is at most 1."""
        return 2 * (self.across + self.down) + self.sink / 2


@hpcmix.kernel
def diffuse(
    index: Any, field: Any, source: Any, across: Any, down: Any, sink: Any, out: Any
) -> None:
    y, x = index
    here = field[y, x]
    change = source[y, x] - sink * here
    change += across * ((field[y, x - 1] - here) + (field[y, x + 1] - here))
    change += down * ((field[y - 1, x] - here) + (field[y + 1, x] - here))
    out[y, x] = here + change


class Hotspot(Job):
    """Steps the temperatures on. `tolerance` bounds the relative L2 error of the final field."""

    temperature: Source
    power: Source
    steps: int = Field(ge=1)

    @classmethod
    def example(cls) -> dict[str, Any]:
        y, x = np.ogrid[:64, :64]
        power = 2e-3 + 0.2 * np.exp(-((x - 20) ** 2 + (y - 40) ** 2) / 50)
        return {"temperature": np.full((64, 64), 323.0), "power": power, "steps": 500}

    def solver(self, shard: Shard, tolerance: float) -> Solver:
        temperature = shard.load("temperature", self.temperature, grid=True)
        power = shard.load("power", self.power, grid=True)
        if power.shape != temperature.shape:
            raise InputError(
                f"power has shape {power.shape}, but temperature has {temperature.shape}"
            )
        if power.total_rows < shard.count:
            raise InputError(
                f"{shard.count} shards cannot share {power.total_rows} rows: use fewer"
            )
        return HotspotSolver(temperature, power, self.steps, tolerance)


def _norm(matrix: RowMatrix) -> float:
    return math.sqrt(matrix.shard.sum(np.square(matrix.own_norm())))


class HotspotSolver(Solver):
    def __init__(
        self, temperature: RowMatrix, power: RowMatrix, steps: int, tolerance: float
    ) -> None:
        shard, cells = temperature.shard, math.prod(temperature.shape)
        # On a fine grid each of Rodinia's steps is cut into as many as are stable.
        cuts = math.ceil(Model.of(*temperature.shape, _STEP).stiffness)
        self._model = model = Model.of(*temperature.shape, _STEP / cuts)
        self._steps, self._burst = steps * cuts, min(_BURST, power.total_rows // shard.count)
        high, low = (shard.max((sign * temperature.local).max(axis=1)) for sign in (1, -1))
        self._base = (high - low) / 2
        self._start, self._tolerance = temperature, tolerance
        self._source = power.like(
            model.heating * power.local + model.sink * (_AMBIENT - self._base)
        )
        self._sources = {np.dtype(float): self._source.with_halo(self._burst)[0]}
        self._source_norm = power.like(self._with_source(np.dtype(float))).own_norm()
        loss = model.sink * (_AMBIENT + abs(self._base)) * math.sqrt(cells)
        self._source_error = _ROUNDINGS * _UNIT[8] * (model.heating * _norm(power) + loss)
        # The mean follows a recurrence of its own, and bounds the final field's norm from below.
        first, fed = (shard.sum(float(m.local.sum())) / cells for m in (temperature, self._source))
        gain = -math.expm1(self._steps * math.log1p(-model.sink)) / model.sink
        last = first + gain * (fed - model.sink * (first - self._base))
        self._least_norm = abs(last) * math.sqrt(cells)
        self._last_norm: float | None = None

    def begin(self) -> None:
        field = self._start.like(self._start.local - self._base)
        self.state = {"step": 0, "field": field, "error": 0.0}

    def _with_source(self, dtype: Any) -> Any:
        if dtype not in self._sources:
            self._sources[dtype] = self._sources[np.dtype(float)].astype(dtype)
        return self._sources[dtype]

    def _count(self) -> int:
        return int(min(self._burst, self._steps - self.state["step"]))

    def _rounding(self, norm: float, size: int) -> float:
        """What a burst in this many bytes may add to a shard whose rows and halo have this norm."""
        largest = norm + (self._count() + 1) * self._source_norm
        if size == 4 and not _RANGE[0] < largest < _RANGE[1]:
            return math.inf
        return (self._count() + 1) * _ROUNDINGS * _UNIT[size] * largest

    def _relative(self, error: float) -> float:
        """The controller spends the whole tolerance, and FP32 may take half."""
        return 2 * error / self._least_norm if self._least_norm else math.inf

    def outlook(self) -> Outlook:
        bursts = math.ceil((self._steps - self.state["step"]) / self._burst)
        if self._last_norm is None:
            self._last_norm = self.state["field"].own_norm()
        site = Narrowed(self._relative(self._rounding(self._last_norm, 4)))
        return Outlook("diffuse", bursts, sites={"diffuse": site}, errors="sum")

    @np.errstate(over="ignore", invalid="ignore")  # a round that does so is rolled back
    def step(self) -> dict[str, float]:
        state, field, count = self.state, self.state["field"], self._count()
        narrow = bool((hpcmix.planned("diffuse").split or hpcmix.Split()).fp32)
        dtype = np.dtype("f4" if narrow else "f8")
        now, own = field.like(field.local.astype(dtype, copy=False)).with_halo(self._burst)
        self._last_norm = field.like(now).own_norm()
        error = self._rounding(self._last_norm, dtype.itemsize)
        later, source = field.shard.xp.empty_like(now), self._with_source(dtype)
        for _ in range(count):
            diffuse(now, source, *self._model[1:], later)
            now, later = later, now
        state.update(field=field.like(now[own]), step=state["step"] + count)
        state["error"] += math.sqrt(field.shard.sum(error * error)) + count * self._source_error
        return {"diffuse": self._relative(error) if narrow else 0.0}

    def finish(self) -> Answer:
        field = self.state["field"]
        temperature = field.like(field.local.astype(np.float64) + self._base)
        norm, bound = _norm(temperature), self.state["error"]
        error = bound / (norm - bound) + 8 * _UNIT[8] if norm > bound else math.inf
        return Answer(
            values={"temperature": temperature},
            error=error,
            checks={"hottest": field.shard.max(temperature.local.max(axis=1))},
            obstacle=f"tolerance = {self._tolerance:g} is out of reach: after so many steps the "
            f"error can only be bounded by {error:.2g}",
        )
