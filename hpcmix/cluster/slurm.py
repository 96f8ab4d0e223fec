"""Slurm's commands, and putting a stopped job back in the queue."""

import logging
import os
import re
import subprocess

from hpcmix.core.errors import ClusterError

REQUEUES = "HPCMIX_REQUEUES"
"""The variable that says how often a job may be requeued."""

_log = logging.getLogger("hpcmix")


def slurm(*command: str, seconds: float | None = None) -> str:
    """What the command prints."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
        )
    except FileNotFoundError:
        raise ClusterError(f"{command[0]} is not on the PATH: is this a Slurm cluster?") from None
    except subprocess.TimeoutExpired:
        raise ClusterError(f"{command[0]} gave no answer in {seconds:g} s") from None
    said, complaint = os.fsdecode(done.stdout), os.fsdecode(done.stderr)
    if done.returncode:
        raise ClusterError(f"{command[0]} failed: {(complaint or said).strip()}")
    return said + complaint


def mpi_protocol(library: str | None) -> str | None:
    """What srun must speak to this MPI library. None leaves that to the site, as on a Cray."""
    if not library or "CRAY" in library.upper():
        return None
    return "pmix" if "Open MPI" in library else "pmi2"


def _was_cancelled(job: str) -> bool:
    """Slurm sends the same SIGTERM for that, for a time limit and for preemption."""
    fields = "--Format=State:|,Reason:|,PreemptTime:|"
    state, reason, preempted, *_ = slurm("squeue", "-h", "-t", "all", "-j", job, fields).split("|")
    return state != "RUNNING" and reason != "TimeLimit" and not re.match(r"\d", preempted)


def requeue() -> None:
    """If this is a batch job that allows it, and is not its owner who ended it."""
    job, most = os.environ.get("SLURM_JOB_ID"), os.environ.get(REQUEUES, "")
    if not (job and most.isdecimal()):
        return
    try:
        if _was_cancelled(job):
            return
        if (done := int(os.environ.get("SLURM_RESTART_COUNT", 0))) >= int(most):
            raise ClusterError(f"{REQUEUES} allows no more than {most} requeues")
        _log.warning("requeueing job %s (%d of at most %s)", job, done + 1, most)
        slurm("scontrol", "requeue", job)
    except ClusterError as error:
        _log.warning("job %s is not requeued: %s", job, error)
