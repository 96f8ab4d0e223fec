"""The rows of `hpcmix bench --libraries`: other libraries' arrays and functions."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

import hpcmix
from hpcmix.cli.bench.timing import Entry, Race
from hpcmix.core.arrays import Array, to_host

_CHUNKS = 3  # along each axis


def _pair(xp: ModuleType, n: int) -> Array:
    return xp.random.default_rng(0).standard_normal((2, n, n))


def _foreign(library: str, xp: ModuleType, n: int) -> Race:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module, (a, b) = import_module(library), _pair(xp, n)
    if library == "jax":
        module.config.update("jax_enable_x64", True)
    x, y = (getattr(module, "numpy", module).from_dlpack(each.copy()) for each in (a, b))
    return Race(
        lambda: hpcmix.matmul(x, y), {"own arrays": lambda: hpcmix.matmul(a, b)}, {}, 2 * n**3
    )


def _einsum(xp: ModuleType, n: int) -> Race:
    a, b = _pair(xp, n)
    stack = a.reshape(64, -1, n) if n % 64 == 0 else a[None]
    peers = {"matmul": partial(hpcmix.matmul, a, b)}
    return Race(lambda: hpcmix.einsum("pij,jk->pik", stack, b), dict(peers), {}, 2 * n**3)


def _dask(xp: ModuleType, n: int) -> Race:
    import dask.array as da

    size = _CHUNKS * n
    a, b = (da.from_array(x, n, False, asarray=False).persist() for x in _pair(xp, size))
    peers = {"Dask's own": lambda: (a @ b).persist()}
    details = {"chunks": f"{_CHUNKS} x {_CHUNKS}"}
    return Race(lambda: hpcmix.matmul(a, b).persist(), dict(peers), details, 2 * size**3)


def _offload(xp: ModuleType, n: int) -> Race:
    a, b = to_host(_pair(xp, n))
    with hpcmix.record() as log:
        hpcmix.matmul(a, b)
    peers = {"plain copies": lambda: to_host(xp.asarray(a) @ xp.asarray(b))}
    return Race(lambda: hpcmix.matmul(a, b), dict(peers), {"device": log[0].device}, 2 * n**3)


def _solve(xp: ModuleType, n: int) -> Race:
    random = xp.random.default_rng(0).standard_normal
    a, b = random((n, n)), random(n)

    def error(x: Array) -> float:
        return float((abs(b - a @ x) / (abs(a) @ abs(x) + abs(b))).max()) * 2**53

    with hpcmix.record() as log:
        ours, theirs = error(hpcmix.solve(a, b)), error(xp.linalg.solve(a, b))
    details: Any = {"by": log[0].method, "backward error in u": ours, "the peer's": theirs}
    peers = {"linalg.solve": partial(xp.linalg.solve, a, b)}
    return Race(lambda: hpcmix.solve(a, b), dict(peers), details, 2 * n**3 / 3)


def library_entries(xp: ModuleType, sizes: Sequence[int]) -> Iterator[Entry]:
    """Each row's usual size is a multiple of the first."""
    rows: dict[str, tuple[Callable[[ModuleType, int], Race], int]] = {
        name: (partial(_foreign, name), 1) for name in ("torch", "jax") if find_spec(name)
    }
    rows |= {"einsum": (_einsum, 1), "dask": (_dask, 1), "solve": (_solve, 4)}
    more: dict[str, Any] = {} if xp is np else {"NumPy in and out": (_offload, 2)}
    for name, (race, factor) in (rows | more).items():
        for n in sizes or [factor * (1024 if xp is np else 8192)]:
            whole = name not in ("torch", "jax", "einsum")
            yield Entry(f"{name}, n = {n}", partial(race, xp, n), whole)
