"""Real ranks under `hpcmix.Controller`, with emulation forced so that precision costs time.

A step is two products. A rank is slowed by doing each of them more than once.
"""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

import hpcmix
from hpcmix.cli.bench.balance.search import Plans

_SIZE, _ROWS, _TOLERANCE = 384, {"large": 384, "small": 96}, 1e-7
_RTOLS = 1e-2 * 4.0 ** -np.arange(20)
_REPEATS = 5


@dataclass
class Rank:
    communicator: Any
    sensitivities: dict[str, float]
    times: int = 1

    def __post_init__(self) -> None:
        self._matrix = np.random.default_rng(self.communicator.rank).standard_normal((_SIZE,) * 2)

    def _multiply(self, name: str, **settings: Any) -> None:
        for _ in range(self.times):
            hpcmix.matmul(self._matrix[: _ROWS[name]], self._matrix, name=name, **settings)

    def _step(self) -> float:
        """The slowest rank's seconds."""
        self.communicator.Barrier()
        start = time.perf_counter()
        for name in _ROWS:
            self._multiply(name)
        return float(max(self.communicator.allgather(time.perf_counter() - start)))

    def _options(self, name: str) -> tuple[list[float], list[float]]:
        """The seconds and the error at each rtol. Each number of moduli is timed once."""
        seconds, errors, timed = [], [], dict[int, float]()
        for rtol in _RTOLS.tolist():
            with hpcmix.record() as log:
                self._multiply(name, rtol=rtol, bound="norm", method="crt")
                while log[0].planes not in timed and len(log) < _REPEATS * self.times:
                    self._multiply(name, rtol=rtol, bound="norm", method="crt")
            typical = float(np.median([call.seconds for call in log])) * self.times
            seconds.append(timed.setdefault(log[0].planes, typical))
            errors.append(self.sensitivities[name] * log[0].bound)
        return seconds, errors

    def best_plan(self) -> dict[str, float]:
        """This rank's rtols in the best fixed plan."""
        tables = np.array(self.communicator.allgather([self._options(name) for name in _ROWS]))
        seconds, errors = (list(each) for each in tables.transpose(2, 1, 0, 3))
        mine = Plans(seconds, errors, _TOLERANCE).best()[1][self.communicator.rank]
        return dict(zip(_ROWS, _RTOLS[list(mine)].tolist(), strict=True))

    def even_plan(self) -> dict[str, float]:
        """One rtol for every rank and site."""
        every = self.communicator.allgather(list(self.sensitivities.values()))
        return dict.fromkeys(_ROWS, _TOLERANCE / float(np.linalg.norm(every)))

    def timed(self, plans: list[dict[str, float]]) -> list[float]:
        """The median step under each plan. They take turns, since a CPU's speed drifts."""

        def under(plan: dict[str, float]) -> float:
            with hpcmix.precision(sites=plan, bound="norm", method="crt"):
                return self._step()

        turns = [[under(plan) for plan in plans] for _ in range(3 * _REPEATS)]
        return list(np.median(turns, axis=0))

    def controlled(self, slowed: dict[int, int], rounds: int) -> list[dict[str, float]]:
        """This rank's rtols in each round. `slowed` has its `times` from certain rounds on."""
        sites = {name: hpcmix.Kept(value) for name, value in self.sensitivities.items()}
        settings: Any = {"sites": sites, "errors": "each", "method": "crt"}
        plans: dict[int, dict[str, float]] = {}
        with hpcmix.Controller(self.communicator, _TOLERANCE, **settings) as control:
            control.resume()
            for _ in control.steps(10**6):
                self.times = slowed.get(number := len(control.rounds), self.times)
                plans[number] = {name: hpcmix.planned(name).rtol or 0.0 for name in _ROWS}
                self._step()
                control.advance()
                if len(control.rounds) == rounds:
                    break
        return list(plans.values())
