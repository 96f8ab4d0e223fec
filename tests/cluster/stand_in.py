"""`hpcmix run` as one rank of a two-GPU node, with real Dask-CUDA workers and no GPU.

The first argument is the device that the shards then compute on.
"""

import os
import sys

from hpcmix.cli.main import app
from hpcmix.cluster import startup, workers
from hpcmix.cluster.layout import Layout


def describe(dask_worker):
    return f"worker {os.environ['CUDA_VISIBLE_DEVICES']} {dask_worker.address.split(':')[0]}"


if __name__ == "__main__":
    os.environ.update(
        CUDA_VISIBLE_DEVICES="0,1",
        DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC="1",
        DASK_CUDA_TEST_SINGLE_GPU="1",
    )
    layout, addresses = Layout(sys.argv.pop(1), gpus=("0", "1"), threads=1), workers.present

    def announce(client):
        print(type(client.cluster).__name__, *sorted(client.run(describe).values()), sep=", ")
        return addresses(client)

    startup.choose_layout = lambda *_: layout
    workers.present = announce
    app()
