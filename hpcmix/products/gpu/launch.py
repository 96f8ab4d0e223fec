"""Compiling kernels, by Triton or NVRTC, and launching them through CuPy.

Triton's own launcher needs a C compiler and a process-wide driver, which a user's PyTorch kernels
share. Only its compiler is used here, and nothing is specialised on sizes.

A kernel's positional arguments are arrays, `np.int32`s and Python ints (64 bits). Arrays other than
of float64 and of 32-bit integers must be 16-byte aligned. A Triton kernel's keyword arguments are
compile-time constants and compiler options.
"""

import json
import os
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from hpcmix.core import nvrtc
from hpcmix.core.cache import cached
from hpcmix.core.devices import require_cupy

_POINTERS = {
    **{"d": "*fp64", "D": "*fp64", "f": "*fp32", "e": "*fp16"},
    **{"b": "*i8", "B": "*u8", "H": "*u16", "i": "*i32", "I": "*u32"},
}
_ALIGNED = "DfebBH"


class Launcher(Protocol):
    capability: int
    """90 for sm_90."""
    processors: int

    def __call__(self, kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None: ...


@dataclass(frozen=True, eq=False)
class CudaKernel:
    name: str
    source: str
    architecture: str
    threads: int
    shared: int
    """Bytes."""


class Compiled(NamedTuple):
    name: str
    cubin: bytes
    threads: int
    shared: int
    extras: tuple[int, ...]
    """Arguments that follow the caller's."""


def _type_of(argument: Any) -> str:
    if isinstance(argument, int):
        return "i64"
    return "i32" if isinstance(argument, np.int32) else _POINTERS[argument.dtype.char]


def _by_triton(
    kernel: Any, capability: int, arguments: tuple[Any, ...], constants: dict[str, Any]
) -> Compiled:
    types = [_type_of(argument) for argument in arguments]
    signature = dict.fromkeys(kernel.arg_names, "constexpr") | dict(
        zip(kernel.arg_names, types, strict=False)
    )
    values = {name: value for name, value in constants.items() if name in signature}
    options = {name: value for name, value in constants.items() if name not in signature}
    aligned = {
        (at,): [["tt.divisibility", 16]]
        for at, argument in enumerate(arguments)
        if types[at][0] == "*" and argument.dtype.char in _ALIGNED
    }
    # Every kernel gives the same bits with or without fusion; it is only faster with it.
    options["enable_fp_fusion"] = True
    source = ASTSource(kernel, signature, values, aligned)

    def make() -> bytes:
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        about = compiled.metadata
        header = json.dumps([about.name, 32 * about.num_warps, about.shared])
        return b"\n".join([header.encode(), compiled.asm["cubin"]])

    # To look in its own cache, Triton would hash its whole installation, in every process.
    settings = sorted(item for item in os.environ.items() if item[0].startswith("TRITON_"))
    identity = f"{source.hash()} {capability} {options} {triton.__version__} {settings}"
    header, _, cubin = cached("product", identity, make).partition(b"\n")
    name, threads, shared = json.loads(header)
    # Triton appends two pointers, to scratch memory that none of these kernels uses.
    return Compiled(name, cubin, threads, shared, (0, 0))


def _by_nvrtc(kernel: CudaKernel) -> Compiled:
    cubin = nvrtc.kept(kernel.source, f"-arch={kernel.architecture}")
    return Compiled(kernel.name, cubin, kernel.threads, kernel.shared, ())


def compile_kernel(
    kernel: Any, capability: int, arguments: tuple[Any, ...], constants: dict[str, Any]
) -> Compiled:
    """Compile for any architecture, with no GPU needed. The result is kept on disk."""
    if isinstance(kernel, CudaKernel):
        return _by_nvrtc(kernel)
    return _by_triton(kernel, capability, arguments, constants)


class CupyLauncher:
    """Runs kernels on one device, in CuPy's current stream."""

    def __init__(self, ordinal: int) -> None:
        self._cupy = require_cupy()
        device = self._cupy.cuda.Device(ordinal)
        self.capability = int(device.compute_capability)
        self.processors: int = device.attributes["MultiProcessorCount"]
        self._loaded: dict[Any, tuple[Any, Compiled]] = {}

    def __call__(self, kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
        key = (id(kernel), arguments[0].dtype, *constants.values())
        if (loaded := self._loaded.get(key)) is None:
            compiled = compile_kernel(kernel, self.capability, arguments, constants)
            function, driver = nvrtc.function(compiled.cubin, compiled.name), self._cupy.cuda.driver
            limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.funcSetAttribute(function.ptr, limit, compiled.shared)
            loaded = self._loaded[key] = function, compiled
        function, (_, _, threads, shared, extras) = loaded
        function((programs,), (threads,), arguments + extras, shared_mem=shared)
