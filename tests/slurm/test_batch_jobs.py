"""Batch jobs on a real Slurm of two nodes."""

import re

import pytest

import hpcmix
from hpcmix.cluster.result import read_result
from tests.cluster.trials import TOLERANCE, Trial
from tests.support import ROOT, relative_error, stored, until

EXPORTED = "PATH,PYTHONPATH,SLURM_CONF,FI_TCP_IFACE,FI_SOCKETS_IFACE"


def submit(slurm, trial, *options, **where):
    said = slurm("hpcmix", "submit", trial.job, "--out", trial.out, *options, **where)
    return re.fullmatch(r"Submitted batch job (\d+)", said)[1]


def log_of(trial, job):
    return (trial.out / f"slurm-{job}.out").read_text()


def test_a_job_ends_when_a_rank_is_killed(slurm, tmp_path):
    trial = Trial.made(tmp_path, pause=0.2)
    job = submit(slurm, trial, "--nodes", 2, env=trial.mark)
    trial.wait_for_a_round()
    survivor, victim = trial.ranks()
    survivor.suspend()  # MPI may or may not notice the death, so leave it to Slurm
    victim.kill()
    assert slurm.outcome(job) in ("FAILED", "CANCELLED")
    assert "First task exited 10s ago" in log_of(trial, job)
    assert not trial.processes()


# Slurm looks at time limits every 30 s from its start. The test above uses some of that wait.
def test_a_job_is_warned_of_its_time_limit_saves_and_is_requeued(slurm, tmp_path):
    trial = Trial.brief(tmp_path, pause=1.2)
    options = "--nodes", 2, "--workers", 1, "--time", "10:00", "--signal=USR1@300"
    job = submit(slurm, trial, *options, env=trial.mark)
    trial.wait_for_a_round()
    slurm("scontrol", "update", f"job={job}", "TimeLimit=4:00")
    until(lambda: slurm.field(job, "State") == "PENDING")
    slurm("scontrol", "update", f"job={job}", "TimeLimit=10:00")
    slurm.hurry(job, restarts=1)
    assert slurm.outcome(job) == "COMPLETED"

    saved = re.search(r"stopped by SIGUSR1, with a checkpoint after step (\d+)", log_of(trial, job))
    result = read_result(trial.out / "result.h5")
    assert (result.resumed_at, result.shards) == (int(saved[1]), 2)
    whole = hpcmix.run(trial.job, out=tmp_path / "whole", pause=0)
    assert relative_error(result["temperature"], whole["temperature"]) <= TOLERANCE
    assert trial.error() <= TOLERANCE
    assert "Traceback" not in log_of(trial, job)
    assert not trial.processes()


def test_requeues_are_bounded(slurm, tmp_path):
    trial = Trial.made(tmp_path, pause=0.2)
    job = submit(slurm, trial, "--nodes", 2, "--requeues", 1, "--export", EXPORTED)
    trial.wait_for_a_round()
    slurm("scancel", "--signal=USR1", "--batch", job)
    slurm.hurry(job, restarts=1)
    trial.wait_for_a_round()
    slurm("scancel", "--signal=USR1", job)
    assert slurm.outcome(job) == "FAILED"
    assert "allows no more than 1" in log_of(trial, job)
    assert len(trial.checkpoints) == 2


@pytest.mark.parametrize("partition", ["test", "spare"])
def test_a_preempted_job_comes_back_and_a_cancelled_one_does_not(slurm, tmp_path, partition):
    trial = Trial.made(tmp_path, pause=0.2)
    job = submit(slurm, trial, "--nodes", 2, "--exclusive", "-p", partition)
    trial.wait_for_a_round()
    slurm("sbatch", "-p", "urgent", "--exclusive", "-o", "/dev/null", "--wrap", "true")
    slurm.hurry(job, restarts=1)
    trial.wait_for_a_round()
    slurm("scancel", job)
    assert slurm.outcome(job) == "CANCELLED"
    assert "not requeued" not in log_of(trial, job)
    first, second = map(int, re.findall(r"SIGTERM, with a .* step (\d+)", log_of(trial, job)))
    assert first < second == hpcmix.run(trial.job, out=trial.out, pause=0).resumed_at
    assert trial.error() <= TOLERANCE


@pytest.mark.parametrize(("each", "ranks"), [("node", 2), ("gpu", 4)])
def test_the_ready_scripts_run(slurm, tmp_path, each, ranks):
    trial = Trial.made(tmp_path, "Density", settings="", pause=0)
    script = ROOT / "slurm" / f"rank-per-{each}.sbatch"
    job = slurm("sbatch", "--parsable", script, trial.job, "--out", trial.out, cwd=tmp_path)
    assert slurm.outcome(job) == "COMPLETED"
    assert read_result(trial.out / "result.h5").shards == ranks
    assert trial.error() <= TOLERANCE
    assert "gave this job GPUs, but it runs on the CPU" in next(tmp_path.glob("*.out")).read_text()


def test_a_launch_that_leaves_each_task_alone_is_caught(slurm, tmp_path):
    trial = Trial.made(tmp_path)
    job = submit(slurm, trial, "--nodes", 2, env={"SLURM_MPI_TYPE": "none"})
    assert slurm.outcome(job) == "FAILED"
    assert "started 2 tasks, but MPI sees 1" in log_of(trial, job)
    assert not trial.logged()


def test_names_and_paths_stay_text(slurm, tmp_path):
    text = """a b'c"d $(touch hit) `touch hit`;#%j é"""
    (folder := tmp_path / text).mkdir()
    trial = Trial.made(folder, "Density", pause=0)
    trial.job = trial.job.rename(folder / f"{text}.toml")
    given = "--comment", text + "\\", "--set", f"overlap={folder / 'overlap.npy'}"
    job = submit(slurm, trial, *given, cwd=folder)
    assert slurm.outcome(job) == "COMPLETED"
    assert (slurm.field(job, "Name"), slurm.field(job, "Comment")) == (text, text + "\\")
    assert str(trial.out / "result.h5") in log_of(trial, job)
    assert stored(trial.out, "density").shape == (48, 48)
    assert not list(tmp_path.rglob("hit"))


def test_sbatchs_own_refusal_is_passed_on(slurm, tmp_path):
    said = slurm("hpcmix", "submit", "density", "--partition=none", cwd=tmp_path, fails=True)
    assert "invalid partition" in said


def test_doctor_tries_slurm(slurm, tmp_path):
    assert re.search(r"Slurm +ok .* srun has pmi2", slurm("hpcmix", "doctor"))


def test_killed_ranks_and_workers_resume_under_srun(slurm):
    assert "were killed" in slurm("python", "-m", "tests.cluster.kills", 2, "--srun")
