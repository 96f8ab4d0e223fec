"""SAGE's greedy walk down a tree of ever rougher variants."""

from collections.abc import Callable, Iterable


def walk[Node](
    root: Node, knobs: Iterable[Callable[[Node], Node | None]], cost: Callable[[Node], float | None]
) -> list[Node]:
    """The path from the root, by the cheapest child each time, until no child is good enough.

    A knob gives the node one level further, if there is one. `cost` is None for a node that misses
    the target, and the knob that led there is not turned again: errors only grow further down.
    """
    path, turnable = [root], list(knobs)
    while True:
        passing = []
        for knob in list(turnable):
            if (child := knob(path[-1])) is None:
                continue
            if (found := cost(child)) is None:
                turnable.remove(knob)
            else:
                passing.append((found, child))
        if not passing:
            return path
        path.append(min(passing, key=lambda pair: pair[0])[1])
