"""The choice of method, fed with rates like those of real devices."""

import numpy as np
import pytest

from hpcmix.products.bounds import native_level
from hpcmix.products.choice import Rates, Shape, emulations, fastest
from hpcmix.products.cpu import CpuBackend
from hpcmix.products.scan import RowStats

STRONG_FP64 = Rates(fp64=55e12, int8=1400e12, memory=3e12, latency=3e-4)
WEAK_FP64 = Rates(fp64=1.3e12, int8=600e12, memory=1e12, latency=3e-4)


def choose(a, shape, rates):
    stats = RowStats(CpuBackend().scan(a), a.shape[1])
    return fastest(emulations(stats, stats, "entry", native_level(a.shape[1])), shape, rates, 14)


@pytest.mark.parametrize(
    ("size", "rates", "emulated"),
    [
        ((8192, 8192, 8192), STRONG_FP64, True),
        ((1024, 1024, 1024), STRONG_FP64, False),
        ((32, 8192, 8192), STRONG_FP64, False),
        ((8192, 8192, 128), STRONG_FP64, False),
        ((1024, 1024, 1024), WEAK_FP64, True),
    ],
)
def test_emulation_is_chosen_where_it_wins(random, size, rates, emulated):
    chosen = choose(random.standard_normal((50, 4096)), Shape(*size, False), rates)
    assert (chosen is not None) == emulated


def test_one_hard_row_goes_native_rather_than_raise_every_rows_moduli(random):
    a = random.standard_normal((400, 4096))
    a[7, 0] = 1e5
    stats = RowStats(CpuBackend().scan(a), 4096)
    whole = next(emulations(stats, stats, "entry", native_level(4096)))
    chosen = choose(a, Shape(8192, 8192, 8192, False), STRONG_FP64)
    assert whole.native_share == 0
    assert whole.planes > chosen.planes == 14
    assert np.flatnonzero(~chosen.rows).tolist() == [7]
