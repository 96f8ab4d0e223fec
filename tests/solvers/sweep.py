"""Every job at many tolerances, on the ranks that run this. Usage: OUT DEVICE SEED DIGITS..."""

import json
import sys
from pathlib import Path

import numpy as np
import scipy.linalg
from scipy.spatial.distance import cdist

import hpcmix
from hpcmix.cluster.plugins import job_class
from hpcmix.cluster.world import launcher_rank
from hpcmix.solvers.nbody import plummer
from tests.solvers.test_hotspot import chip, rodinia
from tests.solvers.test_nbody import SOFTENING, pulls
from tests.support import ROOT, density_by_eigh, eigenpair_error, relative_error, with_spectrum


def density(random):
    size, parts = random.integers(20, 50), random.integers(1, 3)
    occupied, gap = random.integers(1, size), 10 ** random.uniform(-1.5, -0.3)
    levels = np.r_[random.uniform(-1, -gap, occupied), random.uniform(gap, 1, size - occupied)]
    h, s = with_spectrum(levels, random, parts), None
    if random.random() < 0.5:
        s = with_spectrum(random.uniform(0.3, 1, size), random, random.integers(1, parts + 1))
        h = np.linalg.cholesky(s) @ h @ np.linalg.cholesky(s).conj().T
    job = hpcmix.Density(hamiltonian=h, overlap=s, occupied=occupied)
    wanted = density_by_eigh(h, s, occupied)
    return job, lambda result: relative_error(result["density"], wanted)


def eigs(random):
    matrix = with_spectrum(random.uniform(-1, 2, 50), random, random.integers(1, 3))
    job = hpcmix.Eigs(matrix=matrix, count=random.integers(1, 12))
    return job, lambda result: eigenpair_error(matrix, result)


def nbody(random):
    """From rest, with a step so short that the velocities hold the first and second forces."""
    bodies = plummer(random.integers(30, 90), random.integers(99))
    bodies[:, 0] *= random.uniform(0.1, 2, len(bodies))
    bodies[:, 4:], masses = 0, bodies[:, :1]
    wanted = pulls(bodies[:, 1:4], bodies[:, 0])

    def error(result):
        second = result["velocities"] / 0.5e-20 - wanted
        return max(relative_error(second * w, wanted * w) for w in (1, masses))

    return hpcmix.Nbody(bodies=bodies, dt=1e-20, steps=1, softening=SOFTENING), error


def hotspot(random):
    temperature, power = chip(random, *random.integers(12, 40, 2))
    job = hpcmix.Hotspot(temperature=temperature, power=power, steps=random.integers(20, 80))
    wanted = rodinia(temperature, power, job.steps)
    return job, lambda result: relative_error(result["temperature"], wanted)


def posterior(samples, queries, length, noise):
    def covariance(points):
        return np.exp(-cdist(samples[:, :-1], points, "sqeuclidean") / 2 / length**2)

    matrix, cross = covariance(samples[:, :-1]) + noise * np.eye(len(samples)), covariance(queries)
    weights = scipy.linalg.solve(matrix, cross, assume_a="pos")
    return {"mean": samples[:, -1] @ weights, "variance": 1 - (cross * weights).sum(axis=0)}


def regression(random):
    samples, queries = random.standard_normal((60, 4)), random.standard_normal((5, 3))
    given = {"samples": samples, "queries": queries, "length": 1.5, "noise": random.uniform(0.2, 1)}
    job, wanted = (
        job_class("gaussian_process.py:GaussianProcess", ROOT / "jobs"),
        posterior(**given),
    )
    return job(**given), lambda result: max(relative_error(result[n], wanted[n]) for n in wanted)


def main(out, device, seed, *digits):
    found = []
    for make in (density, eigs, nbody, hotspot, regression):
        for number in map(int, digits):
            tolerance = 10.0**-number
            job, error = make(np.random.default_rng([int(seed), number]))
            folder = Path(out) / f"{make.__name__}-{number}"
            result = hpcmix.run(job, out=folder, tolerance=tolerance, method="crt", device=device)
            methods = {one["method"] for entry in result.rounds for one in entry["reports"]}
            found.append([make.__name__, tolerance, error(result), result.shards, sorted(methods)])
    if launcher_rank() == 0:
        print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
