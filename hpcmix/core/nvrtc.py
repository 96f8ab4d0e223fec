"""Compiling CUDA, with no GPU needed. CuPy's own way flushes subnormals and lacks sm_90a."""

from typing import Literal

from hpcmix.core.devices import gpu_module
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
