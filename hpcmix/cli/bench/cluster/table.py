"""The tables of `hpcmix bench --cluster`."""

from collections.abc import Iterator, Sequence
from types import ModuleType

import numpy as np

from hpcmix.cli.bench.cluster.checkpoints import checkpoint_table
from hpcmix.cli.bench.cluster.memory import memory_table
from hpcmix.cli.bench.cluster.scaling import scaling_table
from hpcmix.cli.bench.output import Row
from hpcmix.cli.bench.races import chosen, release


def cluster_rows(
    xp: ModuleType, sizes: Sequence[int], only: Sequence[str], seconds: float
) -> Iterator[Row]:
    large, small, modelled = (2048, 2048, 1024) if xp is np else (32768, 8192, 32768)
    for size in sizes or [0]:
        tables = {
            "checkpoints": checkpoint_table(xp, size or large),
            "scaling": scaling_table(xp, size or modelled, seconds),
            "memory": memory_table("cpu" if xp is np else "gpu", size or small),
        }
        for table in chosen(tables, only).values():
            yield from table
            release(xp)
