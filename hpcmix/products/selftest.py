"""Checking freshly compiled kernels against the CPU, bit for bit, before any result rests on them.

Users' compilers and GPUs are not the ones that hpcmix was tested on, and a miscompiled kernel is
silent: the certificate speaks of the arithmetic, not of the code that carries it out.
"""

from functools import cache

import numpy as np

from hpcmix.core.arrays import Array, Floats, by_columns, to_host
from hpcmix.core.errors import DeviceError
from hpcmix.products.backend import Backend
from hpcmix.products.bounds import scales
from hpcmix.products.cpu import CpuBackend
from hpcmix.products.scan import NORM

_SHAPE = (72, 140)  # more than one tile of the conversions, and more than one depth step


def stage_results(backend: Backend, left: Array, right: Array, planes: int) -> dict[str, Floats]:
    """The scans and the emulated left @ right.T, on the host, with exactly `planes` moduli."""
    operands = [left] if right is left else [left, right]
    scans = [backend.scan(rows) for rows in operands]
    scale = [scales(scan[NORM], planes, left.shape[1]) for scan in scans]
    split = [backend.split(rows, by, planes) for rows, by in zip(operands, scale, strict=True)]
    out = backend.xp.full((len(left), len(right)), np.nan)
    backend.combine(backend.multiply(split[0], split[-1]), scale[0], scale[-1], out, right is left)
    return {"left": to_host(scans[0]), "right": to_host(scans[-1]), "product": to_host(out)}


@cache
def _check(backend: Backend, planes: int, columnwise: tuple[bool, ...]) -> None:
    random = np.random.default_rng(0)
    hosts = [random.standard_normal(_SHAPE).copy("F" if flag else "C") for flag in columnwise]
    copies = [backend.xp.asarray(host) for host in hosts]
    wanted = stage_results(CpuBackend(), hosts[0], hosts[-1], planes)
    found = stage_results(backend, copies[0], copies[-1], planes)
    if not all(np.array_equal(found[name], wanted[name]) for name in wanted):
        raise DeviceError(
            f"the GPU kernels for {planes} moduli fail their self-test, which points to a fault in "
            'this Triton or driver: use another version of Triton, or method="native"'
        )


def check_kernels(backend: Backend, left: Array, right: Array, planes: int, blocked: bool) -> None:
    """Test the kernels that these operands need, once in each process."""
    if type(backend) is CpuBackend:
        return
    if left is right:
        _check(backend, planes, (by_columns(left),))
    if blocked or left is not right:  # blocks off the diagonal are not symmetric
        _check(backend, planes, (by_columns(left), by_columns(right)))
