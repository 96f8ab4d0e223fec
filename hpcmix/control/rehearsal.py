"""Trying a kernel's variants on copies of its outputs, beside its FP64 result."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcmix.control.metrics import Metric, additive, check_metric, error_of, totalled, widened
from hpcmix.core.arrays import Floats, namespace, on_gpu, to_host
from hpcmix.core.checks import check_tolerance
from hpcmix.core.errors import AccuracyError, InputError
from hpcmix.core.record import unrecorded
from hpcmix.core.split import BLOCK, Split
from hpcmix.kernels.kernel import Kernel
from hpcmix.kernels.moving import copied, zeros


def check_request(kernel: Any, tolerance: Any, metric: Any) -> None:
    if not isinstance(kernel, Kernel):
        raise InputError(
            f"{kernel!r} is not a kernel: give a function that is marked @hpcmix.kernel"
        )
    check_tolerance("tolerance", tolerance)
    check_metric(metric)


class Rehearsal:
    """The caller's arrays are never changed."""

    def __init__(self, kernel: Kernel, args: Sequence[Any], metric: Metric = "l2") -> None:
        self.values, self._metric = kernel.arguments(*args), metric
        self.binding = kernel.bind(*self.values)
        self._exact = self.run(kernel.using(Split()), self.values)

    def scratch(self, values: list[Any]) -> list[Any]:
        """With outputs of its own. Totals, and those that are only stored to, start as zeros."""
        program, copies = self.binding.program, {}
        for at in program.written:
            array, blank = values[at], at in program.totals or program.uses(at) == {"store"}
            copies[at] = zeros(array, array.shape) if blank else copied(array, on_gpu(array))
        return program.replaced(values, copies)

    @unrecorded()
    def run(self, variant: Kernel, values: list[Any]) -> list[Any]:
        variant(*(copies := self.scratch(values)))
        return copies

    @unrecorded()
    def error_of(self, found: list[Any]) -> float:
        """The worst output's, after a call on scratch.

        A total is judged by what was added to it, and also by what it would then hold.
        """
        program, exact, starts = self.binding.program, self._exact, self.values
        pairs = [(found[at], exact[at]) for at in program.written]
        pairs += [(starts[at] + found[at], starts[at] + exact[at]) for at in program.totals]
        return max(error_of(self._metric, *pair) for pair in pairs)

    def error(self, variant: Kernel, values: list[Any] | None = None) -> float:
        """It is infinite if a constant does not fit the variant's format."""
        try:
            return self.error_of(self.run(variant, values or self.values))
        except AccuracyError:
            return math.inf

    @unrecorded()
    @np.errstate(all="ignore")
    def block_costs(self, variant: Kernel, tolerance: float) -> Floats:
        """What each block would spend of an error budget of 1."""
        binding, program = self.binding, self.binding.program
        if not (metric := additive(self._metric)):
            raise InputError("this metric is not a sum over entries: use hpcmix.bisect")
        for at in program.written:
            if program.owned(at) is None:
                raise InputError(
                    f"the entries of {program.name_of(at)} do not each belong to one index, so its "
                    "error cannot be traced to blocks: use hpcmix.bisect"
                )
        costs = np.zeros(binding.blocks)
        try:
            found = self.run(variant, self.values)
        except AccuracyError:
            return costs + math.inf
        for at in program.written:
            exact, axes, xp = self._exact[at], program.owned(at) or (), namespace(found[at])
            _, weight, scale = totalled(metric, exact, exact)
            misses, _ = metric.terms(widened(found[at]), widened(exact), scale)
            misses = xp.moveaxis(misses, axes, tuple(range(len(axes))))
            misses = misses[tuple(map(slice, binding.extents))]
            by_index = xp.zeros(binding.blocks * BLOCK)
            by_index[: binding.total] = misses.sum(tuple(range(len(axes), misses.ndim))).ravel()
            spent = to_host(by_index.reshape(-1, BLOCK).sum(1))
            costs += np.where(spent == 0, 0, spent / weight / tolerance**metric.power)
        return np.where(np.isnan(costs), math.inf, costs)
