"""`hpcmix submit`: check a job, write its batch script, and hand that to Slurm."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpcmix.cli.overrides import overrides
from hpcmix.cluster.batch import OPENING, Batch, read_options
from hpcmix.cluster.directory import Directory
from hpcmix.cluster.files import writing
from hpcmix.cluster.jobfile import read_order
from hpcmix.cluster.run import default_directory
from hpcmix.cluster.slurm import mpi_protocol, slurm
from hpcmix.cluster.world import mpi_library
from hpcmix.core.errors import InputError, StorageError
from hpcmix.io.arrays import locate


def python_module(name: str) -> list[str]:
    """The command that runs it. Plain `-m` would let stray files stand in for modules."""
    return [sys.executable, *["-P"] * (os.getcwd() not in sys.path), "-m", name]


def batch_for(
    job: str, out: Path | None, assignments: Sequence[str], words: Sequence[str], **choices: Any
) -> Batch:
    """`assignments` are the texts of --set, and `words` are for sbatch."""
    if job.startswith("-"):
        raise InputError(f"JOB must come before {job}, and sbatch's other options")
    order, options = read_order(job, overrides(assignments)), read_options(words)
    if "--dependency" not in dict(options):  # or else another job may make the inputs
        for name in order.job.sources():
            if isinstance(source := getattr(order.job, name), str):
                locate(source)
    out = Path(out or default_directory(order)).expanduser().absolute()
    Directory(out).require_settings(order)
    command = [[*python_module("hpcmix"), "run", job], ["--out", str(out)]]
    command += [["--set", text] for text in assignments]
    command += [["--workers", str(choices["workers"])]] * bool(choices["workers"])
    mpi = mpi_protocol(mpi_library())
    return Batch(order.label, command, Path.cwd(), out, options, mpi=mpi, **choices)


def submit(batch: Batch) -> str:
    """What sbatch says."""
    path, script = batch.out / "hpcmix.sbatch", os.fsencode(batch.script())
    with writing(path):
        if path.exists() and not OPENING.encode().startswith(path.read_bytes()[: len(OPENING)]):
            raise StorageError(f"{path} was not written by hpcmix, and will not be overwritten")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(script)
    return slurm("sbatch", str(path))
