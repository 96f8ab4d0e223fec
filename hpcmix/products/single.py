"""Products in FP32 by BLAS. Their bound needs no certificate but a range that FP32 can hold."""

import math

import numpy as np

from hpcmix.core.arrays import Array, namespace, on_gpu, oriented, parts_of, runs
from hpcmix.products.backend import Backend
from hpcmix.products.shape import Shape, Symmetry

# Scaled parts lie between 2^-_REACH and 2^_REACH, so no product or sum leaves FP32's normal range.
_REACH = 48
_FARTHEST = 400  # the most, in powers of two, that an operand is scaled by
_CPU_CHUNK, _GPU_CHUNK = 1 << 16, 1 << 24  # entries at a time


def single_bound(shape: Shape) -> float:
    """Rounding the entries, and then each term of a sum."""
    return (shape.parts * shape.k + 4) * 2.0**-24 * math.sqrt(shape.parts)


def single_bytes(shape: Shape) -> int:
    m, n, k, parts, _ = shape
    return 4 * parts * ((m + n) * k + m * n) + 11 * parts * min(_GPU_CHUNK + k, max(m, n) * k)


def _narrowed(rows: Array) -> tuple[Array, float] | None:
    """rows · scale in FP32, and the scale; None if an entry is not finite or too small."""
    if not oriented(rows)[0]:
        turned = _narrowed(rows.T)
        return turned and (turned[0].T, turned[1])
    xp, real = namespace(rows), rows.view(np.float64)
    chunks = runs(len(real), max(1, (_GPU_CHUNK if on_gpu(rows) else _CPU_CHUNK) // real.shape[1]))
    largest = float(xp.stack([abs(real[chunk]).max() for chunk in chunks]).max())
    shift = _REACH - math.frexp(largest)[1]
    if not math.isfinite(largest) or abs(shift) > _FARTHEST:
        return None
    narrow = xp.empty(real.shape, np.float32)
    for chunk in chunks:
        size = abs(real[chunk])
        if ((size < 2.0 ** (-_REACH - shift)) & (size > 0)).any():
            return None
        xp.multiply(real[chunk], 2.0**shift, out=narrow[chunk], casting="same_kind")
    return narrow.view(np.complex64 if parts_of(rows) == 2 else np.float32), 2.0**shift


def multiply_single(
    backend: Backend, left: Array, right: Array, out: Array, symmetry: Symmetry
) -> bool:
    """Write left @ right.T into `out`, unless an operand's entries lie too far apart."""
    a = _narrowed(left)
    b = a and (a if symmetry == Symmetry.SYMMETRIC else _narrowed(right))
    if not (a and b):
        return False
    narrow = backend.xp.empty(out.shape, a[0].dtype)
    backend.native(a[0], b[0], narrow)
    backend.xp.multiply(narrow, 1 / (a[1] * b[1]), out=out, dtype=out.dtype)
    if symmetry:
        backend.mirror(out, symmetry)
    return True
