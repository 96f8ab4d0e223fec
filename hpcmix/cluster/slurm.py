"""Slurm's commands, and putting a stopped job back in the queue."""

import logging
import os
import re
import subprocess
import time

from hpcmix.core.errors import ClusterError

REQUEUES = "HPCMIX_REQUEUES"
"""The variable that says how often a job may be requeued."""

_TRIES, _PATIENCE = 3, 8  # seconds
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


def _requeue(job: str, most: int) -> None:
    fields = "--Format=State:|,Reason:|,PreemptTime:|,RestartCnt:|"
    said = slurm("squeue", "-h", "-t", "all", "-j", job, fields, seconds=_PATIENCE)
    state, reason, preempted, restarts, *_ = said.split("|")
    done = int(os.environ.get("SLURM_RESTART_COUNT", 0))
    # Slurm sends the same SIGTERM for scancel, for a time limit and for preemption.
    cancelled = state != "RUNNING" and reason != "TimeLimit" and not re.match(r"\d", preempted)
    if int(restarts) > done:
        _log.warning("job %s is back in the queue", job)
    elif done >= most and not cancelled:
        _log.warning("job %s is not requeued: %s allows no more than %d", job, REQUEUES, most)
    elif not cancelled:
        _log.warning("requeueing job %s (%d of at most %d)", job, done + 1, most)
        slurm("scontrol", "requeue", job, seconds=_PATIENCE)


def requeue() -> None:
    """If this is a batch job that allows it, and it is not its owner who ended it."""
    job, most = os.environ.get("SLURM_JOB_ID"), os.environ.get(REQUEUES, "")
    if not (job and most.isdecimal()):
        return
    for left in reversed(range(_TRIES)):  # a busy controller may not answer
        try:
            return _requeue(job, int(most))
        except (ClusterError, ValueError) as error:
            if not left:
                _log.warning("job %s is not requeued: %s", job, error)
            time.sleep(bool(left))
