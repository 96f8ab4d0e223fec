"""Rolling back, tightening and replaying, in whole runs."""

import json
import shutil

import numpy as np
import pytest

import hpcmix
from hpcmix.cluster.result import read_result
from hpcmix.products.rates import Rates
from hpcmix.products.route import assuming_rates, backend_of
from hpcmix.solvers.nbody import plummer
from hpcmix.solvers.tight_binding import tight_binding
from tests.cluster.jobs import Refinement
from tests.solvers.test_hotspot import chip, rodinia
from tests.solvers.test_nbody import pulls
from tests.support import command, job_file, readings, relative_error, succeeded, with_spectrum

LATTICE = tight_binding(80).toarray()


def test_a_correcting_iteration_is_tightened_until_it_converges(tmp_path, random, device):
    matrix = with_spectrum(np.geomspace(1e-7, 1, 60), random)
    options = {"tolerance": 1e-12, "method": "crt", "device": device}
    result = hpcmix.run(Refinement(matrix=matrix), out=tmp_path, **options)
    assert relative_error(matrix @ result["x"], matrix @ np.ones((60, 2))) <= 1e-12
    planes = [one["planes"] for one in readings(result, "correct")]
    assert planes[0] < planes[-1] < 14
    assert "rolled back" in {entry["verdict"] for entry in result.rounds}


def test_only_the_shard_with_a_tight_binary_gives_up_fp32(tmp_path, device):
    bodies = plummer(400)
    bodies[:, 4:], bodies[7, 1:4] = 0, bodies[20, 1:4] + 1e-4
    settings = f'device = "{device}"\ntolerance = 1e-5\nmethod = "fp32"'
    job = job_file(tmp_path, "nbody", settings, bodies=bodies, dt=1e-30, steps=2, softening=1e-7)
    assert (
        "1 round rolled back" in succeeded(command("run", job, "--out", tmp_path, ranks=2)).stdout
    )
    result = read_result(tmp_path / "result.h5")
    wanted = pulls(bodies[:, 1:4], bodies[:, 0], 1e-7)
    assert relative_error(result["velocities"] / 2e-30, wanted) <= 1e-5
    assert result.rounds[1]["plan"]["sites"]["accelerations"][0] == 0


def replayed(tmp_path, job, edit, ranks):
    """A run whose log is cut to its first round, and edited."""
    succeeded(command("run", job, "--out", tmp_path / "first", ranks=ranks))
    log = tmp_path / "first" / "rounds.jsonl"
    heading, first, *_ = log.read_text().splitlines()
    log.write_text(f"{heading}\n{json.dumps(edit(json.loads(first)))}\n")
    return command("run", job, "--replay", log.parent, "--out", tmp_path / "again", ranks=ranks)


def test_neighbours_may_hold_their_rows_in_different_formats(tmp_path, random, device):
    def first_shard_wide(entry):
        entry["plan"]["sites"]["diffuse"][0] = 0
        entry["reports"][0]["sites"]["diffuse"]["method"] = "native"
        return entry

    temperature, power = chip(random, 40, 16)
    settings = f'device = "{device}"\ntolerance = 1e-4'
    job = job_file(tmp_path, "hotspot", settings, temperature=temperature, power=power, steps=40)
    succeeded(replayed(tmp_path, job, first_shard_wide, ranks=2))
    result = read_result(tmp_path / "again" / "result.h5")
    assert [one["method"] for one in result.rounds[0]["reports"]] == ["native", "fp32"]
    assert relative_error(result["temperature"], rodinia(temperature, power, 40)) <= result.error


@pytest.mark.parametrize(
    ("name", "ranks", "parameters"),
    [
        ("density", 2, {"hamiltonian": LATTICE, "occupied": 40}),
        ("eigs", 1, {"matrix": LATTICE, "count": 4}),
    ],
)
def test_a_replay_gives_the_same_bits(tmp_path, device, name, ranks, parameters):
    job = job_file(tmp_path, name, f'method = "crt"\ndevice = "{device}"', **parameters)
    succeeded(command("run", job, "--out", tmp_path / "a", ranks=ranks))
    succeeded(command("run", job, "--out", tmp_path / "b", "--replay", tmp_path / "a", ranks=ranks))
    a, b = (read_result(tmp_path / each / "result.h5") for each in "ab")
    assert [entry["plan"] for entry in a.rounds] == [entry["plan"] for entry in b.rounds]
    assert all(np.array_equal(a[name], b[name]) for name in a.shapes())


def test_a_replay_follows_the_log_where_timing_would_differ(tmp_path, monkeypatch):
    def run(out, **options):
        job = hpcmix.Density(hamiltonian=LATTICE, occupied=40)
        return hpcmix.run(job, out=tmp_path / out, method="crt", **options)["density"]

    with monkeypatch.context() as patch:
        patch.setattr("hpcmix.control.balance.budget._LEAST_STEPS_LEFT", 10**4)
        first = run("first")
    assert np.array_equal(run("replay", replay=tmp_path / "first"), first)
    assert not np.array_equal(run("fresh"), first)


def test_a_replay_chooses_methods_by_the_logged_rates(tmp_path):
    def run(out, fp32, **options):
        job = hpcmix.Eigs(matrix=tight_binding(1100).toarray(), count=80, diagonalise=False)
        with assuming_rates(backend_of(None), Rates(1e9, fp32, 1e15)):
            return hpcmix.run(job, out=tmp_path / out, device="cpu", tolerance=1e-3, **options)

    first, again = run("first", 1e10), run("again", 1e8, replay=tmp_path / "first")
    assert "fp32" in {one["method"] for one in readings(again, "filter")}
    assert np.array_equal(first["vectors"], again["vectors"])


def test_a_replay_that_cannot_be_faithful_is_refused(tmp_path):
    def more_planes(entry):
        entry["reports"][0]["sites"]["purify"]["planes"] += 1
        return entry

    job = job_file(
        tmp_path, settings='device = "cpu"', hamiltonian=LATTICE, occupied=40, diagonalise="false"
    )
    assert "round 1 went another way" in replayed(tmp_path, job, more_planes, ranks=1).stderr
    first = tmp_path / "first"
    shutil.copytree(first, tmp_path / "copy")
    for message, options in {
        "another job .occupied = 40": {"occupied": 39},
        "into itself": {"out": first},
        "replay into another": {"out": tmp_path / "copy"},
        "not the output of a run": {"replay": tmp_path},
    }.items():
        with pytest.raises(hpcmix.HpcmixError, match=message):
            hpcmix.run(job, **{"out": tmp_path / "new", "replay": first} | options)
    done = command("run", job, "--replay", first, "--out", tmp_path / "new", ranks=2)
    assert "it ran on 1 CPU shards, and this run has 2" in done.stderr
