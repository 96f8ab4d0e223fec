"""`hpcmix bench`: hpcmix and its FP64 peers, timed in turn at sustained load."""

import platform
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from types import ModuleType
from typing import Any

import numpy as np

import hpcmix
from hpcmix.cli.progress import arithmetic
from hpcmix.cluster.controller import Ledger, solve
from hpcmix.cluster.jobfile import read_order
from hpcmix.cluster.team import Solo
from hpcmix.cluster.world import World
from hpcmix.control.budget import Budget
from hpcmix.core.arrays import Array, to_host
from hpcmix.core.devices import require_cupy, visible_gpus
from hpcmix.solvers.tight_binding import tight_binding

_TURNS = 3
_SAMPLED = 24  # rows and columns whose errors are measured
_TOLERANCE = 1e-8
_ROW = "{:<30}{:>10}{:>10}  {:<12}{:>8}  {}"


def _sustained(xp: ModuleType, call: Callable[[], object], seconds: float) -> float:
    """The mean time of a call, once half as long again has let the clocks settle."""
    mean = 0.0
    for window in (seconds / 2, seconds):
        start, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() - start < window:
            call()
            if xp is not np:
                xp.cuda.get_current_stream().synchronize()
            calls += 1
        mean = (time.perf_counter() - start) / calls
    return mean


def _row(
    xp: ModuleType,
    work: str,
    contenders: dict[str, Callable[[], object]],
    seconds: float,
    note: str,
) -> str:
    """The first contender against the fastest of the others, by the median of their turns."""
    turns = [
        [_sustained(xp, call, seconds / _TURNS) for call in contenders.values()]
        for _ in range(_TURNS)
    ]
    medians = [statistics.median(times) * 1e3 for times in zip(*turns, strict=True)]
    ours, peers = medians[0], sorted(zip(medians[1:], list(contenders)[1:], strict=True))
    note += "".join(f"; {name} {ms:.2f} ms" for ms, name in peers[1:])
    ms, name = peers[0]
    return _ROW.format(work, f"{ours:.2f}", f"{ms:.2f}", name, f"{ms / ours:.2f}x", note)


def _entry_error(a: Array, b: Array, c: Array) -> float:
    """The largest of a sample, in units of 2⁻⁵³·|A||B|, against long double."""
    step = max(1, len(a) // _SAMPLED)
    x, y = (to_host(part).astype(np.longdouble) for part in (a[::step], b[:, ::step]))
    return float((abs(to_host(c[::step, ::step]) - x @ y) / (abs(x) @ abs(y))).max() * 2**53)


def _matmul_row(xp: ModuleType, n: int, seconds: float) -> str:
    random = xp.random.RandomState(n)
    a, b, c = random.standard_normal((n, n)), random.standard_normal((n, n)), xp.empty((n, n))
    native_error = _entry_error(a, b, xp.dot(a, b, out=c))
    with hpcmix.record() as log:
        error = _entry_error(a, b, hpcmix.matmul(a, b, out=c))
    contenders: dict[str, Callable[[], object]] = {
        "hpcmix": lambda: hpcmix.matmul(a, b, out=c),
        "BLAS" if xp is np else "cuBLAS": lambda: xp.dot(a, b, out=c),
    }
    note = f"{arithmetic(log[0].planes)}, error {error:.2f} u against {native_error:.2f} u"
    return _row(xp, f"matmul, n = {n}", contenders, seconds, note)


def _density_row(xp: ModuleType, matrix: Any, occupied: int, seconds: float) -> str:
    """The controller's own loop, from a loaded Hamiltonian to a checked D. eigh has no check."""
    world, job = World(), hpcmix.Density(hamiltonian=matrix, occupied=occupied)
    hamiltonian = xp.asarray(matrix)

    def diagonalise() -> Array:
        states = xp.linalg.eigh(hamiltonian)[1][:, :occupied]
        return hpcmix.matmul(states, states.T, method="native")

    def purifier(method: str) -> Callable[[], tuple[Ledger, hpcmix.Answer]]:
        team = Solo()
        team.call("connect", team.size, xp is not np, None)
        team.call("load", read_order(job, {"method": method, "tolerance": _TOLERANCE}))

        def purify() -> tuple[Ledger, hpcmix.Answer]:
            ledger = Ledger(Budget(_TOLERANCE))
            return ledger, solve(world, team, _TOLERANCE, ledger)

        return purify

    ours = purifier("auto")
    ledger, answer = ours()
    planes = max(entry["reports"][0]["planes"] for entry in ledger.rounds)
    note = f"{arithmetic(planes)}, {ledger.steps} steps, error at most {answer.error:.1e}"
    contenders = {"hpcmix": ours, "SP2 by syrk": purifier("native"), "eigh": diagonalise}
    return _row(xp, f"density at {_TOLERANCE:g}, n = {len(matrix)}", contenders, seconds, note)


def _machine(xp: ModuleType) -> str:
    if xp is np:
        return f"CPU ({platform.machine()}), NumPy {np.__version__}: only the GPU path is tuned"
    name = xp.cuda.runtime.getDeviceProperties(xp.cuda.runtime.getDevice())["name"].decode()
    return f"{name}, CuPy {xp.__version__}, Triton {version('triton')}"


def benchmark(
    sizes: Sequence[int] | None, hamiltonian: str | None, occupied: int | None, seconds: float
) -> Iterator[str]:
    """The table's lines, each as soon as it is measured."""
    xp = require_cupy() if visible_gpus() else np
    matrix = (
        hpcmix.load(hamiltonian)
        if hamiltonian
        else tight_binding(512 if xp is np else 6144).toarray()
    )
    yield f"hpcmix {hpcmix.__version__} on {_machine(xp)}"
    yield _ROW.format("work", "ms", "peer ms", "peer", "speedup", "").rstrip()
    for n in sizes or ((1024,) if xp is np else (4096, 8192, 16384)):
        yield _matmul_row(xp, n, seconds)
    yield _density_row(xp, matrix, len(matrix) // 2 if occupied is None else occupied, seconds)
