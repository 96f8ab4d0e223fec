"""Softened gravity with G = 1. A table of bodies has the rows x, y, z and mass."""

from typing import Any, Literal

import numpy as np

import hpcmix

Gains = Literal["of all", "of others"] | None
"""Leaving out a body's own m/ε³ costs a quarter more time than taking it off afterwards."""


def _offset(targets: Any, i: Any, sources: Any, j: Any, softening: Any) -> tuple[list[Any], Any]:
    """From body i to body j, and the reciprocal of its softened length."""
    offset = [sources[axis, j] - targets[axis, i] for axis in range(3)]
    return offset, sum((part * part for part in offset), softening * softening) ** -0.5


def pull(targets: Any, i: Any, sources: Any, j: Any, softening: Any) -> tuple[list[Any], Any]:
    """Body j's share of the acceleration of body i, and its factor m/r³."""
    offset, near = _offset(targets, i, sources, j, softening)
    weight = sources[3, j] * near * (near * near)
    return [weight * part for part in offset], weight


@hpcmix.kernel
def accelerations(
    i: Any, targets: Any, sources: Any, softening: Any, first: Any, gains: Gains, out: Any
) -> None:
    """Target i is source first + i. A fourth row is each result's gain on errors of position."""

    def term(j: Any) -> tuple[Any, ...]:
        parts, weight = pull(targets, i, sources, j, softening)
        if gains == "of others":
            weight = np.where(j == first + i, 0.0, weight)
        return (*parts, weight) if gains else tuple(parts)

    for row, total in enumerate(hpcmix.sum(sources.shape[1], term)):
        out[row, i] = total


@hpcmix.kernel
def partial_accelerations(
    index: Any, targets: Any, sources: Any, softening: Any, run: Any, out: Any
) -> None:
    """From each run of sources, so that a few targets still fill a GPU."""
    part, i = index
    count = np.minimum(run, sources.shape[1] - part * run)
    totals = hpcmix.sum(count, lambda j: pull(targets, i, sources, part * run + j, softening)[0])
    for row, total in enumerate(totals):
        out[part, row, i] = total


@hpcmix.kernel
def potentials(i: Any, targets: Any, sources: Any, softening: Any, first: Any, out: Any) -> None:
    """Target i is source first + i, and leaves itself out."""

    def term(j: Any) -> Any:
        near = _offset(targets, i, sources, j, softening)[1]
        return np.where(j == first + i, 0.0, -sources[3, j] * near)

    out[i] = hpcmix.sum(sources.shape[1], term)
