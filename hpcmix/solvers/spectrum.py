"""The ends of a Hermitian matrix's spectrum, from short Lanczos runs side by side."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from hpcmix import RowMatrix
from hpcmix.solvers.subspace import column_dots, column_norms, on_host, random_block

_RUNS = 32
_PADDING = 0.04  # of the width


class Ends(NamedTuple):
    low: float
    high: float
    """Estimates from within."""
    top: RowMatrix
    """The Ritz vector of `high`."""

    @property
    def ceiling(self) -> float:
        """Above every eigenvalue. If it were not, the job would stall, and not go wrong."""
        return self.high + _PADDING * (self.high - self.low) / (1 - 2 * _PADDING)


def find_ends(apply: Callable[[RowMatrix], RowMatrix], like: RowMatrix) -> Ends:
    """Zero must lie between them, so that a run that breaks down adds no value outside."""
    size = like.total_rows
    # Enough for a Chebyshev polynomial to lift a state beyond the padding from its 1/√n.
    steps = math.ceil((math.log(size) / 2 + 1.5) / (2 * math.sqrt(_PADDING)) + 0.5)
    block, basis, diagonal, lengths = random_block(like, _RUNS, 0), list[RowMatrix](), [], []
    for _ in range(steps):
        lengths.append(column_norms(block))
        block.local[...] /= lengths[-1].clip(1e-150)
        basis.append(block)
        block = apply(block)
        if len(basis) > 1:
            block.local[...] -= basis[-2].local * lengths[-1]
        diagonal.append(column_dots(basis[-1], block))
        block.local[...] -= basis[-1].local * diagonal[-1]
    main, beside = (on_host(like.shard.xp.stack(each, axis=1)) for each in (diagonal, lengths))
    values, vectors = zip(*map(scipy.linalg.eigh_tridiagonal, main, beside[:, 1:]), strict=True)
    best = int(np.argmax([each[-1] for each in values]))
    numbers = np.r_[np.min(values), np.max(values), best, vectors[best][:, -1]]
    low, high, run, *weights = like.shard.all_gather(numbers.tolist())[0].tolist()
    top = sum(w * each.local[:, [int(run)]] for w, each in zip(weights, basis, strict=True))
    return Ends(low, high, like.like(top))
