import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, environment, until

_PROGRAMS = "slurmctld", "slurmd", "sbatch", "munged", "ip", "nsenter"
_STAY = 'echo "$SLURM_CONF"; cat'


class Slurm:
    """Runs commands inside the namespaces of slurm/test-cluster.sh."""

    def __init__(self, process):
        configuration = process.stdout.readline().strip()
        assert configuration, "the cluster did not start"
        kinds = {"net": "net", "uts": "uts", "mount": "mnt", "pid": "pid_for_children"}
        self._enter = ["nsenter", *(f"--{a}=/proc/{process.pid}/ns/{b}" for a, b in kinds.items())]
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._environment = environment({"SLURM_CONF": configuration, "PATH": path})

    def start(self, *command, cwd=ROOT, env=None):
        return subprocess.Popen(
            [*self._enter, f"--wd={cwd}", *map(str, command)],
            env=self._environment | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def __call__(self, *command, fails=False, **options):
        with self.start(*command, **options) as process:
            said = process.communicate(timeout=280)[0]
        assert bool(process.returncode) == fails, said
        return said.strip()

    def field(self, job, name):
        return self("squeue", "-h", "-t", "all", "-j", job, "-O", f"{name}:").strip()

    def hurry(self, job, restarts):
        """Wait until it is requeued, and spare it Slurm's two minutes of waiting."""
        until(lambda: self.field(job, "RestartCnt") == str(restarts))
        until(lambda: self.field(job, "State") == "PENDING")
        # A node refuses a job that comes back in the second in which it was ended.
        self("scontrol", "update", f"job={job}", "StartTime=now+2")

    def outcome(self, job):
        until(lambda: not self("squeue", "-h", "-j", job))
        return self.field(job, "State")


@pytest.fixture(scope="session")
def _cluster():
    if missing := [p for p in _PROGRAMS if not shutil.which(p, path=os.defpath + ":/usr/sbin")]:
        pytest.skip(f"needs Slurm on this machine, and {missing[0]} is not installed")
    if subprocess.run(["unshare", "--net", "--pid", "true"], capture_output=True).returncode:
        pytest.skip("the test Slurm needs root, for namespaces of its own")
    command = ROOT / "slurm" / "test-cluster.sh", "bash", "-c", _STAY
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as process:
        yield Slurm(process)


@pytest.fixture
def slurm(_cluster):
    yield _cluster
    if jobs := _cluster("squeue", "-h", "-o", "%i").split():
        _cluster("scancel", *jobs)
        until(lambda: not _cluster("squeue", "-h"))
