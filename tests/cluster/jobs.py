"""Jobs that put the cluster layer to the test."""

import os
import signal

import numpy as np
import psutil
from pydantic import Field

import hpcmix


class Doomed(hpcmix.Density):
    """With DOOM="step shard fate" in the environment, that shard raises or is killed there."""

    diagonalise: bool = Field(False, exclude=True)

    def solver(self, shard, tolerance):
        solver, taken = super().solver(shard, tolerance), []
        step = solver.step

        def doomed_step():
            at, victim, fate = os.environ.get("DOOM", "-1 0 none").split()
            if (len(taken), shard.index) == (int(at), int(victim)):
                if fate == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise ZeroDivisionError("doomed")
            taken.append(step())

        solver.step = doomed_step
        return solver


class Algebra(hpcmix.Job):
    """Every operation of a RowMatrix, and what each shard's process looks like."""

    a: hpcmix.Source
    b: hpcmix.Source
    failing_shard: int = -1

    def solver(self, shard, tolerance):
        return AlgebraSolver(shard.load("a", self.a), shard.load("b", self.b), self.failing_shard)


class AlgebraSolver(hpcmix.Solver):
    def __init__(self, a, b, failing_shard):
        self.a, self.b = a, b
        self.error = np.nan if a.shard.index == failing_shard else 0.0

    def begin(self):
        self.state = {}

    def outlook(self):
        return hpcmix.Outlook("algebra", 0 if self.state else 1, sensitivity=1e9)

    def step(self):
        a, b = self.a, self.b
        self.state = {"gram": a.times_adjoint(a), "product": a.times_adjoint(b)}
        wide = b.adjoint()
        wide = wide.like(a.shard.xp.tile(wide.local, 70))  # too wide for one panel
        self.state |= {"times": a.times(b.adjoint()), "prepared": a.prepared().times(wide)}
        # Padded, so that the sum is too large to gather.
        padded = a.shard.xp.pad(a.local.T @ a.local, (0, 600))
        self.state["total"] = a.shard.agreed(a.shard.total(padded))[:-600, :-600]
        self.state["steps"] = np.int64(1)

    def finish(self):
        a, shard, process = self.a, self.a.shard, psutil.Process()
        applied = a.apply(shard.xp.asarray(np.eye(a.shape[1])))
        listening = [
            connection.laddr.ip
            for member in (process, process.parent())
            for connection in member.net_connections()
            if connection.status == "LISTEN"
        ]
        facts = {
            "processes": len(set(shard.all_gather([os.getpid()]).ravel())),
            "ranks": shard.sum("PMI_RANK" in os.environ or "OMPI_COMM_WORLD_RANK" in os.environ),
            "exposed": shard.sum(any(address != "127.0.0.1" for address in listening)),
        }
        values = {"transposed": a.adjoint(), "applied": a.like(applied[a.rows]), "dot": a.dot(a)}
        return hpcmix.Answer(
            self.state | values | {"trace": self.state["gram"].trace()},
            self.error,
            facts,
            "it failed",
        )


class Refinement(hpcmix.Job):
    """Iterative refinement, which diverges if its products with the inverse are too rough."""

    matrix: hpcmix.Source

    def solver(self, shard, tolerance):
        return RefinementSolver(shard.load("matrix", self.matrix), tolerance)


class Lazy(hpcmix.Job):
    """It reads its input by itself, and late."""

    vector: hpcmix.Source
    diverges: bool = False
    listed: bool = False
    nested: bool = False

    def solver(self, shard, tolerance):
        return LazySolver(self)


class LazySolver(hpcmix.Solver):
    def __init__(self, job):
        self.job = job

    def begin(self):
        self.state = {"x": np.diag(hpcmix.load(self.job.vector)), "left": 3}
        self.state["more"] = [self.state["x"]] * self.job.listed
        if self.job.nested:
            self.state["old/x"] = self.state["x"]

    def outlook(self):
        left, sites = self.state["left"], {"square": hpcmix.Corrected()}
        return hpcmix.Outlook("go", left, 1, 1e-9**left if self.job.diverges else None, sites)

    def step(self):
        hpcmix.matmul(self.state["x"], self.state["x"], name="square")
        self.state["left"] -= 1

    def finish(self):
        return hpcmix.Answer({"x": self.state["x"]}, 1.0 * self.job.diverges, {}, "it diverged")


class RefinementSolver(hpcmix.Solver):
    def __init__(self, a, tolerance):
        self.a, self.tolerance = a, tolerance
        self.inverse = a.shard.xp.linalg.inv(a.gathered())
        self.b = a.apply(a.shard.xp.ones((a.total_rows, 2)))

    def begin(self):
        self.state = {"x": 0 * self.b, "residual": 1.0}

    def outlook(self):
        residual, sites = self.state["residual"], {"correct": hpcmix.Corrected()}
        return hpcmix.Outlook("refine", 9 * (not residual <= self.tolerance), 1, residual, sites)

    def step(self):
        x, norm = self.state["x"], np.linalg.norm
        x += hpcmix.matmul(self.inverse, self.b - self.a.apply(x), name="correct")
        self.state["residual"] = float(norm(self.b - self.a.apply(x)) / norm(self.b))

    def finish(self):
        return hpcmix.Answer({"x": self.state["x"]}, self.state["residual"], {}, "it failed")
