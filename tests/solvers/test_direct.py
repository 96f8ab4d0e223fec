"""Jobs that diagonalise, against answers that are known from how their matrices were made."""

import numpy as np
import pytest

import hpcmix
from hpcmix.solvers import density, eigs
from hpcmix.solvers.tight_binding import tight_binding
from tests.products.support import normal
from tests.support import command, eigenpair_error, job_file, relative_error, with_spectrum

H = tight_binding(30).toarray()


def phases(result):
    return list(dict.fromkeys(entry["phase"] for entry in result.rounds))


@pytest.mark.parametrize("seed", range(16))
def test_a_densitys_stated_error_and_gap_are_true_bounds(tmp_path, device, seed):
    random, parts = np.random.default_rng(seed), 1 + seed // 8
    size, gap = random.integers(2, 90), 10 ** random.uniform(-3, 0)
    occupied, unit = random.integers(1, size), 10 ** random.uniform(-25, 25)
    levels = np.sort(random.uniform(-1, 1, size))
    levels[occupied:] += gap - (levels[occupied] - levels[occupied - 1])
    turn = np.linalg.qr(normal(random, (size, size), parts))[0]
    stretch = with_spectrum(np.geomspace(0.1, 1, size), random) if seed % 2 else np.eye(size)
    duals, states = stretch @ turn, np.linalg.solve(stretch, turn[:, :occupied])
    given = {"hamiltonian": (duals * levels) @ duals.conj().T * unit, "occupied": occupied}
    job = hpcmix.Density(**given, overlap=stretch @ stretch if seed % 2 else None, diagonalise=True)
    result = hpcmix.run(job, out=tmp_path, device=device)
    found = result["density"]
    assert phases(result) == ["diagonalise"]
    assert relative_error(found, states @ states.conj().T) <= result.error + 1e-14 / gap <= 1e-8
    assert 0.999 * gap * unit < result.checks["gap"] <= gap * unit * (1 + 1e-9)
    assert np.array_equal(found, found.conj().T)


@pytest.mark.parametrize("count", [1, 5, 40])
@pytest.mark.parametrize("unit", [1e-100, 1, 1e100])
def test_eigenpairs_of_a_stiff_matrix(tmp_path, device, random, parts, count, unit):
    matrix = with_spectrum(np.geomspace(1e-9, 1, 40), random, parts)
    job = hpcmix.Eigs(matrix=matrix * unit, count=count, diagonalise=True)
    result = hpcmix.run(job, out=tmp_path, device=device, tolerance=1e-13)
    found = {"values": result["values"] / unit, "vectors": result["vectors"]}
    assert phases(result) == ["diagonalise"]
    assert eigenpair_error(matrix, found) <= result.error + 1e-15
    assert 0.5 * unit < result.checks["norm"] < 1.001 * unit


def test_every_state_may_be_occupied():
    for h in H, np.zeros((30, 30)):
        assert abs(hpcmix.density(h, occupied=30) - np.eye(30)).max() < 1e-13


@pytest.mark.parametrize("module", [density, eigs])
def test_wrong_eigenvectors_fail_their_check_and_the_job_iterates(tmp_path, monkeypatch, module):
    values, vectors = np.linalg.eigh(H)
    cosine, sine = np.cos(1e-7), np.sin(1e-7)
    turned = vectors.copy()
    turned[:, [0, 29]] = vectors[:, [0, 29]] @ [[cosine, sine], [-sine, cosine]]
    monkeypatch.setattr(module, "eigenpairs", lambda *_: (values, turned))
    settings = {"out": tmp_path, "device": "cpu"}
    if module is eigs:
        result = hpcmix.run(hpcmix.Eigs(matrix=H, count=3), **settings)
        assert eigenpair_error(H, result) < 1e-8
    else:
        result = hpcmix.run(hpcmix.Density(hamiltonian=H, occupied=15), **settings)
        assert relative_error(result["density"], vectors[:, :15] @ vectors[:, :15].T) < 1e-8
    assert phases(result)[:2] == ["diagonalise", "bound" if module is eigs else "purify"]


def test_the_iteration_explains_what_has_no_answer(xp):
    with pytest.raises(hpcmix.InputError, match="not positive definite"):
        hpcmix.density(xp.asarray(H), xp.asarray(np.eye(30) + H), occupied=15)
    with pytest.raises(hpcmix.AccuracyError):
        hpcmix.eigs(xp.asarray(H * 1e-318), 2, tolerance=1e-10)


@pytest.mark.parametrize(
    ("settings", "first"),
    [
        ({"method": "native"}, "diagonalise"),
        ({"method": "crt"}, "purify"),
        ({"diagonalise": False}, "purify"),
        ({"method": "crt", "diagonalise": True}, "diagonalise"),
    ],
)
def test_the_user_may_choose(tmp_path, device, settings, first):
    job = job_file(tmp_path, hamiltonian=H, occupied=15)
    assert phases(hpcmix.run(job, out=tmp_path, device=device, **settings)) == [first]


@pytest.mark.parametrize(
    "parameters", [{"matrix": H, "count": 3}, {"hamiltonian": H, "occupied": 15}]
)
def test_a_diagonalised_checkpoint_resumes_on_several_ranks(tmp_path, parameters):
    name = "eigs" if "count" in parameters else "density"
    job = job_file(tmp_path, name, 'checkpoint_seconds = 0\ndevice = "cpu"', **parameters)
    first = hpcmix.run(job, out=tmp_path)
    assert phases(first) == ["diagonalise"]
    wanted = {key: first[key] for key in first.shapes()}
    first.path.unlink()
    done = command("run", job, "--out", tmp_path, ranks=2)
    assert "resumed after step 1" in done.stdout, done.stderr
    assert all(np.array_equal(first[key], wanted[key]) for key in wanted)


def test_several_shards_cannot_diagonalise(tmp_path):
    done = command("run", "eigs", "--set", "diagonalise=true", "--out", tmp_path, ranks=2)
    assert "diagonalise = true needs one shard, but there are 2" in done.stderr
