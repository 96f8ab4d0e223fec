import json

import pytest

from tests.support import python, succeeded

EVERY = range(3, 11)


@pytest.mark.parametrize(
    ("device", "ranks", "digits"),
    [
        ("cpu", 1, EVERY),
        ("cpu", 2, (4, 9)),
        ("cpu", 3, (6,)),
        pytest.param("gpu", 1, EVERY, marks=pytest.mark.gpu),
        pytest.param("gpu", 2, (4,), marks=pytest.mark.gpu),
    ],
)
def test_no_jobs_true_error_exceeds_its_tolerance(tmp_path, device, ranks, digits):
    done = python("-m", "tests.solvers.sweep", tmp_path, device, ranks, *digits, ranks=ranks)
    runs = json.loads(succeeded(done).stdout)
    assert len(runs) == 5 * len(digits)
    for job, tolerance, error, shards, methods in runs:
        assert (error <= tolerance, shards) == (True, ranks), (job, tolerance, error)
        if job not in ("nbody", "hotspot"):
            assert "crt" in methods
        elif tolerance >= 1e-4:
            assert "fp32" in methods
