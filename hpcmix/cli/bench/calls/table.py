"""The rows of `hpcmix bench --calls`."""

from types import ModuleType

from hpcmix.cli.bench.calls.files import file_entries
from hpcmix.cli.bench.calls.kernels import kernel_entries
from hpcmix.cli.bench.calls.products import product_entries
from hpcmix.cli.bench.calls.solvers import solver_entries
from hpcmix.cli.bench.timing import Entry


def call_entries(xp: ModuleType) -> list[Entry]:
    return [*product_entries(xp), *solver_entries(xp), *kernel_entries(xp), *file_entries()]
