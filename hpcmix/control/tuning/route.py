"""What a tuned kernel does with calls whose arrays are laid out alike."""

from collections.abc import Iterator
from typing import Any

from hpcmix.control.metrics import Metric
from hpcmix.control.tuning.attempt import (
    Attempt,
    Kept,
    attempt_for,
    why_not_checked,
    why_not_suited,
)
from hpcmix.control.tuning.model import work
from hpcmix.control.tuning.outcome import Tuning
from hpcmix.kernels.arguments import HOST, Described
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.calling import Site
from hpcmix.kernels.cuda.variant import Tiling

TOO_SMALL = "this call is too small to repay a check"

# Seconds that a check keeps the host busy, and the GPU idle. New scalars must be bound afresh.
_USUAL, _NEW_SCALARS = (1.5e-4, 6e-5), (5e-4, 2e-4)


class Route:
    def __init__(self, binding: Binding, device: int, tuning: Tuning, metric: Metric) -> None:
        self._binding, self._device, self._tuning, self._metric = binding, device, tuning, metric
        self._kept = [Kept() for _ in tuning.path]
        self._share = work(binding) / (tuning.work or 1)
        self._last: Described | None = None
        self.tiling = tuning.path[0].variant.tiling if self._share > 0.5 else Tiling()
        """Of the exact kernel. The tuned one may not suit a much smaller call."""
        self.obstacle = next(filter(None, self._obstacles()), None)
        """Why such calls must be exact."""

    def _obstacles(self) -> Iterator[str | None]:
        path = self._tuning.path
        yield self._tuning.reason if len(path) == 1 else None
        yield why_not_checked(self._binding, self._metric)
        yield from (why_not_suited(self._binding, step.variant) for step in path)
        yield TOO_SMALL if self._cost(len(path) - 1, fresh=False) >= 1 else None

    def _cost(self, level: int, fresh: bool) -> float:
        exact, speedup = self._tuning.seconds, self._tuning.path[level].speedup
        if self._device == HOST or not exact * self._share > 0:
            return 1 / speedup
        busy, idle = _NEW_SCALARS if fresh else (min(_USUAL[0], exact / speedup), _USUAL[1])
        scaled = exact / speedup * self._share + max(idle - _USUAL[1] * self._share, 0)
        return max(scaled, busy) / (exact * self._share)

    def cost(self, site: Site, level: int) -> float:
        """Of the next call at this level, in exact calls, by the times that tuning measured."""
        last, self._last = self._last or site.described, site.described
        return self._cost(level, fresh=last != site.described)

    def attempt(self, site: Site, level: int) -> tuple[Attempt, list[Any]]:
        """With the packed arrays that it takes."""
        variant, tolerance = self._tuning.path[level].variant, self._tuning.tolerance
        return attempt_for(self._binding, site, variant, self._metric, tolerance, self._kept[level])
