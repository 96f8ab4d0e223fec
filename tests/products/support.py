"""Calling a product on any device, and holding it to the contract."""

import math

import numpy as np

import hpcmix
from hpcmix.core.arrays import to_host
from tests.support import U, exact_errors, yardstick

EMULATIONS = ["crt", "slices"]


def same(x, y):
    return np.array_equal(to_host(x), to_host(y))


def normal(random, shape, parts=1):
    real = random.standard_normal(shape)
    return real if parts == 1 else real + 1j * random.standard_normal(shape)


def spread(random, shape, phi, parts=1):
    drawn = (random.random((*shape, parts)) - 0.5) * np.exp(
        phi * random.standard_normal((*shape, 1))
    )
    return drawn.view("dD"[parts - 1])[..., 0]


def multiply(xp, a, b, **options):
    """The result on the host, and its record. The method is "crt" unless it is given."""
    with hpcmix.record() as log:
        c = hpcmix.matmul(xp.asarray(a), xp.asarray(b), **{"method": "crt"} | options)
    assert isinstance(c, xp.ndarray)
    assert len(log) == 1
    return to_host(c), log[0]


def within_contract(xp, a, b, bound="entry", **options):
    c, call = multiply(xp, a, b, bound=bound, **options)
    a, b, k = to_host(a), to_host(b), a.shape[1]
    assert call.bound <= options.get("rtol", (k + 2) * U * math.sqrt(1 + (c.dtype.kind == "c")))
    assert (exact_errors(a, b, c) <= call.bound * yardstick(a, b, bound) + k * 2.0**-1074).all()
    return call
