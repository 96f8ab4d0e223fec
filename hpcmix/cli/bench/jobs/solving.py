"""Running a solver under the controller's own loop, from loaded inputs to a checked answer."""

from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

import hpcmix
from hpcmix.cli.bench.output import Cells
from hpcmix.cluster.controller import solve_alone
from hpcmix.cluster.exchange import Alone
from hpcmix.cluster.jobfile import read_order
from hpcmix.core.arrays import on_gpu


class _Loaded(hpcmix.Job):
    make: Callable[[], Any]

    def solver(self, shard: hpcmix.Shard, tolerance: float) -> Any:
        return self.make()


def alone(xp: ModuleType) -> hpcmix.Shard:
    return hpcmix.Shard(0, 1, xp, Alone())


class Solving:
    """Each call makes the solver from `matrix`, and raises if the answer fails its check."""

    def __init__(
        self,
        make: Callable[[hpcmix.RowMatrix], hpcmix.Solver],
        matrix: hpcmix.RowMatrix,
        tolerance: float,
        method: str,
    ) -> None:
        self._gpu, settings = on_gpu(matrix.local), {"method": method, "tolerance": tolerance}
        self._order = read_order(_Loaded(make=lambda: make(matrix)), settings)

    def __call__(self) -> None:
        answer, self.ledger = solve_alone(self._order, self._gpu)
        self.answer = replace(answer, values={})

    def share_outside(self, site: str | None = None) -> float:
        """Of the last call: the final check, and rounds less their steps or less one site."""
        seconds, stepping = self.ledger.seconds, 0.0
        for entry in self.ledger.rounds.entries:
            (report,) = entry["reports"]
            own = report["steps"] * report["sites"][site]["seconds"] if site else report["seconds"]
            stepping += own * (entry["verdict"] != "rolled back")
        return float(seconds["solve"] - stepping + seconds["check"]) / sum(seconds.values())

    def details(self, site: str | None = None) -> Cells:
        return {
            "steps": self.ledger.steps,
            "error at most": self.answer.error,
            "% in control and checks": 100 * self.share_outside(site),
        }
