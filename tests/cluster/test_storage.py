"""Checkpoints, resuming, and whose directory it is."""

import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import hpcmix
from hpcmix.cluster.directory import Directory
from hpcmix.cluster.lock import locked
from hpcmix.cluster.result import read_result
from hpcmix.solvers.tight_binding import tight_binding
from tests.support import command, density_by_eigh, job_file, relative_error, succeeded

H = tight_binding(40).toarray()
S = np.eye(40) + 0.05 * H
D = density_by_eigh(H, S, 20)
FORMATS = Path(__file__).with_name("formats")


def run(out, stop_after=None, **changes):
    def progress(state):
        if state.steps == stop_after:
            raise KeyboardInterrupt

    job = hpcmix.Density(hamiltonian=H, overlap=S, occupied=20)
    options = {"method": "crt", "checkpoint_seconds": 0} | changes
    return hpcmix.run(job, out=out, progress=progress, **options)


@pytest.fixture
def _single_steps(monkeypatch):
    monkeypatch.setattr("hpcmix.control.balance.rebalance._MOST_STEPS", 1)


@pytest.fixture
def interrupted(tmp_path, _single_steps):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, stop_after=12)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.usefixtures("_single_steps")
def test_a_run_resumed_after_any_step_gives_the_same_bits(tmp_path):
    whole = run(tmp_path / "whole")
    assert relative_error(whole["density"], D) < 1e-8
    for step in range(1, len(whole.rounds) + 1):
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path / "parts", stop_after=step)
    resumed = run(tmp_path / "parts", checkpoint_seconds=99)
    assert resumed.resumed_at == len(whole.rounds)
    assert np.array_equal(resumed["density"], whole["density"])
    assert len(list((tmp_path / "parts" / "checkpoints").iterdir())) == 2


@pytest.mark.parametrize(("size", "before", "after"), [(40, 3, 2), (3, 4, 2)])
def test_a_killed_run_resumes_on_other_ranks(tmp_path, size, before, after):
    h, s, occupied = H[:size, :size], S[:size, :size], size // 2
    settings = 'checkpoint_seconds = 0\ndevice = "cpu"'
    job = job_file(
        tmp_path, "tests.cluster.jobs:Doomed", settings, hamiltonian=h, overlap=s, occupied=occupied
    )
    command("run", job, "--out", tmp_path, ranks=before, env={"DOOM": "13 1 kill"})
    assert not (tmp_path / "result.h5").exists()
    assert (
        "resumed after step"
        in succeeded(command("run", job, "--out", tmp_path, ranks=after)).stdout
    )
    result = read_result(tmp_path / "result.h5")
    assert 0 < result.resumed_at <= 13
    assert relative_error(result["density"], density_by_eigh(h, s, occupied)) < 1e-8


@pytest.mark.gpu
def test_a_checkpoint_from_a_gpu_resumes_on_the_cpu(interrupted):
    result = run(interrupted, device="cpu")
    assert (result.resumed_at, result.device) == (12, "cpu")
    assert relative_error(result["density"], D) < 1e-8


def zero_some_bytes(path):
    content = path.read_bytes()
    path.write_bytes(content[:-4000] + bytes(4000))


@pytest.mark.parametrize(
    "damage",
    [
        lambda new: (new / "shard-0.h5").unlink(),
        lambda new: os.truncate(new / "shard-0.h5", 5000),
        lambda new: zero_some_bytes(new / "shard-0.h5"),
        lambda new: shutil.copy(new.with_name("hpcmix-00000011") / "shard-0.h5", new),
        lambda new: (new / "manifest.json").write_text("{"),
        lambda new: (p := new / "manifest.json").write_text(
            p.read_text().replace('"steps": 12', '"steps": 13')
        ),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(interrupted, damage, caplog):
    damage(interrupted / "checkpoints" / "hpcmix-00000012")
    (interrupted / "checkpoints" / "hpcmix-draft").mkdir()
    (interrupted / "result.h5.draft").write_text("left by a crash")
    result = run(interrupted)
    assert result.resumed_at == 11
    assert relative_error(result["density"], D) < 1e-8
    assert "00000012 is damaged (" in caplog.text


def test_a_damaged_log_does_not_stop_a_checkpoint_from_resuming(interrupted):
    with (interrupted / "rounds.jsonl").open("ab") as log:
        log.write(bytes(50) + b"\n")
    result = run(interrupted)
    assert result.resumed_at == 12
    assert list(Directory(interrupted).journal.read()[1]) == json.loads(json.dumps(result.rounds))


def test_nothing_is_overwritten_if_every_checkpoint_is_damaged(interrupted):
    for path in interrupted.glob("checkpoints/*/manifest.json"):
        path.unlink()
    with pytest.raises(hpcmix.StorageError, match="every checkpoint"):
        run(interrupted)


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tolerance": 1e-6}, "tolerance = 1e-08 there and 1e-06 here"),
        ({"occupied": 19}, "occupied = 20 there and 19 here"),
        ({"hamiltonian": H + np.eye(40) * 1e-12}, "its hamiltonian differs"),
        ({"overlap": None}, "its overlap differs"),
    ],
)
def test_another_jobs_directory_is_neither_resumed_nor_overwritten(
    interrupted, finished, change, message
):
    if finished:
        run(interrupted)
    before = contents(interrupted)
    with pytest.raises(hpcmix.StorageError, match=f"another job.*{message}"):
        run(interrupted, **change)
    assert contents(interrupted) == before


def test_a_finished_job_is_not_run_again_wherever_its_input_now_is(tmp_path):
    first = run(tmp_path)
    np.save(tmp_path / "moved.npy", H)
    again = run(tmp_path, hamiltonian=tmp_path / "moved.npy")
    assert (first.reused, again.reused, again.error) == (False, True, first.error)


def test_someone_elses_result_file_is_left_alone(tmp_path):
    with h5py.File(tmp_path / "result.h5", "w") as file:
        file["precious"] = 1
    with pytest.raises(hpcmix.StorageError, match="will not be overwritten"):
        run(tmp_path)


def test_other_programs_checkpoints_are_left_alone(tmp_path):
    for name in ("draft", "20261231"):
        (tmp_path / "checkpoints" / name).mkdir(parents=True)
        (tmp_path / "checkpoints" / name / "model.pt").write_text(name)
    theirs = contents(tmp_path)
    assert run(tmp_path).resumed_at is None
    assert theirs.items() <= contents(tmp_path).items()


def test_a_result_never_reads_its_successors_values(tmp_path):
    first = run(tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    run(tmp_path / "out", occupied=19)
    with pytest.raises(hpcmix.StorageError, match="replaced"):
        first["energy"]


def test_two_runs_cannot_share_a_directory(tmp_path):
    with locked(tmp_path), pytest.raises(hpcmix.StorageError, match="another run"):
        run(tmp_path)


def test_a_newer_format_is_refused(interrupted):
    path = interrupted / "checkpoints" / "hpcmix-00000012" / "manifest.json"
    path.write_text(json.dumps({"format": 99}))
    with pytest.raises(hpcmix.StorageError, match="format 99"):
        run(interrupted)


def test_format_1_opens(tmp_path):
    """The files are a run of this job on two ranks, stopped while purifying, and its result."""
    shutil.copytree(FORMATS / "1", tmp_path, dirs_exist_ok=True)
    wanted = density_by_eigh(
        np.load(tmp_path / "hamiltonian.npy"), np.load(tmp_path / "overlap.npy"), 3
    )
    finished = hpcmix.run(tmp_path / "job.toml", out=tmp_path / "finished")
    resumed = hpcmix.run(tmp_path / "job.toml", out=tmp_path / "killed")
    assert finished.reused
    assert resumed.resumed_at
    assert relative_error(finished["density"], wanted) < 1e-8
    assert relative_error(resumed["density"], wanted) < 1e-8
