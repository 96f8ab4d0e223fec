"""Running a job again under the plans of an earlier run.

Timing reaches a result in two ways: through the plans, and through the device rates by which
products choose their methods. The log has both.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcmix.cluster.journal import Heading
from hpcmix.control.balance.outlook import Outlook
from hpcmix.control.balance.rounds import RoundPlan
from hpcmix.core.errors import InputError


def _course(entry: dict[str, Any]) -> object:
    arithmetic = [
        (report["steps"], {n: (s["method"], s["planes"]) for n, s in report["sites"].items()})
        for report in entry["reports"]
    ]
    return entry["plan"], entry["verdict"], arithmetic


@dataclass(frozen=True)
class Script:
    source: Path
    heading: Heading
    rounds: list[dict[str, Any]]

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{self.source} cannot be replayed: {cause}")

    def require_setting(self, shards: int, device: str) -> None:
        counts = sorted({self.heading.shards, *(len(entry["reports"]) for entry in self.rounds)})
        if (counts, self.heading.device) != ([shards], device):
            raise self._refusal(
                f"it ran on {' and '.join(map(str, counts))} {self.heading.device.upper()} "
                f"shards, and this run has {shards} on the {device.upper()}"
            )
        if not all("verdict" in entry for entry in self.rounds):
            raise self._refusal("its first rounds were logged without their plans for each site")
        if any("rounds" in entry for entry in self.rounds):
            raise self._refusal("its log was lost, and a checkpoint kept only a summary")

    def rates(self) -> list[Any]:
        """For each shard, the first that it used, or None."""
        logged = [entry["rates"] for entry in self.rounds if "rates" in entry]
        return [
            next(filter(None, (rates[index] for rates in logged)), None)
            for index in range(self.heading.shards)
        ]

    def plan(self, number: int, outlook: Outlook, shards: int) -> RoundPlan | None:
        """None beyond the end of the log, which is where a killed run stopped."""
        if number >= len(self.rounds):
            return None
        plan = RoundPlan(**self.rounds[number]["plan"])
        if plan.sites.keys() != outlook.sites_among(shards).keys():
            raise self._departure(number)
        return plan

    def confirm(self, number: int, entry: dict[str, Any]) -> None:
        if number < len(self.rounds) and _course(entry) != _course(self.rounds[number]):
            raise self._departure(number)

    def _departure(self, number: int) -> InputError:
        return self._refusal(
            f"round {number + 1} went another way. The job's code, hpcmix or the machine differs"
        )
