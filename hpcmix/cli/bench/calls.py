"""The rows of `hpcmix bench --calls`: odd, small and awkward calls, beside the plain ones."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import scipy.linalg

import hpcmix
from hpcmix.cli.bench.timing import Entry, Race, Run
from hpcmix.core.arrays import Array
from hpcmix.solvers.tight_binding import tight_binding

Shape = tuple[int, ...]

_CONTRACTIONS = {  # and each label's size, as a power of n
    "ij,jk": 1.0,
    "ij,ij": 1.0,
    "bij,bjk->bik": 0.67,
    "prqs,rs->pq": 0.5,
    "pqrs,pi,qj,rk,sl->ijkl": 0.5,
}


def _normal(xp: ModuleType, *shapes: Shape) -> list[Array]:
    return list(map(xp.random.default_rng(0).standard_normal, shapes))


def _race(xp: ModuleType, ours: Run, theirs: Run) -> Race:
    with hpcmix.record() as log:
        ours()
    methods = {call.method for call in log} - {"native"}
    return Race(ours, {xp.__name__: theirs}, {"by": " and ".join(sorted(methods)) or "native"})


def _product(xp: ModuleType, a: Shape, b: Shape, change: Callable[..., Any] | None = None) -> Race:
    x, y = _normal(xp, a, b)
    x, y = change(x, y) if change else (x, y)
    return _race(xp, lambda: hpcmix.matmul(x, y), lambda: x @ y)


def _operator(xp: ModuleType, n: int) -> Race:
    a, x = _normal(xp, (n, n), (n,))
    package = import_module(f"{'scipy' if xp is np else 'cupyx.scipy'}.sparse.linalg")
    ours, theirs = hpcmix.linear_operator(a), package.aslinearoperator(a)
    return _race(xp, lambda: ours @ x, lambda: theirs @ x)


def _contraction(xp: ModuleType, formula: str, size: int) -> Race:
    terms = formula.partition("->")[0].split(",")
    call = formula, *_normal(xp, *((size,) * len(term) for term in terms))
    return _race(xp, partial(hpcmix.einsum, *call), partial(xp.einsum, *call, optimize=True))


def _system(xp: ModuleType, n: int, sides: int) -> Race:
    a, b = _normal(xp, (n, n), (n, sides))
    return _race(xp, partial(hpcmix.solve, a, b), partial(xp.linalg.solve, a, b))


def _pairs(xp: ModuleType, n: int, count: int) -> Race:
    (a,) = _normal(xp, (n, n))
    a = a + a.T
    subset = partial(scipy.linalg.eigh, subset_by_index=(0, count - 1))
    plain = subset if xp is np else xp.linalg.eigh
    return _race(xp, partial(hpcmix.eigs, a, count), partial(plain, a))


def _density(xp: ModuleType, n: int) -> Race:
    h = xp.asarray(tight_binding(n).toarray())

    def plain() -> Array:
        states = xp.linalg.eigh(h)[1][:, : n // 2]
        return states @ states.T

    return _race(xp, partial(hpcmix.density, h, occupied=n // 2), plain)


def _controlled(xp: ModuleType) -> Race:
    (a,) = _normal(xp, (512, 512))

    def ours() -> None:
        with hpcmix.Controller(None, 1e-10) as control:
            control.resume()
            for _ in control.steps(100):
                hpcmix.matmul(a, a)
                control.advance()

    return _race(xp, ours, lambda: [len(a @ a) for _ in range(100)])


def call_entries(xp: ModuleType) -> Iterator[Entry]:
    n = 901 if xp is np else 7001
    m, k = n - 124, n + 302
    shapes: list[tuple[Shape, Shape]] = [
        ((3, 3), (3, 3)),
        ((m, k), (k, n)),
        ((m, k), (k,)),
        ((n * n,), (n * n,)),
        ((100 * n, 3), (3, 3)),
        ((20 * n, 4, 4), (20 * n, 4, 4)),
        ((50, n // 20, n), (n, m)),
        ((5, n // 2, m // 2), (5, m // 2, k // 2)),
    ]
    for a, b in shapes:
        work = " @ ".join("x".join(map(str, shape)) for shape in (a, b))
        yield Entry(work, partial(_product, xp, a, b))
    changes: dict[str, Callable[..., Any]] = {
        "log-normal": lambda x, y: (xp.exp(2 * x), xp.exp(2 * y)),
        "99% zeros": lambda x, y: (x * (x > 2.33), y * (y > 2.33)),
        "triangular": lambda x, y: (xp.tril(x), xp.triu(y)),
        "strided": lambda x, y: (x[::-1], y[:, ::2]),
        "real by complex": lambda x, y: (x, y * (1 + 2j)),
        "Hermitian": lambda x, y: (z := x + 1j * y, z.conj().T),
        "float32": lambda x, y: (x.astype("f"), y.astype("f")),
    }
    for kind, change in changes.items():
        yield Entry(f"matmul, {kind}, n = {n}", partial(_product, xp, (n, n), (n, n), change))
    yield Entry(f"operator on a vector, n = {n}", partial(_operator, xp, n))
    yield Entry("einsum ij,jk, n = 4", partial(_contraction, xp, "ij,jk", 4))
    for formula, power in _CONTRACTIONS.items():
        size = round(n**power)
        yield Entry(f"einsum {formula}, n = {size}", partial(_contraction, xp, formula, size))
    for size, sides in (4, 1), (300, 300), (2 * n + 1, 2):
        yield Entry(f"solve, n = {size}, b of {sides}", partial(_system, xp, size, sides))
    for size in 20, 300, 1100, 2500:
        yield Entry(f"density, n = {size}", partial(_density, xp, size))
        yield Entry(f"eigs, {size // 20} of n = {size}", partial(_pairs, xp, size, size // 20))
    yield Entry("Controller, 100 products, n = 512", partial(_controlled, xp))
