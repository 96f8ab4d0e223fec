"""Spending an error budget so that the slowest shard finishes as early as it can.

Each shard starts at its most accurate, and is offered savings of time, each at a price in squared
error. To meet a deadline it takes its best bargains first, and no more than it needs. The earliest
deadline that the budget pays for is found by bisection.
"""

from typing import NamedTuple

import numpy as np

from hpcmix.core.arrays import Floats

_HALVINGS = 11


class Offers(NamedTuple):
    """Each has a row for an offer, and a column for a shard."""

    savings: Floats
    prices: Floats
    parts: Floats
    """An offer is taken in so many equal parts."""


def share_out(seconds: Floats, offers: Offers, budget: float) -> Floats:
    """How much of each offer each shard takes, from 0 to 1. `seconds` is its time with none."""
    useful = (offers.savings > 0) & (offers.prices <= budget * offers.parts)
    savings, prices = (np.where(useful, each, 0.0) for each in offers[:2])
    if prices.sum() <= budget:
        return useful.astype(float)
    per_second = useful / np.where(useful, savings, 1.0)
    rates, ahead = prices * per_second, np.zeros_like(savings)
    for first in range(len(rates)):
        for second in range(first):
            earlier = rates[first] < rates[second]
            ahead[second] += savings[first] * earlier
            ahead[first] += savings[second] * ~earlier
    # Measured in parts, an offer is needed as far as the deadline lies below `start`.
    parts = offers.parts * useful
    scale, start, price = per_second * parts, seconds - ahead, prices / offers.parts

    def taken(deadline: float) -> Floats:
        needed = np.ceil((start - deadline) * scale)
        return np.minimum(np.maximum(needed, 0.0, out=needed), parts, out=needed)

    early, late = float((seconds - savings.sum(axis=0)).min()), float(seconds.max())
    for _ in range(_HALVINGS):
        deadline = (early + late) / 2
        paid = np.einsum("ij,ij->", taken(deadline), price) <= budget
        early, late = (early, deadline) if paid else (deadline, late)
    return taken(late) / offers.parts
