"""Compiling CUDA, with no GPU needed. CuPy's own way flushes subnormals and lacks sm_90a."""

from typing import Any, Literal

from hpcmix.core.cache import cached
from hpcmix.core.devices import gpu_module, require_cupy
from hpcmix.core.errors import DeviceError


def version() -> str:
    return str(gpu_module("cuda.bindings.nvrtc").nvrtcVersion()[1:])


def compiled(source: str, *options: str, wanted: Literal["CUBIN", "PTX"] = "CUBIN") -> bytes:
    nvrtc = gpu_module("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    kind = "ProgramLog" if failed else wanted
    output = b" " * getattr(nvrtc, f"nvrtcGet{kind}Size")(program)[1]
    getattr(nvrtc, f"nvrtcGet{kind}")(program, output)
    nvrtc.nvrtcDestroyProgram(program)
    if failed:
        raise DeviceError(f"NVRTC cannot compile a kernel: {output.decode()}")
    return bytes(output)


def kept(source: str, *options: str) -> bytes:
    """Its cubin, through the cache."""
    return cached("kernel", f"{source} {options} {version()}", lambda: compiled(source, *options))


def function(cubin: bytes, name: str) -> Any:
    """Loaded on the current device, for as long as it is held."""
    module = require_cupy().cuda.Module()
    module.load(cubin)
    return module.get_function(name)
