"""The most GPU memory that arrays take."""

from typing import Any

from hpcmix.core.devices import require_cupy


class DevicePeak:
    """An allocator for CuPy. It counts from what was in use when it was made."""

    def __init__(self) -> None:
        self._pool = require_cupy().get_default_memory_pool()
        self._before, self.most = self._pool.used_bytes(), 0

    def __call__(self, size: int) -> Any:
        memory = self._pool.malloc(size)
        self.most = max(self.most, self._pool.used_bytes() - self._before)
        return memory
