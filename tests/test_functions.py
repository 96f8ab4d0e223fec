import numpy as np
import pytest

import hpcmix
from hpcmix.core.arrays import to_host
from tests.support import density_by_eigh, eigenpair_error, relative_error, with_spectrum


def test_density_of_arrays_is_of_their_kind_and_leaves_them_alone(
    xp, random, parts, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    h = with_spectrum(np.r_[random.uniform(-1, -0.2, 9), random.uniform(0, 1, 21)], random, parts)
    s = with_spectrum(random.uniform(0.5, 1, 30), random)
    given = xp.array(h), xp.array(s)
    with hpcmix.record() as log:
        found = hpcmix.density(*given, occupied=9, tolerance=1e-7, method="crt")
    assert type(found) is xp.ndarray
    assert relative_error(to_host(found), density_by_eigh(h, s, 9)) < 1e-7
    assert "crt" in {call.method for call in log}
    assert np.array_equal(to_host(given[0]), h)
    assert not list(tmp_path.iterdir())


def test_eigs_of_an_array_that_is_here_or_is_sent_to_the_device(xp, device, random, parts):
    a = with_spectrum(random.uniform(-1, 2, 60), random, parts)
    for given in xp.asarray(a), a:
        with hpcmix.precision(device=device), hpcmix.record() as log:
            values, vectors = hpcmix.eigs(given, 4, tolerance=1e-10, method="crt")
        assert type(values) is type(vectors) is type(given)
        assert eigenpair_error(a, {"values": to_host(values), "vectors": to_host(vectors)}) < 1e-10
        assert {call.device for call in log} == {device}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda xp: hpcmix.density(xp.ones((4, 4)), occupied=2), hpcmix.AccuracyError, "no gap"),
        (lambda xp: hpcmix.eigs(xp.tri(4), 1), hpcmix.InputError, "not symmetric"),
        (lambda xp: hpcmix.eigs(xp.eye(4), 5), hpcmix.InputError, "count = 5"),
        (lambda xp: hpcmix.eigs(xp.full((2, 2), np.nan), 1), hpcmix.InputError, "nan at row 1"),
        (lambda xp: hpcmix.eigs("a.npy", 1), hpcmix.InputError, "must be a dense array"),
    ],
)
def test_what_has_no_answer_is_refused(xp, call, error, message):
    with pytest.raises(error, match=message):
        call(xp)


@pytest.mark.parametrize(("h", "s"), [(1, 2.0**-520), (1, 1e308), (1e160, 1), (1e-320, 1)])
def test_a_density_in_units_that_its_check_cannot_square_is_refused(h, s):
    with pytest.raises(hpcmix.InputError, match="use other units"):
        hpcmix.density(np.diag([1.0, 1.5]) * h, np.eye(2) * s, occupied=1)


def test_a_density_whose_norm_overflows_is_not_vouched_for(random):
    h, s = np.diag([0.0, 0, 0, 0, 1]), np.diag([2.0**-520] * 4 + [1])
    h[:4, :4] = with_spectrum(np.array([-1, 0.3, 0.3 + 1e-13, 0.5]), random) * 2.0**-520
    with pytest.raises(hpcmix.HpcmixError):
        hpcmix.density(h, s, occupied=2)


def test_an_eigenvalue_that_overflows_is_refused():
    with pytest.raises(hpcmix.AccuracyError, match="too large for FP64"):
        hpcmix.eigs(np.full((2, 2), 1e308), 2)
