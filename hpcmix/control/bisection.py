"""GRAM's search for the largest share of blocks that a narrow format may take."""

from dataclasses import dataclass, replace
from typing import Any

from hpcmix.control.metrics import Metric
from hpcmix.control.rehearsal import Rehearsal, check_request
from hpcmix.core.checks import check_choice
from hpcmix.core.split import COMPUTE, Compute, Math, Order, Split
from hpcmix.kernels.kernel import Kernel

_PARTS = 128


@dataclass(frozen=True)
class Search:
    """Over shares, in parts. -1 stands for FP64 throughout, which needs no trial."""

    passed: int = -1
    failed: int = _PARTS + 1

    @property
    def finished(self) -> bool:
        return self.failed - self.passed == 1

    @property
    def probe(self) -> int:
        return _PARTS if self.failed > _PARTS else (self.passed + self.failed + 1) // 2

    def after(self, passes: bool) -> "Search":
        return replace(self, passed=self.probe) if passes else replace(self, failed=self.probe)


class Bisecting:
    """A kernel that takes one step of `bisect` in each call, for at most nine calls.

    Those calls give FP64 results. Later ones use `split`, and are not checked.
    """

    def __init__(
        self,
        kernel: Kernel,
        *,
        tolerance: float,
        narrow: Compute = "fp32",
        wide: Compute = "fp64",
        order: Order = "scattered",
        math: Math = "accurate",
        metric: Metric = "l2",
    ) -> None:
        check_request(kernel, tolerance, metric)
        check_choice("wide", wide, COMPUTE[:2])
        check_choice("narrow", narrow, COMPUTE[COMPUTE.index(wide) + 1 :])
        self._kernel, self._tolerance, self._formats = kernel, tolerance, (narrow, wide)
        self._empty, self._search = Split(order=order, math=math), Search()
        self._best, self.metric = kernel.using(self.split), metric

    def _split(self, parts: int) -> Split:
        shares = zip(self._formats, (parts / _PARTS, 1 - parts / _PARTS), strict=True)
        narrow: dict[str, Any] = {name: share for name, share in shares if name != "fp64"}
        return replace(self._empty, **narrow) if parts >= 0 else Split()

    @property
    def finished(self) -> bool:
        return self._search.finished

    @property
    def split(self) -> Split:
        """The narrowest that has been seen to meet the tolerance."""
        return self._split(self._search.passed)

    def step(self, rehearsal: Rehearsal) -> None:
        error = rehearsal.error(self._kernel.using(self._split(self._search.probe)))
        self._search = self._search.after(error <= self._tolerance)
        self._best = self._kernel.using(self.split)

    def _purpose(self) -> list[Any]:
        metric = self.metric if isinstance(self.metric, str) else None
        name = self._kernel.definition.function.__name__
        return [name, self._tolerance, metric, *self._formats, self._empty.order, self._empty.math]

    def progress(self) -> dict[str, Any]:
        """What a checkpoint holds of it, as JSON values."""
        return {"purpose": self._purpose(), "search": vars(self._search)}

    def go_on_from(self, progress: dict[str, Any]) -> None:
        """Unless it is another's."""
        if progress["purpose"] == self._purpose():
            self._search = Search(**progress["search"])
            self._best = self._kernel.using(self.split)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.finished:
            return self._best(*args, **kwargs)
        self.step(Rehearsal(self._kernel, self._kernel.arguments(*args, **kwargs), self.metric))
        return self._kernel.using(Split())(*args, **kwargs)


def bisect(kernel: Kernel, *args: Any, tolerance: float, **options: Any) -> Split:
    """The largest share of `narrow` blocks, to 1/128, that was seen to meet `tolerance` on `args`.

    The options are those of `Bisecting`. `args` are not changed.
    """
    search = Bisecting(kernel, tolerance=tolerance, **options)
    rehearsal = Rehearsal(kernel, args, search.metric)
    while not search.finished:
        search.step(rehearsal)
    return search.split
