"""Bounds on a matrix's norms from its action on a few random vectors, at a cost of O(n²)."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

_PROBES = 128
SAMPLING_MARGIN = 1.7
"""A sampled norm falls this far short with probability under 1e-11, even at rank one (χ² tail)."""
_FEW, _FEW_MARGIN = 32, 3.5  # likewise
_POWER = 6
_FIRST_SEED = 0x5C1D93E7B04A86F21E6B7D38A9C4F015


def gaussian(xp: ModuleType, shape: tuple[int, int], seed: int = 0) -> Any:
    """From seeds that no user picks: a matrix made from the same numbers would defeat them."""
    bits = np.random.PCG64 if xp is np else xp.random.Philox4x3210  # CuPy's default starts slowly
    return xp.random.Generator(bits(_FIRST_SEED + seed)).standard_normal(shape)


def probes(xp: ModuleType, size: int) -> Any:
    """Gaussian vectors Ω, the same on every shard, scaled so that ‖AΩ‖ estimates ‖A‖."""
    return gaussian(xp, (size, _PROBES)) / math.sqrt(_PROBES)


def few_probes(xp: ModuleType, size: int) -> Any:
    """A quarter as many. They are longer, so that the same margin serves."""
    return gaussian(xp, (size, _FEW)) * (_FEW_MARGIN / SAMPLING_MARGIN / math.sqrt(_FEW))


def norm(vectors: Any) -> float:
    return math.sqrt(float((abs(vectors) ** 2).sum()))


def spectral_bound(apply: Callable[[Any], Any], vectors: Any) -> float:
    """For a Hermitian A, whose 2-norm is at most the p-th root of the Frobenius norm of A^p."""
    bound: float = SAMPLING_MARGIN ** (1 / _POWER)
    for _ in range(_POWER):
        vectors = apply(vectors)
        if not (growth := norm(vectors)):
            return 0.0
        vectors, bound = vectors / growth, bound * growth ** (1 / _POWER)
    return bound
