"""Compiling a kernel's CUDA through the cache, and loading it on a device."""

from functools import cache
from typing import Any

from hpcmix.core import nvrtc
from hpcmix.core.devices import require_cupy


def options(capability: int) -> tuple[str, ...]:
    """Lowering has fused what is to be fused."""
    return f"-arch=sm_{capability}", "-std=c++17", "--fmad=false"


def cubin(source: str, capability: int) -> bytes:
    return nvrtc.kept(source, *options(capability))


@cache  # unloading one could pull it from under a stream or a graph
def loaded(source: str, name: str, device: int) -> Any:
    capability = int(require_cupy().cuda.Device(device).compute_capability)
    return nvrtc.function(cubin(source, capability), name)
