"""Compiling Triton kernels and launching them through CuPy.

Triton's own launcher needs a C compiler and a process-wide driver, which a user's PyTorch kernels
share. Only its compiler is used here, and nothing is specialised on sizes.

A kernel's positional arguments are arrays, `np.int32`s and Python ints (64 bits). Arrays other than of
float64 and of 32-bit integers must be 16-byte aligned. Its keyword arguments are compile-time constants and compiler options.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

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


def _type_of(argument: Any) -> str:
    if isinstance(argument, int):
        return "i64"
    return "i32" if isinstance(argument, np.int32) else _POINTERS[argument.dtype.char]


def compile_kernel(
    kernel: Any, capability: int, arguments: tuple[Any, ...], constants: dict[str, Any]
) -> Any:
    """Compile for any architecture, with no GPU needed. Triton keeps the result on disk."""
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
    source = (GluonASTSource if kernel.is_gluon() else ASTSource)(
        kernel, signature, values, aligned
    )
    # Every kernel gives the same bits with or without fusion; it is only faster with it.
    options["enable_fp_fusion"] = True
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


class CupyLauncher:
    """Runs kernels on one device, in CuPy's current stream."""

    def __init__(self, ordinal: int) -> None:
        self._cupy = require_cupy()
        device = self._cupy.cuda.Device(ordinal)
        self.capability = int(device.compute_capability)
        self.processors: int = device.attributes["MultiProcessorCount"]
        self._loaded: dict[Any, Callable[[int, tuple[Any, ...]], None]] = {}

    def __call__(self, kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
        key = (kernel.fn, arguments[0].dtype, *constants.values())
        if (run := self._loaded.get(key)) is None:
            compiled = compile_kernel(kernel, self.capability, arguments, constants)
            run = self._loaded[key] = self._load(compiled)
        run(programs, arguments)

    def _load(self, compiled: Any) -> Callable[[int, tuple[Any, ...]], None]:
        about = compiled.metadata
        cubin = next(path for path in compiled.metadata_group.values() if path.endswith(".cubin"))
        function = self._cupy.RawModule(path=cubin).get_function(about.name)
        function.max_dynamic_shared_size_bytes = about.shared
        threads = (32 * about.num_warps,)

        def run(programs: int, arguments: tuple[Any, ...]) -> None:
            # Triton appends two pointers: scratch memory, for TMA descriptors, and a profiler's.
            size = programs * about.global_scratch_size
            scratch = self._cupy.empty(size, np.int8) if size else 0
            function((programs,), threads, (*arguments, scratch, 0), shared_mem=about.shared)

        return run
