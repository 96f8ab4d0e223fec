"""Runs a job on Dask workers that are Slurm jobs of one GPU each. It needs dask-jobqueue.

    python jobs/dask_slurm.py jobs/density.toml --workers 8 [--sbatch=--partition=gpu]

Start it where the compute nodes can reach it, in a directory that they share. A worker that dies or
meets its time limit is submitted again, and the job goes on from its last checkpoint.
"""

import argparse
import signal
import subprocess
import sys

from dask_jobqueue import SLURMCluster

import hpcmix


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job")
    parser.add_argument("--out")
    parser.add_argument("--host", help="how the nodes reach this machine, if not by its name")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--gpus", type=int, choices=(0, 1), default=1, help="for each worker")
    parser.add_argument("--cpus", type=int, default=2, help="for each worker")
    parser.add_argument("--memory", default="32GB", help="for each worker")
    parser.add_argument("--time", default="1:00:00", help="each worker's limit")
    parser.add_argument("--sbatch", action="append", default=[], help="another option of sbatch")
    parser.add_argument("--wait", type=float, default=7 * 86400, help="seconds, in the queue")
    given = parser.parse_args()
    if not all(text.isprintable() for text in (given.time, *given.sbatch)):
        parser.error("--time and --sbatch cannot hold line breaks")

    # Otherwise these would leave the workers in the queue, and their keys on disk.
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    cluster = hpcmix.private_cluster(
        SLURMCluster,
        cores=1,
        job_cpu=given.cpus,
        memory=given.memory,
        walltime=given.time,
        job_extra_directives=["--gpus-per-node=1"] * given.gpus + given.sbatch,
        scheduler_options={"host": given.host},
    )
    with cluster as client:
        # Dask would only log it if sbatch refused its script, and try again.
        trial = ["sbatch", "--test-only"]
        if subprocess.run(trial, input=client.cluster.job_script(), text=True).returncode:
            sys.exit("error: Slurm refuses the workers' script")
        client.cluster.adapt(minimum_jobs=given.workers, maximum_jobs=given.workers)
        result = hpcmix.run(given.job, out=given.out, client=client, wait_seconds=given.wait)
    print(f"{result.path}: error {result.error:.1e}, on {result.shards} {result.device} shards")


if __name__ == "__main__":
    try:
        main()
    except hpcmix.HpcmixError as error:
        sys.exit(f"error: {error}")
