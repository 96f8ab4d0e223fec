"""A prepared matrix as the `LinearOperator` that SciPy's and CuPy's iterative solvers take."""

from importlib import import_module
from typing import Any

from hpcmix.core.arrays import Array, on_gpu
from hpcmix.core.errors import InputError
from hpcmix.core.plan import Bound, Method, current_plan
from hpcmix.core.snapshot import contents
from hpcmix.products.matmul import matmul
from hpcmix.products.prepared import Prepared, prepare


def linear_operator(
    a: Any,
    *,
    rtol: float | None = None,
    bound: Bound | None = None,
    method: Method | None = None,
    name: str | None = None,
) -> Any:
    """SciPy's `LinearOperator` for a matrix on the host, or CuPy's for one on a GPU.

    It holds `prepare(a)`. Its products are `matmul`'s, under these options and the plan.
    """
    current_plan(rtol, bound, method)
    kept = a if isinstance(a, Prepared) else prepare(a)
    if len(kept.shape) != 2:
        raise InputError(f"a has shape {kept.shape}, but it must be a matrix")

    def times(block: Array, left: Prepared = kept) -> Array:
        return matmul(left, block, rtol=rtol, bound=bound, method=method, name=name)

    def adjoint_times(block: Array) -> Array:
        return times(block.conj(), kept.T).conj()

    package = "cupyx.scipy" if on_gpu(contents(kept)) else "scipy"
    products = {"matmat": times, "rmatvec": adjoint_times, "rmatmat": adjoint_times}
    kind = import_module(f"{package}.sparse.linalg").LinearOperator
    return kind(kept.shape, times, dtype=kept.dtype, **products)
