"""The tables of `hpcmix bench --cluster`."""

from collections.abc import Iterator, Sequence

import numpy as np

from hpcmix.cli.bench.cluster.checkpoints import checkpoint_table
from hpcmix.cli.bench.cluster.memory import memory_table
from hpcmix.cli.bench.cluster.scaling import scaling_table
from hpcmix.core.devices import require_cupy, visible_gpus


def cluster_tables(sizes: Sequence[int], only: Sequence[str], seconds: float) -> Iterator[str]:
    device, xp = ("gpu", require_cupy()) if visible_gpus() else ("cpu", np)
    large, small, modelled = (32768, 8192, 32768) if device == "gpu" else (2048, 2048, 1024)
    for size in sizes or [0]:
        tables = {
            "checkpoints": checkpoint_table(xp, size or large),
            "scaling": scaling_table(xp, size or modelled, seconds),
            "memory": memory_table(device, size or small),
        }
        for name, table in tables.items():
            if not only or any(text in name for text in only):
                yield from table
                if device == "gpu":
                    xp.get_default_memory_pool().free_all_blocks()
