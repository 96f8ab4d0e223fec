"""Checking freshly compiled kernels against the CPU, bit for bit, before any result rests on them.

Users' compilers and GPUs are not the ones that hpcmix was tested on, and a miscompiled kernel is
silent: the certificate speaks of the arithmetic, not of the code that carries it out.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt

from hpcmix.core.arrays import Array, oriented, to_host
from hpcmix.core.errors import DeviceError
from hpcmix.products.backend import Backend, Stages
from hpcmix.products.cpu.backend import CpuBackend
from hpcmix.products.formats.base import Format, Scheme
from hpcmix.products.formats.slices import on_device
from hpcmix.products.operand import Operand
from hpcmix.products.shape import Shape, Symmetry

_ROWS, _DEPTH = 100, 420  # reaches into every piece of Strassen's algorithm

_passed: set[Hashable] = set()


def stage_results(
    stages: Stages, left: Array, right: Array, form: Format, symmetry: Symmetry = Symmetry.NONE
) -> dict[str, npt.NDArray[Any]]:
    """The scans, and left @ right.T in exactly this format, on the host."""
    (m, k), n = left.shape, len(right)
    shape, scans = Shape(m, n, k, form.parts, symmetry), (stages.scan(left), stages.scan(right))
    a = b = form.split(stages, left, scans[0], "left")
    if not (symmetry and form.one_role):
        b = form.split(stages, right, scans[1], "right")
    if isinstance(form, Scheme):
        out = stages.xp.full((m, n), np.nan, left.dtype)
        form.begin(stages, a, b, shape)(out)
    else:
        sums = stages.multiply_slices(a.planes, b.planes, on_device(stages, 1), shape)
        keys = stages.xp.asarray(np.arange(m + n, dtype=np.float32) % 7)
        out = stages.least_sums(sums, keys, m)
    return {"left": to_host(scans[0]), "right": to_host(scans[1]), "product": to_host(out)}


def _samples(form: Format, along_rows: tuple[bool, bool], symmetry: Symmetry) -> list[Array]:
    """Formats that sum in FP32 get entries whose sums are exact in any order."""
    random, size = np.random.default_rng(0), (2, _ROWS, _DEPTH, form.parts)
    drawn = random.standard_normal(size)
    if not (isinstance(form, Scheme) and form.planes):
        drawn = np.sign(drawn) * random.integers(0, 3, size)
    left, right = drawn.view(np.complex128 if form.parts == 2 else np.float64)[..., 0]
    right = {Symmetry.SYMMETRIC: left, Symmetry.HERMITIAN: left.conj()}.get(symmetry, right)
    return [x.copy("C" if flag else "F") for x, flag in zip((left, right), along_rows, strict=True)]


def _check(
    backend: Backend, form: Format, along_rows: tuple[bool, bool], symmetry: Symmetry
) -> None:
    if (key := (backend, form.variant, along_rows, symmetry)) in _passed:
        return
    left, right = _samples(form, along_rows, symmetry)
    wanted = stage_results(CpuBackend(), left, right, form, symmetry)
    slack = 0.0 if isinstance(form, Scheme) else 1e-4
    with backend.aside():
        left, right = backend.xp.asarray(left), backend.xp.asarray(right)
        # Every level at once, so that a new shape never has to wait for the compiler.
        for levels in range(1 if symmetry else form.most_levels + 1):
            found = stage_results(backend, left, right, replace(form, levels=levels), symmetry)
            if not all(np.allclose(found[name], wanted[name], slack, 0) for name in wanted):
                raise DeviceError(
                    f"the GPU kernels for {form} fail their self-test, which points to a fault in "
                    'this Triton or driver: use another version of Triton, or method="native"'
                )
    _passed.add(key)


def check_kernels(left: Operand, right: Operand, form: Format, shape: Shape, blocked: bool) -> None:
    """Test the kernels that these operands need, once in each process."""
    if type(left.backend) is CpuBackend:
        return
    along_rows = oriented(left.rows)[0], oriented(right.rows)[0]
    _check(left.backend, form, along_rows, shape.symmetry)
    if blocked:  # blocks off the diagonal are not symmetric
        _check(left.backend, form, along_rows, Symmetry.NONE)
