"""Products, operators and contractions, beside the array library's."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

import hpcmix
from hpcmix.cli.bench.calls.plain import Shape, normal, race
from hpcmix.cli.bench.timing import Entry, Race

_CONTRACTIONS = {  # and each label's size, as a power of n
    "ij,jk": 1.0,
    "ij,ij": 1.0,
    "bij,bjk->bik": 0.67,
    "prqs,rs->pq": 0.5,
    "pqrs,pi,qj,rk,sl->ijkl": 0.5,
}


def _product(xp: ModuleType, a: Shape, b: Shape, change: Callable[..., Any] | None = None) -> Race:
    x, y = normal(xp, a, b)
    x, y = change(x, y) if change else (x, y)
    return race(xp, lambda: hpcmix.matmul(x, y), lambda: x @ y)


def _operator(xp: ModuleType, n: int) -> Race:
    a, x = normal(xp, (n, n), (n,))
    package = import_module(f"{'scipy' if xp is np else 'cupyx.scipy'}.sparse.linalg")
    ours, theirs = hpcmix.linear_operator(a), package.aslinearoperator(a)
    return race(xp, lambda: ours @ x, lambda: theirs @ x)


def _contraction(xp: ModuleType, formula: str, size: int) -> Race:
    terms = formula.partition("->")[0].split(",")
    call = formula, *normal(xp, *((size,) * len(term) for term in terms))
    return race(xp, partial(hpcmix.einsum, *call), partial(xp.einsum, *call, optimize=True))


def product_entries(xp: ModuleType) -> Iterator[Entry]:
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
