import os
import signal
from pathlib import Path

import numpy as np
import pytest

from hpcmix.core.devices import require_cupy, visible_gpus

# A shell's background jobs ignore Ctrl-C, and so would every process that the tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not visible_gpus():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def _cache_of_its_own(tmp_path_factory):
    """Rates that were measured beside other tests must not outlast them."""
    os.environ.setdefault("HPCMIX_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def xp(device):
    return np if device == "cpu" else require_cupy()


@pytest.fixture(params=[1, 2], ids=["real", "complex"])
def parts(request):
    return request.param


@pytest.fixture
def random():
    return np.random.default_rng(2027)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("HPCMIX_TEST_DATA"):
        pytest.skip("needs the public matrices in HPCMIX_TEST_DATA")
    return Path(os.environ["HPCMIX_TEST_DATA"]).absolute()
