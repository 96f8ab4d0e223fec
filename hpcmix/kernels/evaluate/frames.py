"""Steps, and the frame of values that they work on."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from hpcmix.kernels.ir import Node

Frame = dict[Any, Any]
"""The value of each live node, each array by its place, and the TILE with its INDICES."""

TILE, INDICES = "tile", "indices"


class Step(NamedTuple):
    node: Node
    compute: Callable[[Frame], Any]
    needs: Collection[Node]


Schedule = list[tuple[Node, Callable[[Frame], Any], list[Node]]]
"""Steps, each with the values that can then be freed, so that their memory is used again warm."""


def scheduled(steps: list[Step], kept: Iterable[Node]) -> Schedule:
    """Without the steps that nothing needs. One whose node has no type is run for its effect."""
    own, live, found = {step.node for step in steps}, set(kept), Schedule()
    for node, compute, needs in reversed(steps):
        if node in live or not node.type:
            found.append((node, compute, list(own.intersection(needs) - live)))
            live.update(needs)
    return found[::-1]


def run(schedule: Schedule, frame: Frame) -> None:
    for node, compute, dead in schedule:
        frame[node] = compute(frame)
        for each in dead:
            del frame[each]
