"""Where a product's arrays come from: a workspace, unless they must outlast it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from types import ModuleType
from typing import Any, NamedTuple

from hpcmix.core.arrays import Array, on_gpu

_UNIT = 512  # CuPy's pool rounds to this, and aligns to it


class _Arena(NamedTuple):
    pool: Any
    outer: Callable[[int], Any]
    """The allocator that it displaced."""


_open: ContextVar[_Arena | None] = ContextVar("hpcmix.arena", default=None)


class Memory:
    xp: ModuleType

    def _pool_in(self, memory: Array) -> Any:
        """A CuPy pool that has this array to share out, and can get no more."""
        cuda, skipped = self.xp.cuda, -memory.data.ptr % _UNIT
        size = max(0, memory.nbytes - skipped) // _UNIT * _UNIT
        supply = [cuda.UnownedMemory(memory.data.ptr + skipped, size, None, memory.device.id)]

        def allocate(wanted: int) -> Any:
            if not supply or wanted > size:
                raise MemoryError(f"it has no room for {wanted} more")
            return cuda.MemoryPointer(supply.pop(), 0)

        pool = cuda.MemoryPool(allocate)
        pool.malloc(size)
        return pool

    @contextmanager
    def _allocating(self, arena: _Arena | None, allocator: Callable[[int], Any]) -> Iterator[None]:
        token = _open.set(arena)
        try:
            with self.xp.cuda.using_allocator(allocator):
                yield
        finally:
            _open.reset(token)

    @contextmanager
    def arena(self, memory: int | Array) -> Iterator[None]:
        if _open.get():
            yield
            return
        held = memory if on_gpu(memory) else self.xp.empty(memory, "B")
        pool = self._pool_in(held)
        with self._allocating(_Arena(pool, self.xp.cuda.get_allocator()), pool.malloc):
            yield

    def room(self) -> int | None:
        return int(arena.pool.free_bytes()) if (arena := _open.get()) else None

    def lasting(self) -> AbstractContextManager[object]:
        return self._allocating(None, arena.outer) if (arena := _open.get()) else nullcontext()
