"""The eigs job, beside itself in FP64, the classical filter in mixed precision, and eigh."""

import copy
import math
from contextlib import suppress
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

import hpcmix
from hpcmix import RowMatrix
from hpcmix.cli.bench.jobs.solving import Solving, alone
from hpcmix.cli.bench.timing import Race, once
from hpcmix.solvers.chebyshev import Filter
from hpcmix.solvers.eigs import EigsSolver
from hpcmix.solvers.hermitian import load_hermitian
from hpcmix.solvers.subspace import columns

TOLERANCE = 1e-10
_TF32_MATH = 3


def _in_tf32(xp: ModuleType, a: Any, b: Any) -> Any:
    """In FP32 on a CPU."""
    if xp is np:
        return a @ b
    from cupy import cublas

    from hpcmix.products.gpu.blas import math_mode

    with math_mode(_TF32_MATH):
        return cublas.gemm("N", "N", a, b, out=xp.empty((len(a), b.shape[1]), a.dtype))


class Classical(EigsSolver):
    """The same filter, degrees and locking, applied to the vectors themselves.

    Up to the step `switch`, its products are in TF32 and its filter's vectors in FP32.
    """

    def __init__(self, job: hpcmix.Eigs, matrix: RowMatrix, switch: int) -> None:
        super().__init__(job, matrix, TOLERANCE)
        self._switch = switch

    @cached_property
    def _narrow(self) -> Any:
        return self._matrix.local.astype(np.float32)

    def _product(self, block: RowMatrix, narrow: bool) -> RowMatrix:
        if not narrow:
            return self._times(block, "residual")
        product = _in_tf32(block.shard.xp, self._narrow, block.local.astype("f", copy=False))
        return block.like(product.astype(block.local.dtype, copy=False))

    def _roughly(self, block: RowMatrix) -> RowMatrix:
        return self._product(block, self.state["steps"] <= self._switch)

    def _exactly(self, block: RowMatrix) -> RowMatrix:
        return self._product(block, self.state["steps"] < self._switch)

    def _filtered(self, first: int, damping: Filter, weights: Any, locked: Any) -> RowMatrix:
        xp, dtype = self._matrix.shard.xp, "f" if self.state["steps"] <= self._switch else "d"
        x, r = (columns(self.state[name], slice(first, None)) for name in ("vectors", "residuals"))
        second = x.local + r.local * xp.asarray(weights[0, 0])
        terms = x.like(x.local.astype(dtype)), x.like(second.astype(dtype, copy=False))
        source = x.like(xp.zeros(second.shape, dtype))
        block = damping.run(self._roughly, terms, source, weights, locked)
        return block.like(block.local.astype(float, copy=False))


def _best_switch(job: hpcmix.Eigs, matrix: RowMatrix, method: str) -> tuple[int, Solving]:
    """Later switches are tried until two in a row are slower."""

    def switching(step: int) -> Solving:
        return Solving(lambda h: Classical(job, copy.deepcopy(h), step), matrix, TOLERANCE, method)

    switching(3)()  # compiles
    times: list[float] = []
    while len(times) < np.argmin([*times, math.inf]) + 3:
        times.append(math.inf)
        with suppress(hpcmix.AccuracyError):
            times[-1] = once(matrix.shard.xp, switching(len(times)))
    best = int(np.argmin(times)) + 1
    return best, switching(best)


def eigs_race(xp: ModuleType, matrix: Any, count: int) -> Race:
    """eigh finds every pair, and has no check."""
    job, loaded = hpcmix.Eigs(matrix=matrix, count=count), load_hermitian(alone(xp), "H", matrix)
    ours, native = (
        Solving(lambda h: EigsSolver(job, copy.deepcopy(h), TOLERANCE), loaded, TOLERANCE, method)
        for method in ("auto", "native")
    )
    peers: dict[str, Any] = {"FP64": native}
    for method, wide in {"native": "FP64", "auto": "emulated FP64"}.items():
        switch, solving = _best_switch(job, loaded, method)
        peers[f"on X: {switch} steps TF32, then {wide}"] = solving
    return Race(ours, peers | {"eigh": lambda: xp.linalg.eigh(loaded.local)}, ours.details)
