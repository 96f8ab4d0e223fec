"""Kernels, and tuned ones with a given path, which a GPU's timings would not choose so small."""

import math

import numpy as np

import hpcmix
from hpcmix.control.tuning.approximation import Approximation
from hpcmix.control.tuning.calibration import FIRST_INTERVAL
from hpcmix.control.tuning.outcome import Measured, Tuning

N = 40_000


@hpcmix.kernel
def decay(i, x, rate, out):
    out[i] = x[i] * np.exp(-rate * x[i])


@hpcmix.kernel(over="x")
def histogram(i, x, counts):
    hpcmix.atomic_add(counts, x[i].astype(int), 1)


def tuned_to(kernel, tolerance, *variants, metric="l2", due=FIRST_INTERVAL):
    path = tuple(Measured(each, 0, 1 + at) for at, each in enumerate([Approximation(), *variants]))
    about = {"trials": path, "skipped": {}, "reason": "given", "seconds": math.nan, "work": 0}
    tuning = Tuning(kernel=kernel.__name__, tolerance=tolerance, metric=None, path=path, **about)
    return hpcmix.Tuned(kernel, tuning, metric, due)


def last_call(tuned, *args):
    with hpcmix.record() as log:
        tuned(*args)
    (call,) = log
    return call
