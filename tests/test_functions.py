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
            values, vectors = hpcmix.eigs(given, 4, tolerance=1e-10)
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
