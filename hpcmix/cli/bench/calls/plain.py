"""What the rows share: random arrays, and a race against the array library."""

from types import ModuleType

import hpcmix
from hpcmix.cli.bench.timing import Race, Run
from hpcmix.core.arrays import Array

type Shape = tuple[int, ...]


def normal(xp: ModuleType, *shapes: Shape) -> list[Array]:
    return list(map(xp.random.default_rng(0).standard_normal, shapes))


def race(xp: ModuleType, ours: Run, theirs: Run) -> Race:
    with hpcmix.record() as log:
        ours()
    methods = {call.method for call in log} - {"native"}
    return Race(ours, {xp.__name__: theirs}, {"by": " and ".join(sorted(methods)) or "native"})
