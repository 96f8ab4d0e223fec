import h5py
import numpy as np
import pytest

import hpcmix
from hpcmix.cli.bench.jobs.solving import alone
from hpcmix.solvers.chebyshev import Filter
from hpcmix.solvers.eigs import EigsSolver
from hpcmix.solvers.spectrum import find_ends
from hpcmix.solvers.tight_binding import tight_binding
from tests.support import ROOT, command, eigenpair_error, readings, with_spectrum


def solve(out, matrix, count, **settings):
    return hpcmix.run(
        hpcmix.Eigs(matrix=matrix, count=count, diagonalise=False), out=out, **settings
    )


@pytest.mark.parametrize("method", ["crt", "fp16", "native"])
def test_rough_filters_reach_a_tight_tolerance(tmp_path, random, device, parts, method):
    matrix = with_spectrum(np.linspace(-3, 5, 160), random, parts)
    result = solve(tmp_path, matrix, 12, tolerance=1e-12, method=method, device=device)
    assert eigenpair_error(matrix, result) <= result.error + 1e-15 <= 1e-12
    assert result["vectors"].dtype == matrix.dtype
    filters = readings(result, "filter")
    assert {one["method"] for one in filters} == {method}
    assert method == "native" or min(one["bound"] for one in filters) > 1e-5
    assert sum(entry["reports"][0]["steps"] for entry in result.rounds) <= 10


SPECTRA = {
    "degenerate across count": np.r_[-2, np.full(90, -1.0), np.linspace(0, 1, 109)],
    "clustered across count": np.r_[-1 + 1e-7 * np.arange(90), np.linspace(0, 1, 110)],
    "one low state under a flat band": np.r_[0.9, np.ones(398), 100],
    "core states": np.r_[-1e4, -300, np.linspace(0, 1, 198)],
    "low rank": np.r_[-3, -1, np.zeros(197), 2],
    "stiff": np.geomspace(1, 1e9, 200),
    "far from zero": 1e6 + np.linspace(0, 1, 200),
    "huge": 1e250 * np.linspace(-1, 1, 200),
    "tiny": 1e-250 * np.linspace(-1, 1, 200),
}


@pytest.mark.parametrize("tolerance", [1e-2, 1e-10])
@pytest.mark.parametrize("name", SPECTRA)
def test_awkward_spectra(tmp_path, random, name, tolerance):
    unit = abs(SPECTRA[name]).max()
    matrix = with_spectrum(SPECTRA[name] / unit, random)
    result = solve(tmp_path, matrix * unit, 5, tolerance=tolerance, method="fp16")
    found = {"values": result["values"] / unit, "vectors": result["vectors"]}
    assert eigenpair_error(matrix, found) <= tolerance


@pytest.mark.parametrize(
    ("matrix", "count"),
    [([[5.0]], 1), (np.zeros((40, 40)), 3), (np.eye(40), 40), (np.diag(np.arange(50, 0, -1)), 4)],
)
def test_trivial_matrices(tmp_path, matrix, count, device):
    result = solve(tmp_path, np.array(matrix), count, device=device)
    assert eigenpair_error(np.array(matrix), result) <= 1e-8


@pytest.mark.parametrize("seed", range(4))
def test_a_users_seeded_matrix_does_not_meet_the_start_vectors(tmp_path, seed):
    factor = np.random.default_rng(seed).standard_normal((200, 20))
    assert eigenpair_error(factor @ factor.T, solve(tmp_path, factor @ factor.T, 4)) <= 1e-8


def test_a_far_outlier_does_not_slow_the_rest(tmp_path, random):
    matrix = with_spectrum(np.r_[-1e6, np.linspace(0, 1, 199)], random)
    result = solve(tmp_path, matrix, 5, tolerance=1e-12, max_steps=12)
    assert eigenpair_error(matrix, result) <= 1e-12


def test_values_that_round_to_subnormals_are_not_vouched_for(tmp_path, random):
    with pytest.raises(hpcmix.AccuracyError):
        solve(tmp_path, with_spectrum(np.arange(9), random) * 1e-318, 2, tolerance=1e-10)


def test_the_filter_on_residuals_is_the_chebyshev_polynomial(random, xp):
    values, x = np.linspace(-1, 1, 30), random.standard_normal((30, 3))
    damping, shifts = Filter(-0.5, 1.0), np.array([-0.9, -0.7, -0.5])
    like = alone(xp).load("x", x).like
    weights, source = damping.weights(shifts, 7), (values[:, None] - shifts) * x
    terms = like(xp.zeros((30, 3))), like(xp.asarray(source * weights[0, 0]))
    found = damping.run(
        lambda block: like(xp.asarray(values)[:, None] * block.local),
        terms,
        like(xp.asarray(source)),
        weights,
        (like(xp.zeros((30, 0))), 3),
    )
    p = np.polynomial.Chebyshev.basis(7, domain=[-0.5, 1])
    np.testing.assert_allclose(x + found.local.tolist(), p(values)[:, None] * x / p(shifts), 1e-10)


def test_the_ceiling_clears_a_lone_state_above_a_band():
    for top in (1.02, 1.1, 1.3):
        values = np.r_[np.linspace(-1, 1, 19999), top][:, None]
        like = alone(np).load("values", values - values.mean())
        ends = find_ends(lambda block, like=like: like.like(like.local * block.local), like)
        assert like.local.max() < ends.ceiling < top + 0.1


def test_converged_vectors_are_no_longer_multiplied(tmp_path, monkeypatch):
    widths, exactly = [], EigsSolver._exactly
    monkeypatch.setattr(
        EigsSolver, "_exactly", lambda s, block: widths.append(block.shape[1]) or exactly(s, block)
    )
    solve(tmp_path, tight_binding(600).toarray(), 40, tolerance=1e-11)
    assert widths[0] == 60 > widths[-1]


def test_a_job_that_does_not_converge_says_why_and_keeps_what_it_reached(tmp_path):
    options = "--set", "max_steps=3", "--set", "checkpoint_seconds=0", "--set", "diagonalise=false"
    done = command("run", ROOT / "jobs/eigs.toml", "--out", tmp_path, *options)
    assert done.returncode == 1
    assert "max_steps = 3" in done.stderr
    assert str(tmp_path / "unconverged.h5") in done.stderr
    assert not (tmp_path / "result.h5").exists()
    with h5py.File(tmp_path / "unconverged.h5") as file:
        assert not file.attrs["converged"]
        assert 1e-10 < eigenpair_error(hpcmix.load(f"{ROOT}/datasets/water.h5:/fock"), file) < 0.1
    further = hpcmix.run(ROOT / "jobs/eigs.toml", out=tmp_path)
    assert (further.converged, further.resumed_at) == (True, 4)
    assert not (tmp_path / "unconverged.h5").exists()


def test_a_tolerance_below_fp64s_noise_ends_soon(tmp_path, random):
    matrix = with_spectrum(np.linspace(-1, 1, 150), random)
    with pytest.raises(hpcmix.AccuracyError, match="stopped falling") as caught:
        solve(tmp_path, matrix, 20, tolerance=1e-15, method="crt")
    nearest = caught.value.unconverged
    assert not nearest.converged
    assert eigenpair_error(matrix, nearest) < 1e-13
    assert sum(entry["reports"][0]["steps"] for entry in nearest.rounds) < 30


def test_wrong_vectors_fail_the_final_check(tmp_path, monkeypatch):
    exactly = EigsSolver._exactly

    def skewed(self, block):
        image = exactly(self, block)
        image.local[0] += 1e-5 * block.local[0]
        return image

    monkeypatch.setattr(EigsSolver, "_exactly", skewed)
    with pytest.raises(hpcmix.AccuracyError):
        solve(tmp_path, tight_binding(100).toarray(), 20, device="cpu")


@pytest.mark.parametrize(
    ("matrix", "count", "message"),
    [
        (np.eye(3), 4, "count = 4, but the matrix has only 3"),
        (np.eye(3) * 1j, 1, "is not Hermitian"),
        (np.ones((3, 2)), 1, "must be square"),
    ],
)
def test_bad_input(tmp_path, matrix, count, message):
    with pytest.raises(hpcmix.InputError, match=message):
        solve(tmp_path, matrix, count)


def test_a_public_matrix(tmp_path, data, device):
    result = solve(tmp_path, data / "h2o_300_H.mtx", 30, tolerance=1e-10, device=device)
    matrix = hpcmix.load(data / "h2o_300_H.mtx")
    assert eigenpair_error((matrix + matrix.T) / 2, result) <= 1e-10


@pytest.mark.gpu
def test_auto_filters_in_fp16_on_a_gpu(tmp_path):
    matrix = tight_binding(16384)
    result = solve(tmp_path, matrix.toarray(), 256, tolerance=1e-10)
    values, vectors = result["values"], result["vectors"]
    assert np.linalg.norm(matrix @ vectors - vectors * values, axis=0).max() <= -1e-10 * values[0]
    assert "fp16" in {one["method"] for one in readings(result, "filter")}
