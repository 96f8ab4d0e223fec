"""Diagonalising by LAPACK or cuSOLVER, which for a small matrix is faster than iterating."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import scipy

import hpcmix
from hpcmix import Answer, InputError, Outlook, RowMatrix, Shard, Solver
from hpcmix.solvers.subspace import inverse_factor

_LARGEST = 16384  # it is one step, which no checkpoint can interrupt
_FEW = 5  # rows for each pair, for finding only some to pay


def diagonalises(choice: bool | None, shard: Shard, size: int, *, cpu: float, gpu: float) -> bool:
    """The user's choice, or else by the size to which it pays. A forced method needs products."""
    if choice and shard.count > 1:
        raise InputError(f"diagonalise = true needs one shard, but there are {shard.count}")
    free = shard.count == 1 and hpcmix.planned().method in ("auto", "native")
    return (
        free and size <= min(cpu if shard.xp is np else gpu, _LARGEST) if choice is None else choice
    )


def eigenpairs(matrix: RowMatrix, overlap: RowMatrix | None, count: int | None = None) -> Any:
    """The values and vectors of HC = SCε, ascending: all, or at least the lowest `count`."""
    xp, h, s = matrix.shard.xp, matrix.local, overlap.local if overlap else None
    if xp is np and s is None and count:  # SciPy's, for the same BLAS as `times`
        how = {"subset_by_index": (0, count - 1)} if _FEW * count <= len(h) else {"driver": "evd"}
        return scipy.linalg.eigh(h, check_finite=False, **how)
    if s is None:
        return xp.linalg.eigh(h)
    if xp is np:
        return scipy.linalg.eigh(h, s, check_finite=False)
    root = inverse_factor(xp, s)
    if not xp.isfinite(h := root @ h @ root.conj().T).all():  # a GPU does not raise
        raise np.linalg.LinAlgError
    values, vectors = xp.linalg.eigh(h)
    return values, root.conj().T @ vectors


def times(a: Any, b: Any) -> Any:
    """On a CPU, by SciPy's BLAS. NumPy has its own, whose threads would fight with LAPACK's."""
    if not isinstance(a, np.ndarray):
        return a @ b
    return scipy.linalg.get_blas_funcs("gemm", (a, b))(1, b.T, a.T).T


class DirectFirst(Solver):
    """If `direct` is given, its answer serves when it passes its check. If not, the job iterates.

    So the iteration alone explains what has no answer.
    """

    def __init__(
        self, direct: Callable[[], Answer] | None, iterate: Callable[[], Solver], tolerance: float
    ) -> None:
        self._direct, self._iterate, self._tolerance = direct, iterate, tolerance

    @cached_property
    def _made(self) -> Solver:
        """Not before it is needed, since making it may overwrite the inputs."""
        return self._iterate()

    @property
    def _iteration(self) -> Solver:
        self._made.state = self.state
        return self._made

    def _start(self, action: Callable[[], None]) -> None:
        action()
        self.state = self._made.state

    def begin(self) -> None:
        self.state = {"phase": "diagonalise"}
        if not self._direct:
            self._start(self._made.begin)

    def again(self) -> None:
        self._start(self._made.begin if "answer" in self.state else self._iteration.again)

    def outlook(self) -> Outlook:
        if self.state["phase"] == "diagonalise":
            return Outlook("diagonalise", int("answer" not in self.state), sites={})
        return self._iteration.outlook()

    def step(self) -> Any:
        if not (self._direct and self.state["phase"] == "diagonalise"):
            return self._iteration.step()
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            if (found := self._direct()).error <= self._tolerance:
                self.state.update(found.values, answer=[[*found.values], found.error, found.checks])
                return None
        return self._start(self._made.begin)

    def finish(self) -> Answer:
        if "answer" not in self.state:
            return self._iteration.finish()
        names, error, checks = self.state["answer"]
        return Answer({name: self.state[name] for name in names}, error, checks, "")
