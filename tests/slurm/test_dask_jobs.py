"""jobs/dask_slurm.py on a real Slurm of two nodes."""

import stat

from hpcmix.cluster.result import read_result
from tests.cluster.trials import TOLERANCE, Trial
from tests.support import ROOT, until


def script(trial, *options):
    given = "--host", "127.0.0.1", "--memory", "2GB", "--out", trial.out, *options
    return "python", ROOT / "jobs" / "dask_slurm.py", trial.job, *given


def test_a_private_cluster_of_jobs_goes_on_after_one_is_cancelled(slurm, tmp_path):
    trial = Trial.brief(tmp_path, 'device = "cpu"\ncheckpoint_seconds = 0.5', pause=0.2)
    env = trial.mark | {"DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "2s"}  # in place of 15
    with slurm.start(*script(trial), cwd=tmp_path, env=env) as process:
        until(lambda: trial.checkpoints or process.poll())
        keys = list(tmp_path.glob(".dask-jobqueue*"))
        assert {stat.S_IMODE(key.stat().st_mode) for key in keys} == {0o600}
        shown = [" ".join([*p.cmdline(), *p.environ().values()]) for p in trial.processes()]
        # The scheduler's port, and each worker's and its nanny's.
        ports = [line for line in slurm("ss", "-Hltnp").splitlines() if '"slurm' not in line]
        assert [line.split()[3].split(":")[0] for line in ports] == ["127.0.0.1"] * 5
        slurm("scancel", slurm("squeue", "-h", "-o", "%i").split()[0])
        said = process.communicate(timeout=120)[0]
    assert process.returncode == 0, said
    assert "is lost" in said
    result = read_result(trial.out / "result.h5")
    assert (result.resumed_at > 0, result.shards) == (True, 2)
    assert trial.error() <= TOLERANCE
    until(lambda: not (slurm("squeue", "-h") or trial.processes()), 30)
    logs = [path.read_text() for path in tmp_path.glob("slurm-*.out")]
    assert "-----BEGIN" not in " ".join([said, *shown, *logs])
    assert not any(key.exists() for key in keys)


def test_a_job_that_ends_before_a_worker_joins_leaves_nothing_behind(slurm, tmp_path):
    trial = Trial.made(tmp_path, "Density", pause=0)
    options = "--workers", 3, "--sbatch=--exclusive", "--wait", 14
    slurm(*script(trial, *options), cwd=tmp_path, env=trial.mark)
    assert read_result(trial.out / "result.h5").shards < 3
    assert trial.error() <= TOLERANCE
    until(lambda: not (slurm("squeue", "-h") or trial.processes()), 30)


def test_a_refused_or_terminated_script_leaves_no_job_and_no_key(slurm, tmp_path):
    trial = Trial.made(tmp_path)
    said = slurm(*script(trial, "--sbatch=--partition=none"), cwd=tmp_path, fails=True)
    assert "invalid partition" in said
    with slurm.start(*script(trial, "--sbatch=--hold"), cwd=tmp_path, env=trial.mark) as process:
        until(lambda: len(slurm("squeue", "-h").splitlines()) == 2)
        trial.processes("^python")[0].terminate()
        process.communicate(timeout=30)
    assert not slurm("squeue", "-h")
    assert not list(tmp_path.glob(".dask-jobqueue*"))
