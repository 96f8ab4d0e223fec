import numpy as np
import pytest

import hpcmix
from hpcmix.cluster.result import read_result
from hpcmix.solvers.nbody import plummer
from tests.support import ROOT, command, job_file, relative_error, succeeded

SOFTENING = 0.05


def pulls(positions, masses, softening=SOFTENING):
    offsets = positions - positions[:, None]
    squares = (offsets**2).sum(axis=2, keepdims=True) + softening**2
    return (masses[:, None] * offsets * squares**-1.5).sum(axis=1)


def leapfrog(bodies, dt, steps):
    masses, x, v = bodies[:, 0], bodies[:, 1:4], bodies[:, 4:]
    for _ in range(steps):
        v = v + dt / 2 * pulls(x, masses)
        x = x + dt * v
        v = v + dt / 2 * pulls(x, masses)
    return x, v


def energy(masses, x, v):
    distances = np.sqrt(((x - x[:, None]) ** 2).sum(axis=2) + SOFTENING**2)
    return masses @ (v**2).sum(axis=1) / 2 - np.triu(np.outer(masses, masses) / distances, 1).sum()


def methods(result):
    kept = [entry for entry in result.rounds if entry["verdict"] == "kept"]
    return {report["method"] for entry in kept for report in entry["reports"]}


@pytest.mark.parametrize(("tolerance", "method"), [(1e-5, "fp32"), (1e-9, "native")])
@pytest.mark.parametrize(("ranks", "count"), [(1, 150), (2, 41), (4, 3)])
def test_it_follows_numpys_leapfrog(tmp_path, device, ranks, count, tolerance, method):
    bodies, settings = plummer(count), f'device = "{device}"\ntolerance = {tolerance}'
    settings += '\nmethod = "fp32"'
    job = job_file(
        tmp_path, "nbody", settings, bodies=bodies, dt=0.01, steps=3, softening=SOFTENING
    )
    succeeded(command("run", job, "--out", tmp_path, ranks=ranks))
    result, (x, v) = read_result(tmp_path / "result.h5"), leapfrog(bodies, 0.01, 3)
    idle = {"native"} if ranks > count else set()
    assert (methods(result), result.shards) == ({method} | idle, ranks)
    assert relative_error(result["velocities"] - bodies[:, 4:], v - bodies[:, 4:]) <= tolerance
    assert relative_error(result["positions"], x) <= tolerance
    first, last = (energy(bodies[:, 0], *s) for s in (np.hsplit(bodies[:, 1:], 2), (x, v)))
    assert result["energy_drift"] == pytest.approx(abs(last / first - 1), abs=tolerance)


@pytest.mark.parametrize(
    "kind", ["tight binary", "many binaries", "far apart", "runaway", "metres"]
)
def test_forces_that_fp32_would_spoil_are_done_in_fp64(tmp_path, device, kind):
    bodies, softening = plummer(1000), 1e-7
    bodies[:, 4:] = 0
    if kind == "tight binary":
        bodies[7, 1:4] = bodies[200, 1:4] + 1e-4
    elif kind == "many binaries":
        bodies[:300, 1:4] = bodies[300:600, 1:4] + 3e-3
    elif kind == "runaway":
        bodies[0, 1], bodies[7, 1:4] = 1e16, bodies[200, 1:4] + 1e-4
    elif kind == "far apart":
        bodies[:150, 1] += 1e5
    else:
        bodies[:, :4] *= 1e20
    job = hpcmix.Nbody(bodies=bodies, dt=1e-30, steps=1, softening=softening)
    result = hpcmix.run(job, out=tmp_path, tolerance=1e-5, device=device, method="fp32")
    wanted = pulls(bodies[:, 1:4], bodies[:, 0], softening)
    assert relative_error(result["velocities"] / 1e-30, wanted) <= 1e-5
    assert methods(result) == {"native"}
    assert [entry["verdict"] for entry in result.rounds] == ["rolled back", "kept"]


@pytest.mark.gpu
@pytest.mark.parametrize(("count", "method"), [(2000, "native"), (50000, "fp32")])
def test_auto_narrows_only_where_that_is_faster(tmp_path, count, method):
    job = hpcmix.Nbody(bodies=plummer(count), dt=0.01, steps=2, softening=SOFTENING)
    assert methods(hpcmix.run(job, out=tmp_path, tolerance=1e-5)) == {method}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bodies": np.ones((5, 6))}, "each row must be mass, x"),
        ({"bodies": -np.ones((5, 7))}, "a mass of -1"),
        ({"softening": 0.0}, "softening = 0.0"),
    ],
)
def test_bad_input(tmp_path, change, message):
    with pytest.raises(hpcmix.InputError, match=message):
        hpcmix.run(ROOT / "jobs" / "nbody.toml", out=tmp_path, device="cpu", **change)
