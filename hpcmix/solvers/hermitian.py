"""Loading a matrix that must be real symmetric or complex Hermitian."""

import math

from hpcmix import InputError, RowMatrix, Shard, Source

_ASYMMETRY = 1e-6  # what a text file's rounding may leave, relative to the largest entry


def largest_entry(matrix: RowMatrix) -> float:
    local, most = matrix.local, matrix.shard.max
    if local.dtype.kind == "c":
        return most(abs(local).max(axis=1))
    return max(most(local.max(axis=1)), most(-local.min(axis=1)))


def _is_hermitian(matrix: RowMatrix) -> bool:
    """Most inputs are, exactly, and one shard can tell without a copy."""
    local = matrix.local
    if matrix.shard.count > 1:
        return False
    if local.dtype.kind == "c" and (local.imag != -local.imag.T).any():
        return False
    return not (local.real != local.real.T).any()


def load_hermitian(shard: Shard, name: str, source: Source, widest: float = math.inf) -> RowMatrix:
    """The mean of the matrix and its adjoint, which must be close.

    Its largest entry must be zero, or within a factor of `widest` of 1.
    """
    matrix = shard.load(name, source, real=False)
    label = f"{name} ({source})" if isinstance(source, str) else name
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{label} has shape {matrix.shape}, but it must be square")
    largest = largest_entry(matrix)
    if not _is_hermitian(matrix):
        difference = matrix.adjoint()
        difference.local[...] -= matrix.local
        if (asymmetry := largest_entry(difference)) > _ASYMMETRY * largest:
            kind = "Hermitian" if matrix.local.dtype.kind == "c" else "symmetric"
            raise InputError(
                f"{label} is not {kind}: an entry and its mirror image differ by {asymmetry:.3g}, "
                f"more than {_ASYMMETRY:g} of the largest entry, {largest:.3g}"
            )
        difference.local[...] *= 0.5
        matrix.local[...] += difference.local
    if largest and not 1 / widest <= largest <= widest:
        raise InputError(
            f"the largest entry of {name} is {largest:.3g}, but it must lie between "
            f"{1 / widest:g} and {widest:g}: use other units"
        )
    return matrix
