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
from hpcmix.core.record import Call, record
from hpcmix.products.matmul import exponent_span, gemm, matmul, prepare
from hpcmix.products.prepared import Prepared

if TYPE_CHECKING:
    from hpcmix.cluster.controller import Progress
    from hpcmix.cluster.job import Answer, Job, Outlook, Solver, Source
    from hpcmix.cluster.result import Result
    from hpcmix.cluster.run import run
    from hpcmix.cluster.shard import RowMatrix, Shard
    from hpcmix.io.arrays import load
    from hpcmix.solvers.density import Density

__version__ = "0.1.0"

# These need SciPy, h5py or pydantic, so they are imported when first used.
_LAZY = {
    "cluster.controller": ("Progress",),
    "cluster.job": ("Answer", "Job", "Outlook", "Solver", "Source"),
    "cluster.result": ("Result",),
    "cluster.run": ("run",),
    "cluster.shard": ("RowMatrix", "Shard"),
    "io.arrays": ("load",),
    "solvers.density": ("Density",),
}

__all__ = [
    "AccuracyError",
    "Answer",
    "Call",
    "ClusterError",
    "Density",
    "DeviceError",
    "HpcmixError",
    "InputError",
    "Job",
    "Outlook",
    "Prepared",
    "Progress",
    "Result",
    "RowMatrix",
    "Shard",
    "Solver",
    "Source",
    "StorageError",
    "exponent_span",
    "gemm",
    "load",
    "matmul",
    "precision",
    "prepare",
    "record",
    "run",
]


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            return getattr(import_module(f"hpcmix.{module}"), name)
    raise AttributeError(f"module 'hpcmix' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
