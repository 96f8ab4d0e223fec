"""The built-in jobs, slowed down so that tests can interrupt them."""

import time

from pydantic import Field

import hpcmix


class _Slow(hpcmix.Job):
    """Each step takes `pause` seconds longer, which may differ on resuming."""

    pause: float = Field(0, exclude=True)
    hurries: bool = Field(False, exclude=True)
    """Whether a resumed run does without the pause."""

    def solver(self, shard, tolerance):
        solver = super().solver(shard, tolerance)
        begin, step, pauses = solver.begin, solver.step, [0 if self.hurries else self.pause]
        solver.begin = lambda: pauses.append(self.pause) or begin()
        solver.step = lambda: time.sleep(pauses[-1]) or step()
        return solver


class SlowDensity(_Slow, hpcmix.Density):
    diagonalise: bool = False


class SlowEigs(_Slow, hpcmix.Eigs):
    diagonalise: bool = False


class SlowHotspot(_Slow, hpcmix.Hotspot):
    pass
