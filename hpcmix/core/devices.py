"""Finding GPUs without creating a CUDA context."""

import os
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType

from hpcmix.core.errors import DeviceError


@dataclass(frozen=True)
class Gpu:
    selector: str
    """What CUDA_VISIBLE_DEVICES must say for a child process to see this GPU alone."""
    identity: str
    """Equal for two processes on a host only if they see the same device."""


def gpu_module(name: str) -> ModuleType:
    """Import something that needs the cuda13 or cuda12 extra."""
    try:
        return import_module(name)
    except ImportError as error:
        raise DeviceError(
            f"the GPU software does not import ({error}): "
            "install hpcmix with its cuda13 or cuda12 extra"
        ) from error


@cache
def require_cupy() -> ModuleType:
    """CuPy, with at least one GPU to drive."""
    cupy = gpu_module("cupy")
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise DeviceError(f"a GPU is needed, but CUDA finds none ({error})") from error
    return cupy


def identity(ordinal: int) -> str:
    properties = require_cupy().cuda.runtime.getDeviceProperties(ordinal)
    return f"{properties['pciBusID']}-{properties['uuid'].hex()}"


def visible_gpus() -> tuple[Gpu, ...]:
    """The GPUs that this process can use, in CUDA's order; none if CuPy cannot run."""
    try:
        count = require_cupy().cuda.runtime.getDeviceCount()
    except DeviceError:
        return ()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    selectors = listed.split(",") if listed else [str(ordinal) for ordinal in range(count)]
    return tuple(Gpu(selectors[ordinal].strip(), identity(ordinal)) for ordinal in range(count))
