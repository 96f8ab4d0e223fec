"""Simulated ranks under the real controller. A step is one product and one kernel call.

The times are those measured on an H100: a product at n = 16384 takes 53.2 ms with 9 moduli and
80.6 ms with 14, and gravity among 262,144 bodies takes 89.7 ms in FP64 and 36.7 ms in FP32. A rank
takes those times its own slowness, with noise.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import hpcmix
from hpcmix.cli.bench.balance.search import Plans
from hpcmix.control.balance.budget import Budget
from hpcmix.control.balance.rebalance import Standing, rebalance
from hpcmix.control.balance.rounds import Reading, Report, RoundPlan
from hpcmix.core.arrays import Array, Floats

_MODULI = np.arange(4, 15)
_PRODUCT_SECONDS = 53.2e-3 + (80.6e-3 - 53.2e-3) / 5 * (_MODULI - 9)
_BOUNDS = 5e-9 * 15.3 ** (9.0 - _MODULI)
_WIDE, _NARROW = 89.7e-3, 36.7e-3
_BODIES, _SHARES = 262144, np.linspace(0, 1, 65)
_TOLERANCE = 1e-7


class Round(NamedTuple):
    plan: RoundPlan
    seconds: float
    """Of a step on the slowest rank, without the noise."""
    error: float
    deciding: float
    """The controller's real seconds, from the reports to the plan."""


@dataclass
class Cluster:
    slowness: Floats
    weights: Floats
    """Each rank's share of the data's norm; their squares add up to 1."""
    noise: float = 0.03
    kernel_error: float = 1.6e-7

    def _kernel_seconds(self, shares: Floats) -> Floats:
        return _WIDE + (_NARROW - _WIDE) * shares

    def _time_and_error(self, moduli: Array, shares: Floats) -> tuple[list[Floats], list[Floats]]:
        at = moduli - _MODULI[0]
        seconds = _PRODUCT_SECONDS[at.astype(int)], self._kernel_seconds(shares)
        errors = _BOUNDS[at.astype(int)], self.kernel_error * np.sqrt(shares)
        slowness, weights = self.slowness[:, None], self.weights[:, None]
        return [slowness * each for each in seconds], [weights * each for each in errors]

    def fixed_plans(self) -> Plans:
        return Plans(*self._time_and_error(_MODULI, _SHARES), _TOLERANCE)

    def rounds(self, seed: int = 0) -> Iterator[Round]:
        """Without end. The cluster may be changed between them."""
        random, standing = np.random.default_rng(seed), Standing(Budget(_TOLERANCE))
        outlooks = [
            hpcmix.Outlook(
                "step",
                10**6,
                sites={
                    "product": hpcmix.Kept(weight),
                    "kernel": hpcmix.Narrowed(weight * self.kernel_error / 2, _BODIES),
                },
                errors="each",
            )
            for weight in self.weights.tolist()
        ]
        plan = rebalance(standing, outlooks)
        while True:
            rtols, shares = plan.sites["product"] / self.weights, np.array(plan.sites["kernel"])
            moduli = _MODULI[np.minimum((rtols[:, None] < _BOUNDS).sum(axis=1), len(_MODULI) - 1)]
            seconds, errors = map(np.hstack, self._time_and_error(moduli[:, None], shares[:, None]))
            timed = seconds * np.exp(self.noise * random.standard_normal(seconds.shape))
            rows = zip(*(each.tolist() for each in (timed, errors, moduli, shares)), strict=True)
            reports = [
                Report.of(
                    plan.steps,
                    plan.steps * sum(took),
                    {
                        "product": Reading(took[0], left[0], planes, 1.0, 1.0, "crt"),
                        "kernel": Reading(took[1], left[1], 0, share, 1.0, "fp32"),
                    },
                )
                for took, left, planes, share in rows
            ]
            wall, start = plan.steps * float(timed.sum(axis=1).max()), time.perf_counter()
            standing = standing.after(plan, reports, outlooks[0], outlooks[0], wall)[0]
            plan, last = rebalance(standing, outlooks), plan
            deciding = time.perf_counter() - start
            yield Round(last, seconds.sum(axis=1).max(), float(np.linalg.norm(errors)), deciding)


def unequal(ranks: int, kind: str, seed: int = 0) -> Cluster:
    """Speeds that differ by up to 1.6 times, or norms of data that differ by up to 100."""
    spread = np.random.default_rng(seed).permutation(np.linspace(0, 1, ranks))
    weights = 100**spread if kind == "data" else np.ones(ranks)
    return Cluster(1 + 0.6 * spread * (kind == "speed"), weights / np.linalg.norm(weights))
