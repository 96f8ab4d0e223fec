"""Certifying in tiers, cheapest first, and leaving to FP64 the rows and columns that fail."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpcmix.core.arrays import Mask
from hpcmix.core.plan import Bound
from hpcmix.products.blocks import Pair
from hpcmix.products.bounds import Certificate, Side, expected
from hpcmix.products.choice import Outlook
from hpcmix.products.formats.base import Scheme
from hpcmix.products.formats.slices import Magnitudes
from hpcmix.products.magnitudes import magnitudes_certificate, sampled_difficulty
from hpcmix.products.rates import Rates
from hpcmix.products.schedule import patch_seconds, schedule

_ONE_MODULUS = 16.0  # about what one more modulus multiplies the scaled norms by
_CUTS = (_ONE_MODULUS**4, _ONE_MODULUS**2, _ONE_MODULUS)


@dataclass(frozen=True)
class Emulation:
    """A certified way to emulate some rows of A against some columns of B."""

    scheme: Scheme
    bound: float
    certificate: str
    rows: Mask
    columns: Mask

    @cached_property
    def native_share(self) -> float:
        return _share_left_out(self.rows, self.columns)


def _share_left_out(rows: Mask, columns: Mask) -> float:
    return 1 - int(np.count_nonzero(rows) * np.count_nonzero(columns)) / (rows.size * columns.size)


def _capacity(scheme: Scheme, view: Outlook) -> float:
    """About the greatest difficulty that the scheme can take."""
    k = view.setting.shape.k
    return view.rtol * scheme.limit(k) / scheme.error_terms(k).rounding


def _selections(side: Side, usable: Mask, capacity: float) -> Iterator[Mask]:
    """Ever smaller sets of rows: without those too hard for any scheme, or far above the median."""
    difficulty = np.where(usable, side.difficulty(), np.inf)
    possible = difficulty <= capacity
    if not possible.any():
        return
    ordinary = np.sort(difficulty[possible & (difficulty > 0)])
    median = ordinary[len(ordinary) // 2] if ordinary.size else 0.0
    cuts = [capacity / 4, capacity / _ONE_MODULUS**2, *(cut * median for cut in _CUTS)]
    yield from (difficulty <= min(cut, capacity) for cut in sorted(cuts, reverse=True))


def emulations(proof: Certificate, usable: tuple[Mask, Mask], view: Outlook) -> Iterator[Emulation]:
    """Certified emulations, which leave more and more rows and columns to FP64."""

    def candidates() -> Iterator[tuple[Mask, Mask]]:
        yield usable
        capacity = max(_capacity(ladder[-1], view) for ladder in view.ladders)
        rows = _selections(proof.left, usable[0], capacity)
        if proof.right is proof.left:
            yield from ((each, each) for each in rows)
        else:
            yield from zip(rows, _selections(proof.right, usable[1], capacity), strict=False)

    tried = set()
    for rows, columns in candidates():
        kept = np.count_nonzero(rows), np.count_nonzero(columns)
        if kept in tried or not all(kept):
            continue
        tried.add(kept)
        some = proof.only(rows, columns)
        for ladder in view.ladders:
            if found := some.first(ladder, view.rtol):
                yield Emulation(*found, proof.name, rows, columns)


def fastest(
    options: Iterator[Emulation], view: Outlook, rates: Rates, to_beat: float
) -> tuple[Emulation | None, float]:
    """The option that the model finds fastest, if any beats this many seconds, and its seconds.

    The search stops at a scheme as cheap as was hoped for, since it keeps the device waiting.
    """
    best = None
    for option in options:
        plan = schedule(option.scheme, view.setting)
        seconds = plan.seconds + patch_seconds(view.setting.shape, rates, option.native_share)
        if seconds < to_beat and plan.memory <= view.setting.workspace:
            best, to_beat = option, seconds
        if plan.seconds <= view.hoped:
            break
    return best, to_beat


def _by_scans(pair: Pair, view: Outlook, bound: Bound) -> Iterator[Emulation]:
    left, right = pair.left.stats, pair.distinct[-1].stats
    return emulations(Certificate.scanned(left, right, bound), _usable(pair), view)


def _by_magnitudes(pair: Pair, view: Outlook) -> Iterator[Emulation]:
    return emulations(magnitudes_certificate(pair), _usable(pair), view)


def _usable(pair: Pair) -> tuple[Mask, Mask]:
    return pair.left.stats.usable, pair.distinct[-1].stats.usable


def _most_emulated(pair: Pair, view: Outlook, bound: Bound) -> Emulation | None:
    best = next(_by_scans(pair, view, bound), None)
    unusable = _share_left_out(*_usable(pair))
    if bound == "norm" or unusable == 1:
        return best
    usual = expected(view.ladders[0], view.setting.shape.k, bound, view.rtol)
    if best and best.native_share == unusable and usual and best.scheme.count <= usual.count + 1:
        return best
    options = filter(None, (best, next(_by_magnitudes(pair, view), None)))
    return min(options, key=lambda option: (option.native_share, option.scheme.count), default=None)


def certify(pair: Pair, view: Outlook, bound: Bound) -> Emulation | None:
    """The emulation to run, or None if too little of the data can be certified for one to pay."""
    if view.forced or not (rates := view.setting.rates):
        return _most_emulated(pair, view, bound)
    best, seconds = fastest(_by_scans(pair, view, bound), view, rates, view.baseline)
    if bound == "norm":
        return best
    shape = view.setting.shape
    measuring = schedule(Magnitudes(1, shape.parts), view.setting)
    to_beat = seconds - measuring.seconds - 2 * rates.latency
    unusable = patch_seconds(shape, rates, _share_left_out(*_usable(pair)))
    if view.hoped + unusable >= to_beat or measuring.memory > view.setting.workspace:
        return best
    difficulty = sampled_difficulty(pair)
    enough = (
        next((scheme for scheme in ladder if _capacity(scheme, view) >= difficulty), None)
        for ladder in view.ladders
    )
    if not any(scheme and schedule(scheme, view.setting).seconds < to_beat for scheme in enough):
        return best
    return fastest(_by_magnitudes(pair, view), view, rates, seconds)[0] or best
