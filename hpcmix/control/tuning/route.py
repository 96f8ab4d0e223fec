"""What a tuned kernel does with calls whose arrays are laid out alike."""

from typing import Any

from hpcmix.control.metrics import Metric
from hpcmix.control.tuning.attempt import Attempt, packings_for, why_not_checked, why_not_suited
from hpcmix.control.tuning.model import work
from hpcmix.control.tuning.outcome import Tuning
from hpcmix.kernels.arguments import HOST
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.calling import Site
from hpcmix.kernels.cuda.variant import Tiling

_HOST_SECONDS, _IDLE_SECONDS = 2e-4, 6e-5  # that a check takes, and leaves the GPU waiting


def _is_too_small(tuning: Tuning, share: float) -> bool:
    """For a call with this share of the tuned one's work."""
    best = tuning.seconds / tuning.path[-1].speedup
    scaled = best * share + _IDLE_SECONDS * max(1 - share, 0)
    return max(scaled, min(best, _HOST_SECONDS)) > tuning.seconds * share


class Route:
    def __init__(self, binding: Binding, device: int, tuning: Tuning, metric: Metric) -> None:
        self._binding, self._device, self._tuning, self._metric = binding, device, tuning, metric
        self._attempts: dict[tuple[int, tuple[int, ...]], Attempt] = {}
        share = work(binding) / (tuning.work or 1)
        self.tiling = tuning.path[0].variant.tiling if share > 0.5 else Tiling()
        """Of the exact kernel. The tuned one may not suit a much smaller call."""
        reasons = [
            tuning.reason * (len(tuning.path) == 1),
            why_not_checked(binding, metric),
            *(why_not_suited(binding, step.variant) for step in tuning.path),
            "this call is too small to repay a check"
            * (device != HOST and _is_too_small(tuning, share)),
        ]
        self.obstacle = next(filter(None, reasons), None)
        """Why such calls must be exact."""

    def attempt(self, site: Site, level: int) -> tuple[Attempt, list[Any]]:
        """With the packed arrays that it takes."""
        variant, tolerance = self._tuning.path[level].variant, self._tuning.tolerance
        places, packings = packings_for(self._binding.program, site.snapshots, variant.bits)
        if (level, places) not in self._attempts:
            settings = self._device, variant, places, self._metric, tolerance
            self._attempts[level, places] = Attempt(self._binding, *settings)
        return self._attempts[level, places], packings
