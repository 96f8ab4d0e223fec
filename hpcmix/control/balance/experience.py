"""What the controller has learnt of each shard and site, with the noise of timing taken out.

A site's time is its shard's `cost` times the `work` of its precision. The model of work need only
be roughly right, since each round measures the cost again at the precision that was chosen.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from hpcmix.control.balance.rounds import Report
from hpcmix.core.arrays import Floats, Mask

NARROW_SAVING = 0.55
"""The share of a kernel's time that narrow blocks are expected to save."""

_NOISE = 0.1  # in the logarithm of a time; two rounds in a row beyond it are a change
_LONGEST_MEAN = 12  # rounds
_LEAST_MARGIN, _FIRST_MARGIN, _MOST_MARGIN = 0.02, 0.2, 0.3
_LEAST_SECONDS = 1e-9
_PATIENCE, _MOST_PATIENCE = 16, 1024  # steps until a kernel's narrow format is tried again


def work(planes: Floats, sliced: Mask | bool) -> Floats:
    """Slices meet in pairs. Converting the operands and the result costs about two planes."""
    return np.where(sliced, planes * (planes + 1) / 2, planes) + 2.0


@dataclass(frozen=True, eq=False)
class Cost:
    """A running mean of logarithms, which starts again when the level changes."""

    level: Floats
    count: Floats
    strayed: Floats
    """The sign of the last deviation, if it was beyond the noise."""

    @classmethod
    def first(cls, seen: Floats) -> "Cost":
        return cls(seen, np.ones_like(seen), np.zeros_like(seen))

    def after(self, seen: Floats) -> "Cost":
        deviation = seen - self.level
        strayed = np.sign(deviation) * (abs(deviation) > _NOISE)
        # A single time may have included compiling, so a shorter one is believed at once.
        changed = (strayed * self.strayed > 0) | ((strayed < 0) & (self.count == 1))
        count = np.where(changed, 1.0, np.minimum(self.count + 1, _LONGEST_MEAN))
        mean = self.level + np.clip(deviation, -_NOISE, _NOISE) / count
        return Cost(np.where(changed, seen, mean), count, strayed)


@dataclass(frozen=True, eq=False)
class Experience:
    """Its arrays have a row for each site of a phase, and a column for each shard."""

    phase: str
    names: tuple[str, ...]
    cost: Cost
    error: Floats
    planes: Floats
    narrow: Floats
    sliced: Mask
    """These four are of the last round."""
    whole_error: Floats
    """What a kernel would leave if it were all narrow, or 0 if that is not known."""
    margin: float = _FIRST_MARGIN
    """The logarithm of the factor by which kernels' errors may exceed that."""
    strikes: int = 0
    """Rounds in a row that were rolled back."""
    patience: int = _PATIENCE // 2
    waited: int = 0
    """Steps since a rollback, or since kernels' errors were last forgotten."""

    @property
    def seconds(self) -> Floats:
        """For a unit of `work`, or for a kernel in FP64."""
        return np.exp(self.cost.level)

    def product_seconds(self, row: int) -> Floats:
        """At the planes that it last took."""
        return np.asarray(self.seconds[row] * work(self.planes[row], self.sliced[row]))

    def concerns(self, phase: str, names: tuple[str, ...], shards: int) -> bool:
        return (self.phase, self.names, self.error.shape[1]) == (phase, names, shards)


def _margin(known: Experience, error: Floats, narrow: Floats) -> float:
    """It follows how far the errors strayed from what was expected, and forgets slowly."""
    compared = (known.whole_error > 0) & (narrow > 0)
    expected = math.hypot(*(known.whole_error[compared] * np.sqrt(narrow[compared])).tolist())
    found = math.hypot(*error[compared].tolist())
    if not (0 < expected < math.inf and found):
        return known.margin
    surprise = 3 * abs(math.log(found) - math.log(expected))
    forgotten = known.margin * (0.8 if surprise > known.margin / 10 else 0.3)
    return min(max(surprise, forgotten, _LEAST_MARGIN), _MOST_MARGIN)


def learn(
    known: Experience | None,
    phase: str,
    kernels: dict[str, bool],
    reports: Sequence[Report],
    rolled_back: bool,
) -> Experience:
    """`kernels` has each site that the round's outlook named, and whether it is `Narrowed`."""
    names, size = tuple(kernels), (len(kernels), len(reports))
    readings = [report.sites[name] for name in names for report in reports]
    numbers = np.fromiter(chain.from_iterable([one[:4] for one in readings]), float)
    seconds, error, planes, narrow = numbers.reshape(-1, 4).T.reshape(4, *size).copy()
    sliced = np.array([one.method == "slices" for one in readings]).reshape(size)
    kernel = np.array(list(kernels.values()), bool)[:, None]
    error = np.nan_to_num(error, nan=np.inf, posinf=np.inf)
    done = np.where(kernel, 1 - NARROW_SAVING * narrow, work(planes, sliced))
    seen = np.log(np.maximum(seconds, _LEAST_SECONDS) / done)
    whole = error / np.sqrt(np.where(narrow > 0, narrow, 1.0))
    if not (known and known.concerns(phase, names, len(reports))):
        blank = np.zeros(size)
        known = Experience(phase, names, Cost.first(seen), blank, blank, blank, sliced, blank)
    else:
        # An emulated product's cost is not comparable with a native one's.
        level = np.where((planes > 0) == (known.planes > 0), known.cost.level, seen)
        known = replace(known, cost=replace(known.cost, level=level).after(seen))
    waited = 0 if rolled_back else known.waited + reports[0].steps
    patience = min(known.patience * (1 + (rolled_back and not known.strikes)), _MOST_PATIENCE)
    stale = waited >= max(patience, _PATIENCE)
    return replace(
        known,
        error=error,
        planes=planes,
        narrow=narrow,
        sliced=sliced,
        whole_error=np.where(narrow > 0, whole, 0.0 if stale else known.whole_error),
        margin=_margin(known, error, narrow * kernel),
        strikes=(known.strikes + 1) * rolled_back,
        patience=patience,
        waited=0 if stale else waited,
    )
