"""The CPU as a back end: its stages, BLAS, and its measured rates."""

import platform
import timeit
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from types import ModuleType
from typing import Literal

import numpy as np

from hpcmix.core.arrays import Array, runs
from hpcmix.products.cpu.exact import chunks
from hpcmix.products.cpu.measure import Measuring
from hpcmix.products.cpu.residues import Residues
from hpcmix.products.cpu.slices import Slicing
from hpcmix.products.rates import Rates, remembered
from hpcmix.products.shape import Shape, Symmetry

_PROBE_SIZE = 1024
_MIRRORED = 128  # rows at a time
_BANDS = 8  # of rows, in which only the lower part of a Hermitian product is computed


def _measure() -> Rates:
    def seconds(call: Callable[[], object]) -> float:
        return min(timeit.repeat(call, number=1, repeat=4))

    a, b = np.random.default_rng(0).random((2, _PROBE_SIZE, _PROBE_SIZE))
    x, y, flops = a.astype(np.float32), b.astype(np.float32), 2 * _PROBE_SIZE**3
    fp64, fp32 = flops / seconds(lambda: a @ b), flops / seconds(lambda: x @ y)
    return Rates(fp64, fp32, memory=2 * a.nbytes / seconds(lambda: np.copyto(b, a)))


class CpuBackend(Measuring, Residues, Slicing):
    name: Literal["cpu", "gpu"] = "cpu"
    xp: ModuleType = np
    emulates = False
    workspace = 1 << 30

    @cached_property
    def rates(self) -> Rates:
        from threadpoolctl import threadpool_info

        blas = [(pool.get("architecture"), pool["num_threads"]) for pool in threadpool_info()[:1]]
        return remembered(f"{platform.node()}, NumPy {np.__version__}, {blas}", _measure)

    def table(self, make: Callable[..., Array], *key: Hashable) -> Array:
        return make(*key)

    def native(
        self,
        left: Array,
        right: Array,
        out: Array,
        symmetry: Symmetry = Symmetry.NONE,
        alpha: complex = 1,
        beta: complex = 0,
    ) -> None:
        if beta:
            self.update(out, left @ right.T, alpha, beta)
            return
        if symmetry == Symmetry.SYMMETRIC:
            # NumPy calls syrk, and mirrors, for a plain array and its own transpose.
            left = right = left if left.flags.forc and left.flags.aligned else left.copy()
        if symmetry == Symmetry.HERMITIAN:
            for rows in runs(len(out), max(_MIRRORED, len(out) // _BANDS)):
                np.matmul(left[rows], right[: rows.stop].T, out=out[rows, : rows.stop])
            self.mirror(out, symmetry)
        else:
            np.matmul(left, right.T, out=out)
        if alpha != 1:
            out *= alpha

    def halves_natively(self, shape: Shape) -> bool:
        return False

    def native_if_adjoint(self, left: Array, right: Array, out: Array) -> None:
        differs = self.differences(left, right)[0]
        self.native(left, right, out, Symmetry.NONE if differs else Symmetry.HERMITIAN)

    def matmul(self, a: Array, b: Array, out: Array | None = None) -> Array:
        return np.matmul(a, b, out=out)

    def update(self, out: Array, product: Array, alpha: complex, beta: complex) -> None:
        if alpha != 1:
            product *= alpha
        if beta != 1:
            out *= beta
        out += product

    def multiply_fp64(
        self, left: Array, right: Array, out: Array, symmetry: Symmetry, unless: Array
    ) -> None:
        if not unless[0]:
            self.native(left, right, out, symmetry)

    def differences(self, left: Array, right: Array) -> Array:
        same = left[-1, 0] == right[-1, 0].conjugate() and all(
            np.array_equal(left[chunk], right[chunk].conj()) for chunk in chunks(left)
        )
        return np.array([not same])

    def mirror(self, out: Array, symmetry: Symmetry, unless: Array | None = None) -> None:
        if unless is not None and unless[0]:
            return
        turned = np.conjugate if symmetry == Symmetry.HERMITIAN else np.positive
        for rows in runs(len(out), _MIRRORED):
            square = out[rows, rows]
            np.copyto(square, turned(square.T), where=~np.tri(len(square), dtype=bool))
            turned(out[rows, : rows.start].T, out=out[: rows.start, rows])
        if symmetry == Symmetry.HERMITIAN:
            np.fill_diagonal(out.imag, 0)

    # Nothing is queued or pooled on a CPU.

    def arena(self, memory: int | Array) -> AbstractContextManager[object]:
        return nullcontext()

    def room(self) -> int | None:
        return None

    def lasting(self) -> AbstractContextManager[object]:
        return nullcontext()

    def aside(self) -> AbstractContextManager[object]:
        return nullcontext()

    def capturing(self) -> bool:
        return False

    def pin(self, array: Array) -> Array:
        return array

    def stream(self) -> None:
        return None

    def synchronize(self) -> None:
        pass
