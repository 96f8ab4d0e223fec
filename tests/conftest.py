import os
from pathlib import Path

import numpy as np
import pytest

from hpcmix.core.devices import require_cupy, visible_gpus


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not visible_gpus():
        pytest.skip("needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def xp(device):
    return np if device == "cpu" else require_cupy()


@pytest.fixture
def random():
    return np.random.default_rng(2027)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("HPCMIX_TEST_DATA"):
        pytest.skip("needs the public matrices in HPCMIX_TEST_DATA")
    return Path(os.environ["HPCMIX_TEST_DATA"]).absolute()
