import numpy as np
import pytest

from hpcmix.products.cpu.backend import CpuBackend
from hpcmix.products.scan import MODULUS_OVER_SIZE, RowStats, scales_under
from tests.products.support import spread


@pytest.mark.parametrize("k", [1, 63, 1000, 70_001])
def test_each_figure_is_on_its_safe_side_and_close(random, parts, k):
    rows = np.concatenate([spread(random, (4, k), phi, parts) for phi in (0, 2, 20)])
    rows[0] = np.nextafter(2, 0)
    rows[1, 1:] = 0
    rows *= 2.0 ** random.integers(-250, 250, (len(rows), 1))
    stats, size = RowStats(CpuBackend().scan(rows), k, parts), abs(rows).astype(np.longdouble)
    norm, over = np.sqrt((size**2).sum(axis=1)), MODULUS_OVER_SIZE[parts]
    fill = np.minimum(size / stats.knee[:, None], 1).mean(axis=1)
    for low, high in (
        (stats.norm_below(), norm),
        (norm, stats.norm * over),
        (size.sum(axis=1), stats.sum_above),
        (stats.fill - 2.0**-22, fill),
    ):
        assert (low <= high).all()
        assert (high <= (low + 2.0**-21 * (high is fill)) * over * 1.0001).all()


def test_scales_are_the_largest_powers_of_two_within_the_limit():
    sizes = np.array([3.0, np.nextafter(3, 0), np.nextafter(3, 4), 1e-100, 1e100])
    for limit in (1.0, 3.0, 3 * 2.0**70):
        scales = scales_under(limit, sizes)
        assert (np.frexp(scales)[0] == 0.5).all()
        assert ((sizes * scales <= limit) & (2 * sizes * scales > limit)).all()
