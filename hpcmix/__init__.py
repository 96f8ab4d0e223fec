"""Mixed-precision HPC: state the accuracy a result needs, and get the fastest arithmetic for it.

Importing this package starts neither CUDA, MPI nor Dask.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hpcmix.core.errors import (
    AccuracyError,
    ClusterError,
    DeviceError,
    HpcmixError,
    InputError,
    Stopped,
    StorageError,
    WorkerLostError,
)

if TYPE_CHECKING:
    from hpcmix.cluster.job import Answer, Job, Solver, Source
    from hpcmix.cluster.ledger import Progress
    from hpcmix.cluster.own_loop import Controller
    from hpcmix.cluster.result import Result
    from hpcmix.cluster.row_matrix import RowMatrix
    from hpcmix.cluster.run import run
    from hpcmix.cluster.shard import Shard
    from hpcmix.cluster.workers import private_cluster
    from hpcmix.control.assignment import assign
    from hpcmix.control.balance.outlook import Corrected, Kept, Narrowed, Outlook
    from hpcmix.control.bisection import Bisecting, bisect
    from hpcmix.control.sweep import Trial, sweep
    from hpcmix.control.tuning.tuned import Tuned, tune
    from hpcmix.core.plan import planned, precision
    from hpcmix.core.record import Call, KernelCall, TunedCall, record
    from hpcmix.core.split import Split
    from hpcmix.functions import density, eigs
    from hpcmix.io.arrays import load
    from hpcmix.kernels.convert import convert
    from hpcmix.kernels.kernel import Kernel, kernel
    from hpcmix.kernels.language import atomic_add, loop, sum
    from hpcmix.products.einsum import einsum, tensordot
    from hpcmix.products.matmul import gemm, matmul
    from hpcmix.products.operator import linear_operator
    from hpcmix.products.prepared import Prepared, prepare
    from hpcmix.products.solve import solve
    from hpcmix.products.span import exponent_span
    from hpcmix.solvers.density import Density
    from hpcmix.solvers.eigs import Eigs
    from hpcmix.solvers.hotspot import Hotspot
    from hpcmix.solvers.nbody import Nbody

__version__ = "0.1.0"

# Each is imported when it is first used, so a program loads only the libraries that it needs.
_LAZY = {
    "cluster.job": ("Answer", "Job", "Solver", "Source"),
    "cluster.ledger": ("Progress",),
    "cluster.own_loop": ("Controller",),
    "cluster.result": ("Result",),
    "cluster.run": ("run",),
    "cluster.row_matrix": ("RowMatrix",),
    "cluster.shard": ("Shard",),
    "cluster.workers": ("private_cluster",),
    "control.assignment": ("assign",),
    "control.balance.outlook": ("Corrected", "Kept", "Narrowed", "Outlook"),
    "control.bisection": ("Bisecting", "bisect"),
    "control.sweep": ("Trial", "sweep"),
    "control.tuning.tuned": ("Tuned", "tune"),
    "core.plan": ("planned", "precision"),
    "core.record": ("Call", "KernelCall", "TunedCall", "record"),
    "core.split": ("Split",),
    "functions": ("density", "eigs"),
    "io.arrays": ("load",),
    "kernels.convert": ("convert",),
    "kernels.kernel": ("Kernel", "kernel"),
    "kernels.language": ("atomic_add", "loop", "sum"),
    "products.einsum": ("einsum", "tensordot"),
    "products.matmul": ("gemm", "matmul"),
    "products.operator": ("linear_operator",),
    "products.prepared": ("Prepared", "prepare"),
    "products.solve": ("solve",),
    "products.span": ("exponent_span",),
    "solvers.density": ("Density",),
    "solvers.eigs": ("Eigs",),
    "solvers.hotspot": ("Hotspot",),
    "solvers.nbody": ("Nbody",),
}

__all__ = [
    "AccuracyError",
    "Answer",
    "Bisecting",
    "Call",
    "ClusterError",
    "Controller",
    "Corrected",
    "Density",
    "DeviceError",
    "Eigs",
    "Hotspot",
    "HpcmixError",
    "InputError",
    "Job",
    "Kept",
    "Kernel",
    "KernelCall",
    "Narrowed",
    "Nbody",
    "Outlook",
    "Prepared",
    "Progress",
    "Result",
    "RowMatrix",
    "Shard",
    "Solver",
    "Source",
    "Split",
    "Stopped",
    "StorageError",
    "Trial",
    "Tuned",
    "TunedCall",
    "WorkerLostError",
    "assign",
    "atomic_add",
    "bisect",
    "convert",
    "density",
    "eigs",
    "einsum",
    "exponent_span",
    "gemm",
    "kernel",
    "linear_operator",
    "load",
    "loop",
    "matmul",
    "planned",
    "precision",
    "prepare",
    "private_cluster",
    "record",
    "run",
    "solve",
    "sum",
    "sweep",
    "tensordot",
    "tune",
]


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"hpcmix.{module}"), name))
    raise AttributeError(f"module 'hpcmix' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
