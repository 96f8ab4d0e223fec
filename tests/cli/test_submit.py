"""Batch scripts as text, and the doctor. tests/slurm runs them under Slurm."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from hpcmix.core.devices import visible_gpus
from tests.cli.test_commands import invoke
from tests.support import command

TEXT = """a b'c"d $(touch hit) `touch hit`; #é *"""


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def script(*arguments):
    done = invoke("submit", *arguments, "--dry-run")
    assert done.exit_code == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("--gpus-per-node 4 --time 1:00:00", "--ntasks-per-node=1 --cpus-per-task=5 USR1@360"),
        ("--gpus-per-node a100:4 --rank-per-gpu", "--ntasks-per-node=4 --cpus-per-task=2"),
        ("--gres=gpu:2 --rank-per-gpu -t 30", "--ntasks-per-node=2 --time=30 USR1@180"),
        ("-pNormal -t2-0 --exclusive -c 8", "--partition=Normal --exclusive -task=8 USR1@600"),
        ("--nice -5 --signal USR1@30 --no-requeue", "--nice=-5 --signal=USR1@30 --no-requeue"),
    ],
)
def test_options_become_directives_and_each_stands_once(tmp_path, options, wanted):
    directives = re.findall(r"^#SBATCH (.*)", script("density", *options.split()), re.M)
    assert all(any(one.endswith(word) for one in directives) for word in wanted.split())
    names = [one.split("=")[0].replace("--no-", "--") for one in directives]
    assert len(names) == len(set(names))
    assert not list(tmp_path.iterdir())


def test_the_shell_passes_users_text_on_unchanged(tmp_path, monkeypatch):
    (tmp_path / TEXT).mkdir()
    monkeypatch.chdir(tmp_path / TEXT)
    Path(TEXT).touch()
    (srun := tmp_path / "srun").write_text(
        f"#!{sys.executable}\nimport json, os, sys; print(json.dumps([os.getcwd(), *sys.argv]))"
    )
    srun.chmod(0o755)
    text = script(
        "density", "--out", TEXT + "2", "--set", f"hamiltonian={TEXT}", "--set=occupied=1"
    )
    env = {"PATH": f"{tmp_path}:{os.defpath}"}
    seen = json.loads(subprocess.check_output(["bash", "-c", text], cwd="/", env=env))
    assert seen[0] == str(tmp_path / TEXT)
    assert seen[-6:-2] == ["--out", f"{seen[0]}/{TEXT}2", "--set", f"hamiltonian={TEXT}"]
    assert not list(tmp_path.rglob("hit"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["density", "--out", "a\nb"], "line break"),
        (["density", "--comment", "a\ntouch hit"], "line break"),
        (["density", "--job-name=a\r"], "line break"),
        (["density", "--out", "a\\b"], "backslash"),
        (["density", "stray"], "'stray' is neither an option"),
        (["-p", "gpu", "density"], "JOB must come before -p"),
        (["density", "--wrap", "true"], "--wrap"),
        (["density", "--arr=1-3"], "--array"),
        (["density", "--rank-per-gpu"], "needs --gpus-per-node"),
        (["density", "--set", "tolerence=1"], "did you mean tolerance"),
        (["eigs", "--set", "matrix=absent.npy", "--set", "count=1"], "absent.npy: no such file"),
    ],
)
def test_what_could_not_work_is_refused_before_it_queues(tmp_path, arguments, message):
    done = invoke("submit", *arguments, "--dry-run")
    assert (done.exit_code, done.stdout) == (1, "")
    assert message in done.stderr


def test_another_jobs_directory_is_refused_before_it_queues():
    assert invoke("run", "nbody").exit_code == 0
    assert "--set steps=10" in script("nbody", "--set", "steps=10")
    assert "steps = 10 there and 9 here" in invoke("submit", "nbody", "--set", "steps=9").stderr


def test_submitting_without_slurm_says_so(tmp_path):
    assert "sbatch is not on the PATH" in command("submit", "density", env={"PATH": ""}).stderr


def programs(folder, **scripts):
    for name, body in scripts.items():
        (path := folder / name.replace("_", "-")).write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
    return {"PATH": str(folder)}


@pytest.mark.skipif(bool(visible_gpus()), reason="needs a machine with no GPU")
def test_the_doctor_names_each_fault_and_its_remedy(tmp_path):
    faults = {"nvidia_smi": "true", "mpiexec": "echo 'mpiexec (OpenRTE) 4.1'", "sbatch": "true"}
    done = command("doctor", env=programs(tmp_path, **faults, scontrol="echo is DOWN; exit 1"))
    assert done.returncode == 1
    for pattern in (
        r"GPU +FAILED .*\n +-> .*cuda13",
        r"Triton +absent",
        r"Dask +ok",
        r"MPI +FAILED +mpi4py loads MPICH.* is Open MPI's\n +-> put",
        r"Slurm +FAILED .*is DOWN\n +-> ",
    ):
        assert re.search(pattern, done.stdout), done.stdout


@pytest.mark.gpu
def test_the_doctor_tries_the_gpu():
    said = command("doctor", env={"PATH": os.path.dirname(sys.executable)}).stdout
    assert re.findall(r"^(\w+) +ok", said, re.M)[:4] == ["GPU", "Triton", "NCCL", "Dask"], said
