"""Which format each block of a kernel's indices is computed in."""

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Literal, get_args

import numpy as np
import numpy.typing as npt

from hpcmix.core.arrays import ceil_div, power_within
from hpcmix.core.checks import check_choice
from hpcmix.core.errors import InputError

Compute = Literal["fp64", "fp32", "fp16", "bf16"]
Math = Literal["accurate", "fast", "approximate"]
Order = Literal["contiguous", "scattered"]

COMPUTE: tuple[Compute, ...] = get_args(Compute)

BLOCK = 1024
"""Consecutive indices, in C order, that share a format."""

_GOLDEN = (math.sqrt(5) - 1) / 2
_SCATTERED_RUNS = 256  # at least, if there are so many blocks; long runs keep a stencil in cache


@dataclass(frozen=True, kw_only=True)
class Split:
    """The shares of a kernel's blocks that each narrow format takes. The rest are FP64.

    The narrowest blocks come first if `order` is "contiguous", and are spread evenly if it is
    "scattered". `math` is the policy for functions in the narrow blocks.
    """

    fp32: float = 0.0
    fp16: float = 0.0
    bf16: float = 0.0
    order: Order = "contiguous"
    math: Math = "accurate"
    blocks: bytes | None = field(default=None, repr=False)
    """Set by `of_blocks`: each block's place in COMPUTE."""

    def __post_init__(self) -> None:
        check_choice("order", self.order, get_args(Order))
        check_choice("math", self.math, get_args(Math))
        shares = {name: getattr(self, name) for name in COMPUTE[1:]}
        for name, share in shares.items():
            if not (isinstance(share, Real) and 0 <= float(share) <= 1):
                raise InputError(f"{name} = {share!r}, but it must be a share between 0 and 1")
        if sum(shares.values()) > 1 + 1e-9:
            raise InputError(f"the shares {shares} add up to more than 1")

    @classmethod
    def whole(cls, format: Compute, math: Math = "accurate") -> "Split":
        """Every block in one format."""
        check_choice("format", format, COMPUTE)
        fp32, fp16, bf16 = (float(format == name) for name in COMPUTE[1:])
        return cls(fp32=fp32, fp16=fp16, bf16=bf16, math=math)

    @classmethod
    def of_blocks(cls, formats: npt.ArrayLike, math: Math = "accurate") -> "Split":
        """A split that names each block's format, for calls with exactly so many blocks."""
        names = np.ravel(formats)
        for name in np.unique(names).tolist():
            check_choice("a block's format", name, COMPUTE)
        codes = (names[:, None] == np.array(COMPUTE)).argmax(axis=1).astype(np.uint8)
        _, fp32, fp16, bf16 = (np.bincount(codes, minlength=4) / max(len(codes), 1)).tolist()
        return cls(fp32=fp32, fp16=fp16, bf16=bf16, math=math, blocks=codes.tobytes())

    def codes(self, count: int) -> npt.NDArray[np.uint8]:
        """Each of so many blocks' place in COMPUTE. A larger share keeps a smaller one's blocks."""
        if self.blocks is not None:
            if len(self.blocks) != count:
                raise InputError(
                    f"the split names {len(self.blocks)} blocks, but this call has {count} "
                    f"of {BLOCK} indices"
                )
            return np.frombuffer(self.blocks, np.uint8)
        run = power_within(count // _SCATTERED_RUNS) if self.order == "scattered" else 1
        runs = ceil_div(count, run)
        ends = np.rint(np.cumsum([self.bf16, self.fp16, self.fp32]) * runs).clip(0, runs)
        codes = np.array([3, 2, 1, 0], np.uint8).repeat(np.diff([0, *ends, runs]).astype(int))
        if self.order == "scattered":
            codes[np.argsort(np.arange(runs) * _GOLDEN % 1)] = codes.copy()
        return codes.repeat(run)[:count]
