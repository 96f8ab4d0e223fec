"""The built-in jobs as plain functions on arrays, in this process and with no files."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from hpcmix.cluster.controller import solve_alone
from hpcmix.cluster.job import Job
from hpcmix.cluster.jobfile import read_order
from hpcmix.cluster.row_matrix import RowMatrix
from hpcmix.core.arrays import namespace, on_gpu
from hpcmix.core.foreign import visiting
from hpcmix.core.plan import Method, current_plan
from hpcmix.core.transfer import moved
from hpcmix.products.arguments import as_operand
from hpcmix.products.offload import pays
from hpcmix.products.prepared import unwrapped
from hpcmix.solvers.density import Density
from hpcmix.solvers.eigs import Eigs

_LEAST_SIZE = 1024  # for host arrays to go to a GPU
_COPIES = 8  # of the matrix, that a job may need room for


def _values(
    kind: type[Job], given: dict[str, Any], tolerance: float, method: Method | None, **more: Any
) -> dict[str, Any]:
    """The job's results, where its first array is and of its type."""
    plan = current_plan(None, None, method)
    given = {name: unwrapped(value, 0)[0] for name, value in given.items()}
    job = kind(**dict.fromkeys(given, np.empty(0)), **more)
    order = read_order(job, {"tolerance": tolerance, "method": plan.method})
    with visiting(given.values()) as give:
        arrays = {name: as_operand(name, value) for name, value in given.items()}
        give(np.empty(0))  # which refuses now, if their library cannot hold FP64
        size = len(first := next(iter(arrays.values())))
        gpu = home = on_gpu(first)
        if plan.device != "auto":
            gpu = plan.device == "gpu"
        elif not home and size >= _LEAST_SIZE:
            flops = 20.0 * size**3 if kind is Density else 400.0 * size**2 * (more["count"] + 16)
            sent = 3 * first.nbytes
            gpu = pays(flops, lambda free: sent if _COPIES * sent < free else np.inf)
        with first.device if home else nullcontext():
            placed = {name: moved(array, gpu) for name, array in arrays.items()}
            answer = solve_alone(replace(order, job=job.model_copy(update=placed)), gpu)[0]
            found = {
                n: v.local if isinstance(v, RowMatrix) else v for n, v in answer.values.items()
            }
            return {n: give(moved(namespace(v).asarray(v), home)) for n, v in found.items()}


def density(
    h: Any, s: Any = None, *, occupied: int, tolerance: float = 1e-8, method: Method | None = None
) -> Any:
    """The density matrix D of the `occupied` lowest states of h, with trace(D s) = occupied.

    Its relative Frobenius error is at most `tolerance`, or else `AccuracyError` is raised.
    """
    given = {"hamiltonian": h} | ({} if s is None else {"overlap": s})
    return _values(Density, given, tolerance, method, occupied=occupied)["density"]


def eigs(
    a: Any, count: int, *, tolerance: float = 1e-8, method: Method | None = None
) -> tuple[Any, Any]:
    """The `count` lowest eigenvalues of a Hermitian matrix, ascending, and vectors in columns.

    Each residual is at most `tolerance` times its 2-norm, or else `AccuracyError` is raised.
    """
    found = _values(Eigs, {"matrix": a}, tolerance, method, count=count)
    return found["values"], found["vectors"]
