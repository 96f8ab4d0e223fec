"""A job of your own: Gaussian process regression, on hpcmix's public names only.

    hpcmix run jobs/gaussian_process.toml

An adaptive kernel builds the covariance A, and conjugate gradients solve with it by emulated
products. Both leave their errors in the result, so the controller shares one budget between them.
"""

import math

import numpy as np
from pydantic import Field

import hpcmix

MOST_STEPS = 2000


@hpcmix.kernel
def covariance(index, left, right, out):
    """Points are columns, in units of the length scale."""
    i, j = index
    squared = hpcmix.sum(left.shape[0], lambda axis: (left[axis, i] - right[axis, j]) ** 2)
    out[i, j] = np.exp(-squared / 2)


def diabetes():
    """The data of Efron and others (2004), standardised. The last 64 patients are the queries."""
    from sklearn.datasets import load_diabetes

    table = np.column_stack(load_diabetes(return_X_y=True))
    table = (table - table.mean(axis=0)) / table.std(axis=0)
    return table[:-64], table[-64:, :-1]


class GaussianProcess(hpcmix.Job):
    """`tolerance` bounds the relative L2 errors of the predicted means and of their variances."""

    samples: hpcmix.Source | None = None
    """A row for each: its features, and then its target. By default, the diabetes data."""
    queries: hpcmix.Source | None = None
    """A row of features for each prediction."""
    length: float = Field(3.0, gt=0)
    noise: float = Field(0.5, gt=0)
    """The variance of a measurement, where that of the process is 1."""

    def solver(self, shard, tolerance):
        if (self.samples is None) != (self.queries is None):
            raise hpcmix.InputError("give both samples and queries, or neither")
        sources = diabetes() if self.samples is None else (self.samples, self.queries)
        samples, queries = map(shard.load, ("samples", "queries"), sources)
        if queries.shape[1] != samples.shape[1] - 1:
            raise hpcmix.InputError(
                f"queries has {queries.shape[1]} features, but samples has {samples.shape[1] - 1}"
            )
        return Regression(self, samples, queries.gathered(), tolerance)


class Regression(hpcmix.Solver):
    """Solves A W = B, where B has the targets and then each query's covariances."""

    def __init__(self, job, samples, queries, tolerance):
        self.noise, self.tolerance, self.shard = job.noise, tolerance, samples.shard
        self.like, everyone = samples.like, samples.gathered()[:, :-1]
        centre = everyone.mean(axis=0)
        self.points, asked = (((x - centre) / job.length).T.copy() for x in (everyone, queries))
        self.mine = self.points[:, samples.rows].copy()
        sides = [samples.local[:, -1:], self.covariances(self.mine, asked)]
        self.b = self.like(self.shard.xp.hstack(sides))
        self.prepared = None

    def covariances(self, left, right):
        out = self.shard.xp.empty((left.shape[1], right.shape[1]))
        covariance(left, right, out)
        return out

    def dots(self, a, b):
        return self.shard.total((a * b).sum(axis=0))

    def begin(self):
        zeros = self.like(0 * self.b.local)
        self.state = {"phase": "build", "steps": 0, "w": zeros, "r": self.b, "p": self.b}
        self.state["residual"] = 1.0

    def outlook(self):
        state, (n, _) = self.state, self.b.shape
        if state["phase"] == "build":
            # Rounding errors of one unit in each entry have a 2-norm of about √n units.
            site = hpcmix.Narrowed(3e-8 * math.sqrt(len(self.b.local)), n * len(self.b.local))
            return hpcmix.Outlook("build", 8, sites={"covariance": site})
        # A product's error stays in W in proportion to what is left to solve, so later ones
        # may be rougher.
        gain = state["size"] / self.noise * state["left"] / math.sqrt(self.shard.count)
        distance = math.log(max(state["residual"] / self.tolerance, 2))
        return hpcmix.Outlook(
            state["phase"],
            0 if state["phase"] == "done" else math.ceil(3 * distance),
            residual=state["residual"],
            sites={"solve": hpcmix.Kept(gain)},
        )

    def build(self):
        matrix = self.covariances(self.mine, self.points)
        with hpcmix.precision(split=hpcmix.Split()):  # some rows again, in FP64
            exact = self.covariances(self.mine[:, ::16].copy(), self.points)
        whole = self.like(matrix)
        self.state.update(phase="solve", matrix=whole, size=math.sqrt(whole.dot(whole)), left=1.0)
        self.prepared = None
        squares = 16 * float(((matrix[::16] - exact) ** 2).sum())
        return {"covariance": 2 * math.sqrt(squares / self.b.total_rows) / self.noise}

    def step(self):
        state = self.state
        if state["phase"] == "build":
            return self.build()
        self.prepared = self.prepared or state["matrix"].prepared()
        b, w, r, p = self.b.local, *(state[name].local for name in "wrp")
        image = self.prepared.times(state["p"], "solve").local + self.noise * p
        before = self.dots(r, r).clip(1e-300)
        stride = self.dots(r, p) / self.dots(p, image).clip(1e-300)
        w, r = w + stride * p, r - stride * image
        p = r + self.dots(r, r) / before * p
        state.update(w=self.like(w), r=self.like(r), p=self.like(p), steps=state["steps"] + 1)
        state["left"] = float((self.dots(r, r) / self.dots(b, b).clip(1e-300)).max()) ** 0.5
        state["residual"] = self.predictions(r)[2]
        if state["residual"] <= self.tolerance / 4 or state["steps"] >= MOST_STEPS:
            state["phase"] = "done"
        return None

    def predictions(self, r):
        """The means and variances, and a bound on their relative error if W's residual is `r`."""
        xp, w, b = self.shard.xp, self.state["w"].local, self.b.local
        mean, variance = self.dots(b[:, 1:], w[:, :1]), 1 - self.dots(b[:, 1:], w[:, 1:])
        misses = xp.sqrt(self.dots(r, r))
        # Entry i, j of BᵀW is off by wᵢᵀrⱼ + rᵢᵀA⁻¹rⱼ, and no eigenvalue of A is below the noise.
        pairs = [
            (abs(self.dots(w[:, 1:], r[:, j])) + misses[1:] * misses[j] / self.noise, value)
            for j, value in ((slice(1), mean), (slice(1, None), variance))
        ]
        norms = [[float(xp.linalg.norm(each)) for each in pair] for pair in pairs]
        return mean, variance, float(np.max([e / max(size - e, e, 1e-300) for e, size in norms]))

    def finish(self):
        w = self.state["w"]
        exact = self.like(self.covariances(self.mine, self.points))
        image = exact.times(w).local + self.noise * w.local
        mean, variance, error = self.predictions(self.b.local - image)
        return hpcmix.Answer(
            values={"mean": mean, "variance": variance},
            error=error,
            checks={"steps": self.state["steps"]},
            obstacle=f"the error can only be bounded by {error:.2g}: is the noise too small?",
        )
