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
    StorageError,
)
from hpcmix.core.plan import precision
from hpcmix.core.record import Call, KernelCall, TunedCall, record
from hpcmix.core.split import Split
from hpcmix.products.matmul import exponent_span, gemm, matmul, prepare
from hpcmix.products.prepared import Prepared

if TYPE_CHECKING:
    from hpcmix.cluster.controller import Progress
    from hpcmix.cluster.job import Answer, Job, Outlook, Solver, Source
    from hpcmix.cluster.result import Result
    from hpcmix.cluster.run import run
    from hpcmix.cluster.shard import RowMatrix, Shard
    from hpcmix.control.assignment import assign
    from hpcmix.control.bisection import Bisecting, bisect
    from hpcmix.control.sweep import Trial, sweep
    from hpcmix.control.tuning.tuned import Tuned, tune
    from hpcmix.io.arrays import load
    from hpcmix.kernels.convert import convert
    from hpcmix.kernels.kernel import Kernel, kernel
    from hpcmix.kernels.language import atomic_add, loop, sum
    from hpcmix.solvers.density import Density
    from hpcmix.solvers.hotspot import Hotspot
    from hpcmix.solvers.nbody import Nbody

__version__ = "0.1.0"

# These need SciPy, h5py, pydantic or ml_dtypes, so they are imported when first used.
_LAZY = {
    "cluster.controller": ("Progress",),
    "cluster.job": ("Answer", "Job", "Outlook", "Solver", "Source"),
    "cluster.result": ("Result",),
    "cluster.run": ("run",),
    "cluster.shard": ("RowMatrix", "Shard"),
    "control.assignment": ("assign",),
    "control.bisection": ("Bisecting", "bisect"),
    "control.sweep": ("Trial", "sweep"),
    "control.tuning.tuned": ("Tuned", "tune"),
    "io.arrays": ("load",),
    "kernels.convert": ("convert",),
    "kernels.kernel": ("Kernel", "kernel"),
    "kernels.language": ("atomic_add", "loop", "sum"),
    "solvers.density": ("Density",),
    "solvers.hotspot": ("Hotspot",),
    "solvers.nbody": ("Nbody",),
}

__all__ = [
    "AccuracyError",
    "Answer",
    "Bisecting",
    "Call",
    "ClusterError",
    "Density",
    "DeviceError",
    "Hotspot",
    "HpcmixError",
    "InputError",
    "Job",
    "Kernel",
    "KernelCall",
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
    "StorageError",
    "Trial",
    "Tuned",
    "TunedCall",
    "assign",
    "atomic_add",
    "bisect",
    "convert",
    "exponent_span",
    "gemm",
    "kernel",
    "load",
    "loop",
    "matmul",
    "precision",
    "prepare",
    "record",
    "run",
    "sum",
    "sweep",
    "tune",
]


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            return getattr(import_module(f"hpcmix.{module}"), name)
    raise AttributeError(f"module 'hpcmix' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
