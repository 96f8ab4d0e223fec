"""Changing the format that an array is stored in."""

from contextlib import nullcontext
from typing import Any

from hpcmix.core.arrays import Array, namespace, on_gpu
from hpcmix.core.checks import check_choice
from hpcmix.core.errors import InputError
from hpcmix.core.formats import DTYPES, GPU_DTYPES, Storage
from hpcmix.core.split import Split
from hpcmix.kernels.arguments import plain
from hpcmix.kernels.kernel import kernel


@kernel
def copy(i: Any, x: Any, out: Any) -> None:
    out[i] = x[i]


_IN_FP64 = copy.using(Split())


def convert(x: Array, format: Storage, out: Array | None = None) -> Array:
    """A copy in "fp64", "fp32", "fp16", "bf16", "e4m3" or "e5m2", rounded as a kernel stores.

    What is too large becomes infinite, or NaN in e4m3.
    """
    check_choice("format", format, tuple(DTYPES))
    if not hasattr(x := plain("x", x), "strides"):
        raise InputError(f"x must be an array, not {type(x).__name__}")
    xp, dtype = namespace(x), (GPU_DTYPES if on_gpu(x) else DTYPES)[format]
    if out is None:
        with x.device if on_gpu(x) else nullcontext():
            out = xp.empty(x.shape, dtype)
    elif not hasattr(out := plain("out", out), "strides"):
        raise InputError(f"out must be an array, not {type(out).__name__}")
    elif (out.shape, out.dtype) != (x.shape, dtype):
        raise InputError(f"out is {out.dtype} {out.shape}, but the copy is {dtype} {x.shape}")
    flat = not x.ndim or (x.flags.c_contiguous and out.flags.c_contiguous)
    _IN_FP64(*((x.reshape(-1), out.reshape(-1)) if flat else (x, out)))
    return out
