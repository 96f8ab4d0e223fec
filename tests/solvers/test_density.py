import numpy as np
import pytest
import scipy.linalg

import hpcmix
from hpcmix.solvers.purification import Purification
from hpcmix.solvers.tight_binding import tight_binding
from tests.support import ROOT, density_by_eigh, relative_error, with_spectrum


def gapped(random, size, occupied, gap):
    below, above = random.uniform(-1, -gap, occupied), random.uniform(gap, 1, size - occupied)
    below[:1], above[:1] = -gap / 2, gap / 2
    return with_spectrum(np.r_[below, above], random)


def solve(out, hamiltonian, occupied, overlap=None, **settings):
    job = hpcmix.Density(
        hamiltonian=hamiltonian, overlap=overlap, occupied=occupied, diagonalise=False
    )
    return hpcmix.run(job, out=out, **{"method": "crt"} | settings)


def test_the_default_job_matches_eigh(tmp_path, device):
    fock, overlap = (
        hpcmix.load(f"{ROOT}/datasets/water.h5:/{name}") for name in ("fock", "overlap")
    )
    result = hpcmix.run(ROOT / "jobs/density.toml", out=tmp_path, device=device, method="crt")
    assert (
        relative_error(result["density"], density_by_eigh(fock, overlap, 80))
        <= result.error
        <= 1e-8
    )
    assert result["energy"] == pytest.approx(scipy.linalg.eigvalsh(fock, overlap)[:80].sum(), 1e-9)
    assert np.array_equal(result["density"], result["density"].T)
    assert (result.device, result.rounds[-1]["attempt"]) == (device, 1)


@pytest.mark.parametrize("seed", range(40))
def test_the_stated_error_and_gap_are_true_bounds(tmp_path, seed):
    random = np.random.default_rng(seed)
    size = random.integers(2, 70)
    occupied, gap = random.integers(1, size), 10 ** random.uniform(-3, -0.3)
    hamiltonian, overlap = (
        gapped(random, size, occupied, gap) + random.normal() * np.eye(size),
        None,
    )
    if seed % 2:
        overlap = with_spectrum(np.geomspace(10 ** random.uniform(-4, 0), 1, size), random)
        factor = np.linalg.cholesky(overlap)
        hamiltonian, overlap = factor @ hamiltonian @ factor.T, overlap
    unit, tolerance = 10 ** random.uniform(-25, 25), 10 ** random.uniform(-8, -1)
    result = solve(tmp_path, hamiltonian * unit, occupied, overlap, tolerance=tolerance)
    error = relative_error(result["density"], density_by_eigh(hamiltonian, overlap, occupied))
    assert error <= result.error + 1e-12  # eigh has an error too
    assert result.error <= tolerance
    assert 0 < result.checks["gap"] <= gap * unit * 1.001


@pytest.mark.parametrize("kinds", [(2, 0), (2, 1), (2, 2), (1, 2)])
def test_complex_hermitian_input(tmp_path, random, device, kinds):
    hamiltonian = with_spectrum(np.r_[np.linspace(-2, -1, 15), np.ones(25)], random, kinds[0])
    overlap = with_spectrum(np.linspace(0.5, 1, 40), random, kinds[1]) if kinds[1] else None
    result = solve(tmp_path, hamiltonian, 15, overlap, device=device)
    wanted = density_by_eigh(hamiltonian, overlap, 15)
    assert relative_error(result["density"], wanted) <= result.error <= 1e-8
    assert result["energy"] == pytest.approx(np.trace(wanted @ hamiltonian).real, 1e-8)
    assert np.array_equal(result["density"], result["density"].conj().T)
    assert result.rounds[-1]["reports"][0]["method"] == "crt"


def test_a_looser_tolerance_takes_fewer_moduli(tmp_path):
    def moduli(tolerance):
        result = solve(
            tmp_path / str(tolerance), tight_binding(100).toarray(), 50, tolerance=tolerance
        )
        return max(entry["reports"][0]["planes"] for entry in result.rounds)

    assert 0 < moduli(1e-4) < moduli(1e-8) < moduli(1e-11)


def test_a_dense_hamiltonian_does_not_pay_for_gershgorins_loose_bounds(tmp_path, random):
    hamiltonian = gapped(random, 300, 100, 0.4)
    result = solve(tmp_path, hamiltonian, 100)
    assert sum(entry["reports"][0]["steps"] for entry in result.rounds) <= 22
    assert relative_error(result["density"], density_by_eigh(hamiltonian, None, 100)) < 1e-8


def test_a_narrow_gap_is_solved_again_with_more_precision(tmp_path, random):
    hamiltonian = gapped(random, 80, 30, 1e-4)
    result = solve(tmp_path, hamiltonian, 30)
    assert result.rounds[-1]["attempt"] == 2
    assert relative_error(result["density"], density_by_eigh(hamiltonian, None, 30)) < 1e-8


@pytest.mark.parametrize(
    ("hamiltonian", "occupied", "wanted"),
    [([[5.0]], 1, [1]), (np.diag([3, 1, 2]), 2, [0, 1, 1]), (np.zeros((3, 3)), 3, [1, 1, 1])],
)
def test_trivial_systems(tmp_path, hamiltonian, occupied, wanted):
    result = solve(tmp_path, np.array(hamiltonian), occupied)
    assert relative_error(result["density"], np.diag(wanted)) < 1e-8


@pytest.mark.parametrize("method", ["crt", "native"])
@pytest.mark.parametrize("kind", ["rotated", "diagonal", "constant", "ring"])
def test_no_gap_is_refused(tmp_path, random, method, kind):
    ring = np.roll(np.eye(8), 1, 0)
    hamiltonian = {
        "rotated": with_spectrum(np.array([-3, -2, -1, 0, 0, 1, 2, 3]), random),
        "diagonal": np.diag([0, 0, 0, 0, 0, 1, 1, 1]),
        "constant": np.eye(8),
        "ring": ring + ring.T,
    }[kind]
    with pytest.raises(hpcmix.AccuracyError, match="no gap at occupied = 4"):
        solve(tmp_path, hamiltonian, 4, method=method, tolerance=1e-3)
    assert not (tmp_path / "result.h5").exists()


@pytest.mark.parametrize("method", ["crt", "native"])
def test_a_change_of_basis_neither_opens_a_gap_nor_swaps_uncoupled_levels(tmp_path, method):
    for scale in np.linspace(0.05, 0.99, 12):
        overlap, out = np.diag([1, scale, 1]), tmp_path / str(scale)
        with pytest.raises(hpcmix.AccuracyError, match="no gap"):
            solve(out, overlap * [-100, -100, -98], 1, overlap, method=method)
        hamiltonian = overlap * [-100, -100 - 1e-6, -98]
        result = solve(out, hamiltonian, 1, overlap, method=method, tolerance=1e-4)
        assert relative_error(result["density"], np.diag([0, 1 / scale, 0])) < 1e-4
        assert result.checks["gap"] <= 1e-6


def test_a_gap_that_fp64_can_hold_is_resolved(tmp_path):
    result = solve(tmp_path, np.diag([-1, 0, 1e-12, 1]), 2, method="native")
    assert relative_error(result["density"], np.diag([1, 1, 0, 0])) < 1e-8


def test_a_masked_hamiltonian_is_refused():
    with pytest.raises(hpcmix.InputError, match="masked"):
        hpcmix.Density(hamiltonian=np.ma.masked_greater(np.eye(2), 0.5), occupied=1)


def test_a_tolerance_beyond_fp64_is_refused(tmp_path, random):
    with pytest.raises(
        hpcmix.AccuracyError, match=r"1e-14 is out of reach.*gap of 0.0001"
    ) as caught:
        solve(tmp_path, hamiltonian := gapped(random, 40, 10, 1e-4), 10, tolerance=1e-14)
    nearest = caught.value.unconverged
    assert (nearest.converged, nearest.path.name) == (False, "unconverged.h5")
    assert relative_error(nearest["density"], density_by_eigh(hamiltonian, None, 10)) < 1e-10


@pytest.mark.parametrize("lowest", [-1, -1e-9, 0])
def test_an_overlap_that_is_not_positive_definite_is_refused(tmp_path, random, lowest):
    overlap = with_spectrum(np.r_[lowest, np.ones(19)], random)
    with pytest.raises(hpcmix.InputError, match="overlap is not positive definite"):
        solve(tmp_path, gapped(random, 20, 5, 0.3), 5, overlap)


@pytest.mark.parametrize("fault", ["rotation", "occupation"])
def test_a_corrupted_projector_is_never_returned(tmp_path, random, monkeypatch, fault):
    hamiltonian, projector = gapped(random, 50, 20, 0.5), Purification.projector
    states = np.linalg.eigh(hamiltonian)[1]
    full, empty = states[:, 19], states[:, 20]
    # Neither changes the trace, and the first keeps D idempotent. Each is 1.3 times the tolerance.
    change = {
        "rotation": np.outer(full, empty) + np.outer(empty, full),
        "occupation": np.outer(full, full) - np.outer(empty, empty),
    }[fault] * (1.3e-8 * np.sqrt(20 / 2))

    def corrupted(self):
        found = projector(self)
        return found.like(found.local + change)

    monkeypatch.setattr(Purification, "projector", corrupted)
    with pytest.raises(hpcmix.AccuracyError):
        solve(tmp_path, hamiltonian, 20, device="cpu")


def test_slight_asymmetry_is_averaged_and_more_is_refused(tmp_path, random):
    hamiltonian = gapped(random, 30, 10, 0.5)
    hamiltonian[3, 4] += 0.9e-6 * abs(hamiltonian).max()
    result = solve(tmp_path / "slight", hamiltonian, 10, tolerance=1e-11)
    assert relative_error(result["density"], density_by_eigh(hamiltonian, None, 10)) < 1e-11
    hamiltonian[3, 4] += 0.2e-6 * abs(hamiltonian).max()
    with pytest.raises(hpcmix.InputError, match="not symmetric"):
        solve(tmp_path / "more", hamiltonian, 10)


@pytest.mark.parametrize("states", [2, 3, 28, 301])
def test_the_tight_binding_model_is_seeded_and_gapped(states):
    matrix = tight_binding(states).toarray()
    values = np.linalg.eigvalsh(matrix)
    assert values[states // 2] - values[states // 2 - 1] >= 3
    assert np.array_equal(matrix, tight_binding(states).toarray().T)
    assert not np.array_equal(matrix, tight_binding(states, seed=1).toarray())
