"""Calling a kernel on any device with arrays from the host."""

import numpy as np

import hpcmix
from hpcmix.kernels.moving import copied

NARROW = ["fp32", "fp16", "bf16"]
TILINGS = [{}, {"width": 1}, {"width": 4, "threads": 64}, {"width": 8, "threads": 256}]


def run(xp, kernel, *args):
    """The last argument after the call, on the host. The call's record is checked."""
    there = [copied(a, xp is not np) if isinstance(a, np.ndarray) else a for a in args]
    with hpcmix.record() as log:
        kernel(*there)
    assert [call.device for call in log] == ["cpu" if xp is np else "gpu"]
    return copied(there[-1], gpu=False)


def narrowed(kernel, format, math="accurate"):
    return kernel.using(hpcmix.Split.whole(format, math))


def applying(function):
    @hpcmix.kernel
    def mapped(i, x, y, out):
        out[i] = function(x[i], y[i])

    return mapped


def same_numbers(x, y):
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(x.astype(float), y.astype(float))
