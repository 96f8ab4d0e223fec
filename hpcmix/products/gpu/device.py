"""The back end for one real GPU: the Triton stages, cuBLAS, and the device's measured rates."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import triton

from hpcmix.core.arrays import Array
from hpcmix.core.devices import require_cupy
from hpcmix.core.errors import DeviceError
from hpcmix.products.formats.crt import Crt
from hpcmix.products.formats.slices import Halves, on_device
from hpcmix.products.gpu import blas
from hpcmix.products.gpu.launch import CupyLauncher
from hpcmix.products.gpu.memory import Memory
from hpcmix.products.gpu.stages import KernelStages
from hpcmix.products.rates import Rates, remembered
from hpcmix.products.shape import Shape, Symmetry

_OLDEST = 80  # Triton's INT8 tensor-core products need Ampere or later
_LATENCY = 300e-6  # roughly the host's work that no kernel hides
_PROBE = Shape(2048, 4096, 2048)
_CRAMPED = Rates(1e14, 1e14, 1e12, 1e12, 1e12)  # with no room to measure, emulation never pays
_SETTLING = 0.25  # seconds
_SYRK_ROWS = 2048  # with fewer, syrk leaves much of the GPU idle
_SHALLOW = 256  # up to this k, a pass to mirror a result costs more than our own kernel loses


class GpuBackend(KernelStages, Memory):
    name: Literal["cpu", "gpu"] = "gpu"

    def __init__(self, ordinal: int) -> None:
        super().__init__(require_cupy(), CupyLauncher(ordinal))
        self._properties = self.xp.cuda.runtime.getDeviceProperties(ordinal)
        self.workspace: int = self._properties["totalGlobalMem"] // 2
        self.emulates = self._launch.capability >= _OLDEST
        self._side_stream = self.xp.cuda.Stream(non_blocking=True)
        self._tables = lru_cache(512)(self._upload)
        self._pinned: dict[int, Array] = {}
        self._never = self._upload(np.zeros, 1, "i")
        self._update = self.xp.ElementwiseKernel(
            "T product, T alpha, T beta", "T out", "out = alpha * product + beta * out", "update"
        )

    def stream(self) -> Any:
        return self.xp.cuda.get_current_stream()

    def synchronize(self) -> None:
        self.stream().synchronize()

    def capturing(self) -> bool:
        return bool(self.stream().is_capturing())

    @contextmanager
    def aside(self) -> Iterator[None]:
        with self.lasting(), self._side_stream:
            yield
            self.synchronize()

    def pin(self, array: Array) -> Array:
        if self.capturing():
            self._pinned[id(array)] = array
        return array

    def _upload(self, make: Callable[..., Array], *key: Hashable) -> Array:
        with self.aside():
            return self.xp.asarray(make(*key))

    def table(self, make: Callable[..., Array], *key: Hashable) -> Array:
        return self.pin(self._tables(make, *key))

    def scan(self, rows: Array) -> Array:
        if not self.emulates:
            raise DeviceError(
                f"emulation needs compute capability 8.0, but this GPU has "
                f"{self._launch.capability / 10}"
            )
        return super().scan(rows)

    def native(
        self,
        left: Array,
        right: Array,
        out: Array,
        symmetry: Symmetry = Symmetry.NONE,
        alpha: complex = 1,
        beta: complex = 0,
    ) -> None:
        if symmetry and left.shape[1] <= _SHALLOW and self.emulates:
            self.multiply_fp64(left, right, out, symmetry, self._never)
            return
        half = symmetry == Symmetry.SYMMETRIC and len(left) >= _SYRK_ROWS
        whole = left.flags.forc and right.flags.forc and out.flags.c_contiguous
        if whole and not half and (alpha, beta) == (1, 0) and out.dtype.char in "dD":
            self.matmul(left, right.T, out)  # the quickest to call
        else:
            blas.multiply(left, None if half else right, out, alpha, beta)
        if symmetry:
            self.mirror(out, symmetry)

    def halves_natively(self, shape: Shape) -> bool:
        return self.emulates and shape.k <= _SHALLOW and shape.m >= _SYRK_ROWS

    def native_if_adjoint(self, left: Array, right: Array, out: Array) -> None:
        if max(left.shape) <= _SHALLOW and self.emulates:  # one launch, not three
            self.multiply_fp64(left, right, out, Symmetry.NONE, self._never)
        else:
            self.native(left, right, out)
            self.mirror(out, Symmetry.HERMITIAN, self.differences(left, right))

    def matmul(self, a: Array, b: Array, out: Array | None = None) -> Array:
        if blas.is_inner(a, b) and not self.capturing():
            return blas.inner(a, b, out)
        if not blas.EMULATING:
            if out is None:
                return a @ b
            # CuPy's matmul function spends longer in Python than a small product takes.
            plain = a.ndim == b.ndim == 2 and out.flags.c_contiguous
            return a.dot(b, out) if plain else self.xp.matmul(a, b, out=out)
        if max(a.ndim, b.ndim) == 2:  # only in a batch does CuPy leave the math mode its say
            a, b = (a[None], b) if a.ndim == 2 else (a, b[None])
            batch = self.matmul(a, b, None if out is None else out[None])
            return batch[0] if out is None else out
        with blas.math_mode(blas.PEDANTIC):
            return self.xp.matmul(a, b, out=out)

    def update(self, out: Array, product: Array, alpha: complex, beta: complex) -> None:
        self._update(product, out.dtype.type(alpha), out.dtype.type(beta), out)

    def _seconds(self, call: Callable[[], object]) -> float:
        """Once the clocks have settled, the best of several short runs.

        So another process on the GPU does not spoil the rates for good.
        """
        call()
        start = time.perf_counter()
        while time.perf_counter() < start + _SETTLING:
            for _ in range(8):
                call()
            self.synchronize()
        events = [self.xp.cuda.Event() for _ in range(9)]
        for event in events:
            call()
            event.record()
        self.synchronize()
        return float(min(map(self.xp.cuda.get_elapsed_time, events, events[1:]))) / 1e3

    def _measure(self) -> Rates:
        xp, (m, n, k) = self.xp, _PROBE[:3]
        b = xp.asarray(np.random.default_rng(0).standard_normal((n, k)))
        narrow, out, flops = b.astype(np.float32), xp.empty((m, n)), 2 * m * n * k
        narrow_out, large = xp.empty((m, n), np.float32), xp.empty((2, 2 * n * k))
        rates = Rates(
            fp64=flops / self._seconds(lambda: self.native(b[:m], b, out)),
            fp32=flops / self._seconds(lambda: self.native(narrow[:m], narrow, narrow_out)),
            memory=large.nbytes / self._seconds(lambda: xp.copyto(large[0], large[1])),
            latency=_LATENCY,
        )
        if not self.emulates:
            return rates
        crt, halves, one, scan = Crt(14, 1), Halves(1, 1), on_device(self, 1), self.scan(b)
        (x, y), (u, v) = (
            [form.split(self, b[:rows], scan[:, :rows], "left").planes for rows in (m, n)]
            for form in (crt, halves)
        )
        everything = x, y, crt.basis, _PROBE, slice(0, crt.count), None
        int8 = self._seconds(lambda: self.multiply_residues(*everything))
        fp16 = self._seconds(lambda: self.multiply_slices(u, v, one, _PROBE))
        return rates._replace(
            int8=crt.operations(_PROBE) / int8, fp16=halves.operations(_PROBE) / fp16
        )

    @cached_property
    def rates(self) -> Rates:
        """Looked up, or measured, at the first product that is large enough to care."""
        from hpcmix import __version__

        identity = (
            f"{self._properties['name'].decode()} {self._properties['uuid'].hex()}, hpcmix "
            f"{__version__}, CuPy {self.xp.__version__}, Triton {triton.__version__}, "
            f"{'pedantic' if blas.EMULATING else 'default'} cuBLAS"
        )
        try:
            with self.aside():
                return remembered(identity, self._measure)
        except MemoryError:
            return _CRAMPED
        finally:
            if not self.capturing():
                self.xp.get_default_memory_pool().free_all_blocks(self._side_stream)
