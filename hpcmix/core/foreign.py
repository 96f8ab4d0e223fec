"""Arrays of other libraries, such as PyTorch and JAX, seen as NumPy or CuPy arrays with no copy."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from hpcmix.core.arrays import Array, on_gpu
from hpcmix.core.devices import require_cupy
from hpcmix.core.errors import InputError

_DLPACK_CUDA = 2


def is_lazy(value: object) -> bool:
    """Whether it is a Dask array."""
    module = sys.modules.get("dask.array.core")
    return module is not None and isinstance(value, module.Array)


def _library(value: object) -> str | None:
    for name, kind in ("torch", "Tensor"), ("jax", "Array"):
        if isinstance(value, getattr(sys.modules.get(name), kind, ())):
            return name
    return None


def _in_same_stream(tensor: Any) -> Array | None:
    """A view, if CuPy need not wait for it. That spares DLPack's handshake, which is slow."""
    torch = sys.modules["torch"]
    kind = {torch.float64: "d", torch.complex128: "D", torch.float32: "f"}.get(tensor.dtype)
    if not (kind and tensor.is_cuda and tensor.layout == torch.strided and tensor.numel()):
        return None
    cupy, ordinal, size = require_cupy(), tensor.get_device(), tensor.itemsize
    ours = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream().ptr
    if ours != (ordinal, torch.cuda.current_stream(ordinal).cuda_stream):
        return None
    steps = [step * size for step in tensor.stride()]
    span = size + sum((length - 1) * step for length, step in zip(tensor.shape, steps, strict=True))
    memory = cupy.cuda.UnownedMemory(tensor.data_ptr(), span, tensor, ordinal)
    return cupy.ndarray(tuple(tensor.shape), kind, cupy.cuda.MemoryPointer(memory, 0), steps)


def adopt(label: str, value: Any) -> Array:
    """On a GPU, CuPy's current stream waits for the work that the other library has queued."""
    if type(value) is np.ndarray or on_gpu(value):
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise InputError(f"{label} is a masked array: fill it first")
    if is_lazy(value):
        raise InputError(f"{label} is a Dask array: only kernels, and matmul with no out, take one")
    if getattr(value, "requires_grad", False):
        raise InputError(f"{label} needs gradients, which hpcmix does not give: detach it first")
    try:
        # PyTorch may conjugate or negate by a flag alone, which the memory does not show.
        if hasattr(value, "resolve_conj"):
            value = value.resolve_conj().resolve_neg()
        if _library(value) == "torch" and (array := _in_same_stream(value)) is not None:
            return array
        if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _DLPACK_CUDA:
            with require_cupy().cuda.Device(value.__dlpack_device__()[1]):
                return require_cupy().from_dlpack(value)
        if hasattr(value, "__cuda_array_interface__"):
            return require_cupy().asarray(value)
        return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{label} cannot be read as an array: {error}") from error


def require_writable(label: str, value: Any) -> None:
    """That writing to what `adopt` makes of it changes it, and nothing else."""
    if (library := _library(value)) == "jax":
        raise InputError(f"{label} is written, but JAX's arrays cannot be changed")
    if library == "torch" and (value.is_conj() or value.is_neg()):
        raise InputError(f"{label} is written, but is a lazy conjugate or negative of a tensor")


def note_written(value: Any) -> None:
    """So that PyTorch refuses a gradient that needs the tensor's old values."""
    if _library(value) == "torch" and not value.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(value)


@lru_cache(64)
def _stream(_: int, pointer: int) -> Any:
    """Of the current device, whose ordinal comes first."""
    stream = require_cupy().cuda.Stream
    named = SimpleNamespace(__cuda_stream__=lambda: (0, pointer))
    return stream.from_external(named) if pointer else stream.null


def _as_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    return torch.from_dlpack(array) if on_gpu(array) else torch.from_numpy(np.asarray(array))


def _as_jax(array: Array) -> Any:
    jax = sys.modules["jax"]
    if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        raise InputError(f"the result is {array.dtype}, which JAX needs jax_enable_x64 to hold")
    if on_gpu(array):
        return jax.numpy.from_dlpack(array if array.flags.c_contiguous else array.copy())
    return jax.device_put(array, jax.devices("cpu")[0])


def _borrows_gpu_memory(value: Any) -> bool:
    if value is None or type(value) is np.ndarray or on_gpu(value):
        return False
    if _library(value) == "torch":
        return bool(value.is_cuda)
    if where := getattr(value, "__dlpack_device__", None):
        try:
            return bool(where()[0] == _DLPACK_CUDA)
        except (BufferError, RuntimeError, TypeError, ValueError):
            return False  # adopting it will say why
    return hasattr(value, "__cuda_array_interface__")


@contextmanager
def visiting(values: Any, sync: bool = True) -> Iterator[Callable[[Array], Any]]:
    """For work on these arguments. Yields what gives a result the type of the first foreign one.

    Work on PyTorch's tensors alone is queued in its stream. Any other library may reuse memory that
    is still being read, so unless `sync` is off, the block ends by waiting for the GPU.
    """
    borrowed, libraries = list(filter(_borrows_gpu_memory, values)), list(map(_library, values))
    give = {"torch": _as_torch, "jax": _as_jax}.get(next(filter(None, libraries), ""))
    with ExitStack() as stack:
        if borrowed and hasattr(borrowed[0], "__dlpack_device__"):
            ordinal = borrowed[0].__dlpack_device__()[1]
            stack.enter_context(require_cupy().cuda.Device(ordinal))
        others = any(map(on_gpu, values)) or any(_library(one) != "torch" for one in borrowed)
        if borrowed and not others:
            theirs = sys.modules["torch"].cuda.current_stream(ordinal).cuda_stream
            stack.enter_context(_stream(ordinal, theirs))
        elif borrowed and sync:
            stack.callback(require_cupy().cuda.get_current_stream().synchronize)
        yield give or (lambda array: array)
