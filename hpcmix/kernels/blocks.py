"""The blocks that each format takes in a call."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import numpy.typing as npt

from hpcmix.core.split import COMPUTE, Compute, Split


@dataclass(frozen=True, eq=False)
class Blocks:
    format: Compute
    listed: npt.NDArray[np.intp]
    """In order, and never empty."""


@lru_cache(64)
def blocks_by_format(split: Split, count: int) -> list[Blocks]:
    """The widest first."""
    codes = split.codes(count)
    found = (Blocks(name, np.flatnonzero(codes == code)) for code, name in enumerate(COMPUTE))
    return [each for each in found if len(each.listed)]
