"""The time that a loop of products loses to each checkpoint, written in the working directory."""

import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import hpcmix
from hpcmix.cli.bench.output import Row
from hpcmix.cli.bench.timing import once
from hpcmix.cluster.checkpoint import Checkpoints
from hpcmix.cluster.jobfile import Settings
from hpcmix.core.arrays import Array

_CHECKPOINTS = 3  # the third removes the first


def _loop(xp: ModuleType, x: Array, interval: float, most: float) -> tuple[int, float]:
    """Its steps and seconds, until it has taken `most` or saved enough."""
    square, steps, saved = xp.empty_like(x), 0, set[Path]()
    with (
        tempfile.TemporaryDirectory(dir=".") as out,
        hpcmix.Controller(None, 1e-2, out=out, inputs=[], checkpoint_seconds=interval) as control,
    ):
        control.resume(x)
        start = time.perf_counter()
        for _ in control.steps(10**9):
            once(xp, lambda: hpcmix.matmul(x, x.T, out=square))
            steps += 1
            control.advance(x, stop=steps >= most)
            saved.update(Checkpoints(Path(out)).newest_first())
            if len(saved) == _CHECKPOINTS:
                break
        return steps, time.perf_counter() - start


def checkpoint_table(xp: ModuleType, size: int) -> Iterator[Row]:
    interval = Settings(job="").checkpoint_seconds
    x = xp.random.default_rng(0).standard_normal((size, size))
    _loop(xp, x, 1e9, 2)
    steps, saving = _loop(xp, x, 1e-9, math.inf)
    lost = (saving - _loop(xp, x, 1e9, steps)[1]) / _CHECKPOINTS
    cells = {"GB": x.nbytes / 1e9, "s to reach the disk": saving / _CHECKPOINTS, "s lost": lost}
    yield Row("A checkpoint", cells | {f"% of {interval:g} s": 100 * lost / interval})
