"""The floating-point formats that kernels store, and rounding to them as a GPU does."""

from typing import Any, Literal

import ml_dtypes
import numpy as np
import numpy.typing as npt

from hpcmix.core.split import Compute

Storage = Literal[Compute, "e4m3", "e5m2"]

DTYPES: dict[str, np.dtype[Any]] = {
    "fp64": np.dtype(np.float64),
    "fp32": np.dtype(np.float32),
    "fp16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
HALVES, BYTES = ("fp16", "bf16"), ("e4m3", "e5m2")

GPU_DTYPES = DTYPES | {name: np.dtype([(name, np.uint8)]) for name in BYTES}
"""CuPy refuses FP8, but holds a record of one byte."""

FORMATS = {dtype: name for table in (DTYPES, GPU_DTYPES) for name, dtype in table.items()}


def rounded(values: npt.ArrayLike, name: str) -> npt.NDArray[Any]:
    """To nearest, and by way of FP32 for the formats that are narrower."""
    if name == "fp64":
        return np.asarray(values, np.float64)
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(np.float32, copy=False).astype(DTYPES[name], copy=False)
