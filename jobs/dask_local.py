"""Runs a job on a Dask-CUDA worker for each of this machine's GPUs.

    python jobs/dask_local.py jobs/density.toml [--out DIR]

If a worker dies, Dask starts another, and the job goes on from its last checkpoint.
"""

import argparse
import sys

import hpcmix


def main():
    from dask_cuda import LocalCUDACluster

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job")
    parser.add_argument("--out")
    given = parser.parse_args()

    # A shard cannot be spilled to the host, so the limit that would do that is off.
    with hpcmix.private_cluster(LocalCUDACluster, device_memory_limit=0) as client:
        result = hpcmix.run(given.job, out=given.out, client=client)
    print(f"{result.path}: error {result.error:.1e}, on {result.shards} {result.device} shards")


if __name__ == "__main__":  # each worker imports this file
    try:
        main()
    except hpcmix.HpcmixError as error:
        sys.exit(f"error: {error}")
