"""The precisions that are open to one site on every shard, as offers of time for error.

Errors are in units of the step's whole allowance.
"""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from hpcmix.control.balance.experience import NARROW_SAVING, Experience, work
from hpcmix.control.balance.sharing import Offers
from hpcmix.core.arrays import Floats
from hpcmix.core.split import BLOCK

_MODULUS, _SLICE = 16.0, 256.0  # what one plane fewer multiplies a product's error by, at most
_FEWEST_PLANES = 2
_NEGLIGIBLE = 1 / 16  # of an even share; more accuracy than this would free nothing for others
_DRIFT = 1.02  # of a proved error between rounds, as the data changes
_BEYOND = 1e100  # errors that no budget allows


class Choice(Protocol):
    offers: Offers
    last: Floats
    """How much of each offer the last round took."""

    def seconds(self, taken: Floats) -> Floats: ...

    def error(self, taken: Floats) -> Floats: ...


class Planes:
    """A `Kept` site, whose offers each drop a plane. Until it is emulated it has an even share."""

    def __init__(self, known: Experience | None, row: int, shards: int, even: float, unit: float):
        planes, error, sliced = np.zeros(shards), np.zeros(shards), np.zeros(shards, bool)
        self._cost = np.ones(shards)
        if known:
            planes, sliced, self._cost = known.planes[row], known.sliced[row], known.seconds[row]
            error = np.minimum(known.error[row] / unit * _DRIFT, _BEYOND)
        free = (planes > 0) & (error > 0)
        error = np.where(free, error, even)
        self._ratio, self._sliced = np.where(sliced, _SLICE, _MODULUS), sliced
        more = np.where(free, np.ceil(np.log(error / even / _NEGLIGIBLE) / np.log(self._ratio)), 0)
        more = np.maximum(more, np.minimum(_FEWEST_PLANES - planes, 0))
        self._most, self._least_error = planes + more, error * self._ratio**-more
        dropped = np.arange(math.ceil(-math.log(even * _NEGLIGIBLE, _MODULUS)) + 1.0)[:, None]
        times = self._cost * work(self._most - dropped, sliced)
        squares = (self._least_error * self._ratio**dropped) ** 2
        possible = free & (self._most - dropped[1:] >= _FEWEST_PLANES)
        savings = (times[:-1] - times[1:]) * possible
        self.offers = Offers(savings, squares[1:] - squares[:-1], np.ones_like(savings))
        self.last = (dropped[:-1] < more).astype(float)

    def seconds(self, taken: Floats) -> Floats:
        return self._cost * work(self._most - taken.sum(axis=0), self._sliced)

    def error(self, taken: Floats) -> Floats:
        return np.asarray(self._least_error * self._ratio ** taken.sum(axis=0))


class Blocks:
    """A `Narrowed` site, whose one offer is taken a block at a time."""

    def __init__(self, known: Experience | None, row: int, sites: Sequence[Any], unit: float):
        whole = np.array([site.error for site in sites], float)
        self._cost, self.last = np.ones(len(sites)), np.zeros((1, len(sites)))
        if known:
            self._cost, self.last = known.seconds[row], known.narrow[row][None]
            whole = np.maximum(whole, known.whole_error[row] * math.exp(known.margin))
        self._whole = np.fmin(whole, _BEYOND * unit) / unit
        if known and known.strikes > 1:
            self._whole[:] = _BEYOND
        parts = np.maximum(np.ceil(np.array([site.indices for site in sites]) / BLOCK), 1)
        self.offers = Offers(NARROW_SAVING * self._cost[None], self._whole[None] ** 2, parts[None])

    def seconds(self, taken: Floats) -> Floats:
        return np.asarray(self._cost * (1 - NARROW_SAVING * taken[0]))

    def error(self, taken: Floats) -> Floats:
        return np.asarray(self._whole * np.sqrt(taken[0]))
