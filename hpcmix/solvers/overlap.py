"""The inverse root of an overlap S, by Newton-Schulz steps: W ← (3I - W S Wᵀ)/2 · W.

W tends to S^(-1/2). Each step starts again from S, so a rounding error only turns W into another
factor with W S Wᵀ = I, which serves as well.
"""

import math
from dataclasses import dataclass
from typing import Any

import hpcmix
from hpcmix import InputError, RowMatrix

_MOST_STEPS = 45  # each multiplies the least eigenvalue by 2.25, so these reach 1e-14
_SETTLED = 0.1  # below this, the residual falls quadratically until it meets the noise


@dataclass(frozen=True)
class InverseRoot:
    """A view of the entries "root", "first_scale", "conditioning" and "residuals" of a state."""

    state: dict[str, Any]
    overlap: RowMatrix

    def begin(self) -> None:
        shard = self.overlap.shard
        if shard.max(-self.overlap.diagonal().real) >= 0:
            raise InputError("overlap is not positive definite: a diagonal entry is not positive")
        # No eigenvalue exceeds the largest row sum, so those of W S Wᵀ start in (0, 1].
        scale = 1 / math.sqrt(shard.max(self.overlap.row_sums()))
        root = RowMatrix.identity(shard, self.overlap.total_rows, self.overlap.local.dtype)
        root.diagonal()[...] = scale
        self.state.update(root=root, first_scale=scale, conditioning=1.0, residuals=[])

    def step(self) -> bool:
        """Returns whether W S Wᵀ is now as near I as this precision can bring it.

        Stopping sooner would shift the levels, and could close a narrow gap.
        """
        root: RowMatrix = self.state["root"]
        with hpcmix.record() as log:
            defect = root.times_adjoint(self.overlap, "overlap").times_adjoint(root, "overlap")
        precision = root.shard.proved_bound(log)
        defect.add_to_diagonal(-1)
        residuals = [*self.state["residuals"], math.sqrt(defect.dot(defect))]
        # With S positive definite, each eigenvalue of the defect lies in (-1, 0].
        if not residuals[-1] < 1.5 * math.sqrt(root.total_rows):
            raise InputError("overlap is not positive definite: it has a negative eigenvalue")
        if len(residuals) > _MOST_STEPS:
            raise InputError("overlap is not positive definite: it is singular to FP64 precision")
        change = defect.times_adjoint(root.adjoint(), "overlap")
        root = root.like(root.local - change.local / 2)
        growth = root.shard.max(root.row_sums()) / self.state["first_scale"]
        self.state.update(root=root, conditioning=growth**2, residuals=residuals)
        before, last = [math.inf, *residuals][-2:]
        return bool(last**2 <= precision or before / 2 <= last < _SETTLED)
