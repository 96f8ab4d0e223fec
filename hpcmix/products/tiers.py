"""Certifying in tiers, cheapest first, and leaving to FP64 the rows and columns that fail."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpcmix.core.arrays import Mask, ceil_div, packed
from hpcmix.core.plan import Bound
from hpcmix.products.blocks import Pair
from hpcmix.products.bounds import Certificate, Side, expected
from hpcmix.products.choice import Outlook
from hpcmix.products.formats.base import Scheme
from hpcmix.products.formats.slices import Magnitudes
from hpcmix.products.magnitudes import magnitudes_certificate
from hpcmix.products.operand import Operand
from hpcmix.products.rates import Rates
from hpcmix.products.schedule import patch_seconds, schedule
from hpcmix.products.shape import BLOCK, Symmetry

_ONE_MODULUS = 16.0  # about what one more modulus multiplies the scaled norms by
_CUTS = (_ONE_MODULUS**4, _ONE_MODULUS**2, _ONE_MODULUS)

# A sample misses the worst entries, so it must promise this many times less error than is asked.
_SAMPLE_MARGIN = _ONE_MODULUS**2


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


def _selections(side: Side, usable: Mask, capacity: float) -> list[Mask]:
    """Ever smaller sets of rows: without those too hard for any scheme, or far above the median."""
    difficulty = np.where(usable, side.difficulty(), np.inf)
    ordinary = difficulty[(difficulty > 0) & (difficulty < np.inf)]
    median = np.median(ordinary) if ordinary.size else 0.0
    cuts = [capacity / 4, capacity / _ONE_MODULUS**2, *(cut * median for cut in _CUTS)]
    return [difficulty <= min(cut, capacity) for cut in sorted(cuts, reverse=True)]


def emulations(proof: Certificate, usable: tuple[Mask, Mask], view: Outlook) -> Iterator[Emulation]:
    """Certified emulations, which leave more and more rows and columns to FP64."""

    def candidates() -> Iterator[tuple[Mask, Mask]]:
        yield usable
        finest = (ladder[-1] for ladder in view.ladders)
        capacity = view.rtol * max(s.limit(proof.k) / s.error_terms(proof.k)[0] for s in finest)
        rows = _selections(proof.left, usable[0], capacity)
        same = proof.right is proof.left
        yield from zip(
            rows, rows if same else _selections(proof.right, usable[1], capacity), strict=True
        )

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
    left = pair.left.stats
    right = left if view.setting.shape.symmetry else pair.right.stats
    return emulations(Certificate.scanned(left, right, bound), _usable(pair), view)


def _by_magnitudes(pair: Pair, view: Outlook) -> Iterator[Emulation]:
    return emulations(magnitudes_certificate(pair), _usable(pair), view)


def _usable(pair: Pair) -> tuple[Mask, Mask]:
    right = pair.left if pair.setting.shape.symmetry else pair.right
    return pair.left.stats.usable, right.stats.usable


def _sample(pair: Pair) -> Pair:
    """One block's worth of evenly spaced rows and columns."""

    def thinned(side: Operand) -> Operand:
        step = ceil_div(len(side), BLOCK)
        sample, scanned = Operand(side.backend, packed(side.rows[::step])), side.host_scan()
        sample.scan, sample.host_scan = side.scan[:, ::step], lambda: scanned[:, ::step]
        return sample

    left, right = thinned(pair.left), thinned(pair.right)
    shape = pair.setting.shape._replace(m=len(left), n=len(right), symmetry=Symmetry.NONE)
    return Pair(left, right, pair.setting._replace(shape=shape), pair.capped)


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
    to_beat = seconds - measuring.seconds - 4 * rates.latency
    unusable = patch_seconds(shape, rates, _share_left_out(*_usable(pair)))
    if view.hoped + unusable >= to_beat or measuring.memory > view.setting.workspace:
        return best
    stricter = view._replace(rtol=max(view.rtol / _SAMPLE_MARGIN, 2.0**-52 * (1 + 2.0**-8)))
    if not fastest(_by_magnitudes(_sample(pair), stricter), view, rates, to_beat)[0]:
        return best
    return fastest(_by_magnitudes(pair, view), view, rates, seconds)[0] or best
