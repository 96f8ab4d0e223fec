import shutil

import pytest

from tests.support import python, succeeded


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
@pytest.mark.parametrize("script", ["products.gpu.every_kernel", "kernels.every_access"])
def test_compute_sanitizer_is_clean(script, tool):
    under = "compute-sanitizer", "--tool", tool, "--error-exitcode", "1"
    assert "0 errors" in succeeded(python("-m", f"tests.{script}", under=under)).stdout
