"""The built-in jobs, slowed down so that tests can interrupt them."""

import time

from pydantic import Field

import hpcmix


class _Slow(hpcmix.Job):
    """Each step takes `pause` seconds longer, which may differ on resuming."""

    pause: float = Field(0, exclude=True)

    def solver(self, shard, tolerance):
        solver = super().solver(shard, tolerance)
        step = solver.step
        solver.step = lambda: time.sleep(self.pause) or step()
        return solver


class SlowDensity(_Slow, hpcmix.Density):
    diagonalise: bool = False


class SlowEigs(_Slow, hpcmix.Eigs):
    diagonalise: bool = False


class SlowHotspot(_Slow, hpcmix.Hotspot):
    pass
