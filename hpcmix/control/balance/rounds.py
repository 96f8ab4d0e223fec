"""What passes between the controller and the shards in each round."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hpcmix.control.balance.outlook import Outlook, Site


@dataclass(frozen=True)
class RoundPlan:
    steps: int
    allowance: float
    """The error that each step may leave, over all shards and sites."""
    sites: dict[str, list[float]] = field(default_factory=dict)
    """Each shard's allowance at a `Kept` site, its narrow share at a `Narrowed` one, and the factor
    on the rtol of a `Corrected` one. Zero asks for FP64 accuracy."""

    def loosens(self, outlook: Outlook, kind: type[Site]) -> list[str]:
        """The sites of this kind that have less than FP64 accuracy on any shard."""
        sites = (outlook.sites or {}).items()
        return [name for name, site in sites if isinstance(site, kind) and any(self.sites[name])]


class Reading(NamedTuple):
    """Of one call site on one shard. Amounts are for a step."""

    seconds: float = 0.0
    error: float = 0.0
    """What it left in the result: the root mean square, or the largest if each step is bounded."""
    planes: int = 0
    """The most moduli or slices that a product took."""
    narrow: float = 0.0
    """The share of its work that was not native FP64."""
    flops: float = 0.0
    method: str = "native"
    """Of the call with the most planes, or else of any that was not native."""
    bound: float | None = None
    """The loosest rtol that was proved; None for a kernel."""


@dataclass(frozen=True)
class Report:
    """What one shard did in one round. The totals are over its steps and sites."""

    steps: int
    seconds: float
    flops: float
    emulated_flops: float
    product_seconds: float
    """In products and kernels."""
    planes: int
    method: str
    sites: dict[str, Reading]
    rates: tuple[float, ...] | None = None
    """Of its device, if a product has chosen a method by them."""

    @classmethod
    def of(cls, steps: int, seconds: float, sites: dict[str, Reading]) -> "Report":
        readings = sites.values()
        most = max(readings, key=lambda one: (one.planes, one.narrow), default=Reading())
        return cls(
            steps=steps,
            seconds=seconds,
            flops=steps * sum(one.flops for one in readings),
            emulated_flops=steps * sum(one.flops * one.narrow for one in readings),
            product_seconds=steps * sum(one.seconds for one in readings),
            planes=most.planes,
            method=most.method,
            sites=sites,
        )

    def as_json(self) -> dict[str, Any]:
        sites = {name: one._asdict() for name, one in self.sites.items()}
        return {key: value for key, value in vars(self).items() if key != "rates"} | {
            "sites": sites
        }
