"""Trying a kernel's variants on copies of its outputs, beside its FP64 result."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hpcmix.core.arrays import Array, Floats, namespace, on_gpu, to_host
from hpcmix.core.checks import check_tolerance
from hpcmix.core.errors import AccuracyError, InputError
from hpcmix.core.formats import FORMATS
from hpcmix.core.split import BLOCK, Split
from hpcmix.kernels.convert import convert
from hpcmix.kernels.kernel import Kernel
from hpcmix.kernels.moving import copied, raw


def check_request(kernel: Any, tolerance: Any) -> None:
    if not isinstance(kernel, Kernel):
        raise InputError(f"{kernel!r} is not a kernel: mark its function @hpcmix.kernel")
    check_tolerance("tolerance", tolerance)


def _widened(array: Array) -> Array:
    return convert(array, "fp64") if array.dtype in FORMATS and array.itemsize < 8 else array


class _Output:
    """An exact result. Errors are relative L2, or the share that differs if it is not floats."""

    def __init__(self, exact: Array) -> None:
        self._exact, self.counted = _widened(exact), exact.dtype not in FORMATS
        xp, self._scale, self._norm = namespace(exact), 1.0, 0.0
        if exact.size and not self.counted:
            finite = xp.where(xp.isfinite(self._exact), abs(self._exact), 0)
            self._scale = float(finite.max()) or 1.0
            self._norm = float(xp.square(finite / self._scale).sum())

    @np.errstate(all="ignore")
    def misses(self, found: Array) -> Array:
        """Each entry's share of the squared error, or of the error if it is counted."""
        xp, exact, found = namespace(found), self._exact, _widened(found)
        if self.counted:
            return (found != exact) / max(exact.size, 1)
        squares = xp.square((found - exact) / self._scale) / self._norm
        agree = (found == exact) | (xp.isnan(found) & xp.isnan(exact))
        return xp.where(agree, 0.0, xp.where(xp.isnan(squares), math.inf, squares))


class Rehearsal:
    """The caller's arrays are never changed."""

    def __init__(self, kernel: Kernel, args: Sequence[Any]) -> None:
        self.values = kernel.arguments(*args)
        self.binding = kernel.bind(*self.values)
        exact = self.run(kernel.using(Split()), self.values)
        self._outputs = {at: _Output(exact[at]) for at in self.binding.program.written}

    def scratch(self, values: list[Any]) -> list[Any]:
        """With copies of the outputs. Those that are only stored to start as zeros."""
        program = self.binding.program
        copies = {at: copied(values[at], on_gpu(values[at])) for at in program.written}
        for at in copies.keys() - {node.data for node in program.accesses if node.op != "store"}:
            raw(copies[at]).fill(0)
        return program.replaced(values, copies)

    def run(self, variant: Kernel, values: list[Any]) -> list[Any]:
        variant(*(copies := self.scratch(values)))
        return copies

    def _misses(self, found: list[Any]) -> Iterator[tuple[int, bool, Array]]:
        for at, output in self._outputs.items():
            yield at, output.counted, output.misses(found[at])

    def error_of(self, found: list[Any]) -> float:
        """The worst output's, among the arguments of a finished call."""
        return max(
            float(misses.sum()) ** (1 if counted else 0.5)
            for _, counted, misses in self._misses(found)
        )

    def error(self, variant: Kernel, values: list[Any] | None = None) -> float:
        """It is infinite if a constant does not fit the variant's format."""
        try:
            return self.error_of(self.run(variant, values or self.values))
        except AccuracyError:
            return math.inf

    def block_costs(self, variant: Kernel, tolerance: float) -> Floats:
        """What each block would spend of an error budget of 1."""
        binding, program = self.binding, self.binding.program
        for at in program.written:
            if program.owned(at) is None:
                raise InputError(
                    f"the entries of {program.name_of(at)} do not each belong to one index, so its "
                    "error cannot be traced to blocks: use hpcmix.bisect"
                )
        costs = np.zeros(binding.blocks)
        try:
            for at, counted, misses in self._misses(self.run(variant, self.values)):
                xp, axes = namespace(misses), program.owned(at) or ()
                misses = xp.moveaxis(misses, axes, tuple(range(len(axes))))
                misses = misses[tuple(map(slice, binding.extents))]
                by_index = xp.zeros(binding.blocks * BLOCK)
                by_index[: binding.total] = misses.sum(tuple(range(len(axes), misses.ndim))).ravel()
                costs += to_host(by_index.reshape(-1, BLOCK).sum(1)) / tolerance ** (2 - counted)
        except AccuracyError:
            costs[:] = math.inf
        return costs
