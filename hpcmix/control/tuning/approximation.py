"""One variant of a kernel: a level of every knob."""

from dataclasses import dataclass, field
from typing import Literal

from hpcmix.core.split import COMPUTE, Split
from hpcmix.kernels.cuda.variant import Tiling


@dataclass(frozen=True)
class Approximation:
    split: Split = field(default_factory=Split)
    fuse: tuple[int, ...] = ()
    """The neighbours that share a result, along each axis of the index."""
    bits: Literal[0, 16, 8, 4, 2] = 0
    """That snapshots are packed in."""
    discard: int = 1
    """Contended atomic adds are made by one index in so many."""
    tiling: Tiling = field(default_factory=Tiling)

    @property
    def narrowed(self) -> bool:
        return bool(self.split.fp32 or self.split.fp16 or self.split.bf16)

    @property
    def fused(self) -> bool:
        return max(self.fuse, default=1) > 1

    def __str__(self) -> str:
        shares = {name: getattr(self.split, name) for name in COMPUTE[1:]}
        parts = [f"{s:.0%} {name}".removeprefix("100% ") for name, s in shares.items() if s]
        parts += [f"{self.split.math} math"] * (self.split.math != "accurate")
        parts += [f"fused {'x'.join(map(str, self.fuse))}"] * self.fused
        parts += [f"packed in {self.bits} bits"] * bool(self.bits)
        parts += [f"1 in {self.discard} atomics"] * (self.discard > 1)
        shape = " ({} threads, width {})".format(*self.tiling) * any(self.tiling)
        return (", ".join(parts) or "exact") + shape
