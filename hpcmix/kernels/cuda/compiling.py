"""Compiling a kernel's CUDA through the cache, and loading it on a device."""

from functools import cache
from typing import Any

from hpcmix.core import nvrtc
from hpcmix.core.cache import cached
from hpcmix.core.devices import require_cupy


def options(capability: int) -> tuple[str, ...]:
    """Lowering has fused what is to be fused."""
    return f"-arch=sm_{capability}", "-std=c++17", "--fmad=false"


def cubin(source: str, capability: int) -> bytes:
    identity = f"{source} {options(capability)} {nvrtc.version()}"
    return cached("kernel", identity, lambda: nvrtc.compiled(source, *options(capability)))


@cache  # unloading one could pull it from under a stream or a graph
def loaded(source: str, name: str, device: int) -> Any:
    cuda = require_cupy().cuda
    module = cuda.Module()
    module.load(cubin(source, int(cuda.Device(device).compute_capability)))
    return module.get_function(name)
