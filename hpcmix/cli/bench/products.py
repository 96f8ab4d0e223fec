"""The products that are timed, each beside the array library's own."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

import hpcmix
from hpcmix.cli.bench.cublas import emulated
from hpcmix.cli.bench.timing import Entry, Race, Run
from hpcmix.cli.progress import arithmetic
from hpcmix.core.arrays import Array, same_view, to_host
from hpcmix.products.route import backend_of

_SAMPLED = 24  # rows and columns whose errors are measured
_N = 8192
_SIZES = 4096, 8191, _N, 10000, 10240, 12288, 12345, 16384, 32768
_RTOLS = 1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4, 1e-2
_THIN = (2048, 2048, 2048), (64, 16384, 16384), (16384, 16384, 64), (256, 256, 262144)

Pair = tuple[Array, Array]


def _entry_error(a: Array, b: Array, c: Array) -> float:
    """The largest of a sample, in units of 2⁻⁵³·|A||B|, against long double."""
    rows, columns = (slice(None, None, max(1, size // _SAMPLED)) for size in c.shape)
    wide = np.result_type(c.dtype, np.longdouble)
    x, y = to_host(a[rows]).astype(wide), to_host(b[:, columns]).astype(wide)
    scale = abs(x).astype(float) @ abs(y).astype(float)
    return float((abs(to_host(c[rows, columns]) - x @ y) / scale).max() * 2**53)


def _race(xp: ModuleType, draw: Callable[[Any], Pair], **options: Any) -> Race:
    a, b = draw(xp.random.RandomState(0))
    c = xp.empty((len(a), b.shape[1]), a.dtype)
    backend = backend_of(None if xp is np else xp.cuda.runtime.getDevice())
    native = partial(backend.matmul, a, b, c)
    peers: dict[str, Run] = {"BLAS" if xp is np else "cuBLAS": native}
    native_error = _entry_error(a, b, native())
    with hpcmix.record() as log:
        error = _entry_error(a, b, hpcmix.matmul(a, b, out=c, **options))
    (call,), details = log, dict[str, Any](by=arithmetic(log[0].method, log[0].planes))
    if call.levels:
        details["Strassen levels"] = call.levels
    if 0 < call.native_share < 1:
        details["% native"] = 100 * call.native_share
    if call.symmetric and xp is not np and same_view(a, b.T):
        from hpcmix.products.gpu import blas

        peers["syrk"] = partial(blas.multiply, a, None, c)
    return Race(
        ours=lambda: hpcmix.matmul(a, b, out=c, **options),
        peers=peers,
        details=details | {"error in u": error, "native error in u": native_error},
        flops=call.flops,
        emulation=None if xp is np else emulated(lambda: xp.dot(a, b, c)),
    )


def _normal(m: int, n: int, k: int, orders: str = "CC", parts: int = 1) -> Callable[[Any], Pair]:
    def matrix(random: Any, shape: tuple[int, int], order: str) -> Array:
        if order == "F":
            return matrix(random, shape[::-1], "C").T
        return random.standard_normal((shape[0], shape[1] * parts)).view("dD"[parts - 1])

    return lambda random: (matrix(random, (m, k), orders[0]), matrix(random, (k, n), orders[1]))


def _gram(m: int, k: int, parts: int, random: Any) -> Pair:
    a, _ = _normal(m, 0, k, parts=parts)(random)
    return a, a.conj().T if parts == 2 else a.T


def _spoilt(every: int, random: Any) -> Pair:
    """A huge entry that meets only zeros leaves the rest of its row no bits."""
    a, b = _normal(_N, _N, _N)(random)
    a[every // 2 :: every, 0], b[0] = 1e30, 0
    return a, b


def accuracy_entries(xp: ModuleType, n: int) -> list[Entry]:
    def race(rtol: float) -> Race:
        found: Any = _race(xp, _normal(n, n, n), rtol=rtol, bound="norm")
        return Race(found.ours, found.peers, {"rtol": rtol, **found.details}, found.flops)

    return [Entry(f"rtol = {rtol:g}", partial(race, rtol)) for rtol in _RTOLS]


def product_entries(xp: ModuleType, sizes: Sequence[int]) -> Iterator[Entry]:
    """Square products of these sizes, or else all that the device suits."""

    def entry(work: str, draw: Callable[[Any], Pair], **options: Any) -> Entry:
        return Entry(work, partial(_race, xp, draw, **options))

    for n in sizes or ((1024,) if xp is np else _SIZES):
        yield entry(f"matmul, n = {n}", _normal(n, n, n))
    if sizes or xp is np:
        return
    for orders in ("CF", "FC", "FF"):
        yield entry(f"layout {orders}, n = {_N}", _normal(_N, _N, _N, orders))
    yield entry(f"complex, n = {_N}", _normal(_N, _N, _N, parts=2))
    for n in (_N, 2 * _N):
        yield entry(f"norm at 1e-8, n = {n}", _normal(n, n, n), rtol=1e-8, bound="norm")
    yield entry(f"a @ a.T, n = {_N}", partial(_gram, _N, _N, 1))
    yield entry(f"1% bad rows, n = {_N}", partial(_spoilt, 100))
    yield entry(f"all bad rows, n = {_N}", partial(_spoilt, 1))
    for m, n, k in _THIN:
        yield entry(f"native, {m} x {n} x {k}", _normal(m, n, k))
    yield entry(f"native a @ a.T, {_N} x 64", partial(_gram, _N, 64, 1))
    yield entry("native Hermitian, 4096 x 64", partial(_gram, 4096, 64, 2))
    yield entry("tiny, n = 16", _normal(16, 16, 16))
    yield entry("tiny complex, n = 16", _normal(16, 16, 16, parts=2))
    yield entry("tiny a @ a.T, n = 16", partial(_gram, 16, 16, 1))
    yield entry("tiny Hermitian, n = 16", partial(_gram, 16, 16, 2))
