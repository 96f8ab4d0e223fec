"""The back end for one real GPU: the Triton stages, cuBLAS, and the device's measured rates."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np

from hpcmix.core.arrays import Array
from hpcmix.core.devices import require_cupy
from hpcmix.core.errors import DeviceError
from hpcmix.products.choice import Rates, int8_operations
from hpcmix.products.gpu.launch import CupyLauncher
from hpcmix.products.gpu.stages import Stages

_OLDEST = 80  # Triton's INT8 tensor-core products need Ampere or later
_LATENCY = 150e-6  # roughly the host's work that no kernel hides
_PROBE_SIZE, _PROBE_PLANES = 2048, 14


class GpuBackend(Stages):
    name: Literal["cpu", "gpu"] = "gpu"

    def __init__(self, ordinal: int) -> None:
        super().__init__(require_cupy(), CupyLauncher(ordinal))
        self.workspace: int = self.xp.cuda.Device(ordinal).mem_info[1] // 4

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def scan(self, rows: Array) -> Array:
        if self._launch.capability < _OLDEST:
            raise DeviceError(
                f"emulation needs compute capability 8.0, but this GPU has "
                f"{self._launch.capability / 10}"
            )
        return super().scan(rows)

    def native(self, left: Array, right: Array, out: Array) -> None:
        if left is not right:
            self.xp.dot(left, right.T, out=out)
            return
        from cupy import cublas

        cublas.syrk("N", self.xp.ascontiguousarray(left), out=out, lower=True)
        self.mirror(out)

    def _best_seconds(self, call: Callable[[], object], repeats: int = 4) -> float:
        times = []
        for _ in range(3):
            self.synchronize()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            self.synchronize()
            times.append(time.perf_counter() - start)
        return min(times) / repeats

    @cached_property
    def rates(self) -> Rates | None:
        """Measured once in each process, at the first product that is large enough to care."""
        if self._launch.capability < _OLDEST:
            return None
        xp, n = self.xp, _PROBE_SIZE
        a = xp.asarray(np.random.default_rng(0).random((n, n)))
        out = xp.empty_like(a)
        planes = self.split(a, xp.asarray(np.full(n, 2.0**30)), _PROBE_PLANES)
        other, large = planes.copy(), xp.empty((2, 4 * n * n))
        fp64 = self._best_seconds(lambda: self.native(a, a.T, out))
        int8 = self._best_seconds(lambda: self.multiply(planes, other))
        copy = self._best_seconds(lambda: xp.copyto(large[0], large[1]))
        operations = int8_operations(n * n, n, _PROBE_PLANES)
        return Rates(2 * n**3 / fp64, operations / int8, large.nbytes / copy, _LATENCY)
