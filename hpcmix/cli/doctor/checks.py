"""Each check tries one thing for real. `python -m` runs one, and prints its finding as JSON."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Literal, NamedTuple

import numpy as np

import hpcmix
from hpcmix.cluster.slurm import mpi_protocol, slurm
from hpcmix.cluster.world import mpi_library
from hpcmix.core.devices import gpu_module, require_cupy, visible_gpus
from hpcmix.core.errors import ClusterError, DeviceError

_EXTRA = "install hpcmix with its cuda13 or cuda12 extra, whichever nvidia-smi shows"
_LAUNCHERS = {"MPICH": "HYDRA", "Open MPI": "Open MPI|OpenRTE", "Intel": "Intel"}


class Finding(NamedTuple):
    verdict: Literal["ok", "absent", "FAILED"]
    seen: str
    advice: str = ""


def gpu() -> Finding:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not shutil.which("nvidia-smi") and not visible_gpus():
        advice = "jobs here run on the CPU. On a cluster, try srun --gpus=1 hpcmix doctor"
        return Finding("absent", "there is no NVIDIA driver", advice)
    if listed is not None and not visible_gpus() and listed.strip() in ("", "-1", "NoDevFiles"):
        advice = "unset it, or ask Slurm for a GPU"
        return Finding("absent", f"CUDA_VISIBLE_DEVICES={listed} hides every GPU", advice)
    cupy, names = require_cupy(), []
    for ordinal in range(len(visible_gpus())):
        with cupy.cuda.Device(ordinal):
            ones = cupy.ones((64, 64))
            if float((ones @ ones).sum()) != 64**3:
                raise DeviceError(f"GPU {ordinal} gives a wrong product")
        names.append(cupy.cuda.runtime.getDeviceProperties(ordinal)["name"].decode())
    kinds = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))
    return Finding("ok", f"{kinds}, with CuPy {cupy.__version__}")


def triton() -> Finding:
    a = np.random.default_rng(0).standard_normal((256, 256))
    found = hpcmix.matmul(require_cupy().asarray(a), require_cupy().asarray(a), method="crt").get()
    if not np.array_equal(found, hpcmix.matmul(a, a, method="crt")):
        raise DeviceError("an emulated product differs from the CPU's")
    return Finding("ok", f"{gpu_module('triton').__version__} gives the CPU's bits for a product")


def nccl() -> Finding:
    from hpcmix.cluster import exchange

    exchange.configure_nccl(shared_gpus=False, loopback=True)
    link = exchange.Nccl(0, 1, exchange.new_nccl_id())
    if link.all_gather(require_cupy().arange(3))().tolist() != [[0, 1, 2]]:
        raise DeviceError("an exchange gives wrong values")
    link.close()
    number = gpu_module("cupy.cuda.nccl").get_version()
    release = f"{number // 10000}.{number // 100 % 100}.{number % 100}"
    return Finding("ok", f"{release} works on one GPU; links between GPUs are not tried")


def dask() -> Finding:
    from hpcmix.cluster.workers import own_workers

    gpus = [one.selector for one in visible_gpus()]
    with own_workers(gpus, 1) as (client, addresses):
        if gpus and not all(client.run(visible_gpus).values()):
            raise DeviceError("a Dask-CUDA worker does not see its GPU")
    kind = "Dask-CUDA" if gpus else "CPU"
    return Finding("ok", f"{version('distributed')} starts {len(addresses)} {kind} worker(s)")


def mpi() -> Finding:
    if not (library := mpi_library()):
        advice = "for several ranks, load the cluster's MPI module, or install the mpich extra"
        return Finding("absent", "mpi4py finds no MPI library", advice)
    if not (launcher := shutil.which("mpiexec")):
        advice = "srun needs none. Otherwise activate the environment or module that has it"
        return Finding("ok", f"{library}, with no mpiexec on the PATH", advice)
    said = subprocess.run([launcher, "--version"], capture_output=True, text=True).stdout
    theirs = [name for name, pattern in _LAUNCHERS.items() if re.search(pattern, said)]
    if theirs and ("Open MPI" in theirs) != ("Open MPI" in library):
        advice = "put that library's mpiexec first on the PATH, or set MPI4PY_LIBMPI to this one's"
        return Finding("FAILED", f"mpi4py loads {library}, but {launcher} is {theirs[0]}'s", advice)
    return Finding("ok", f"{library}, with {launcher}")


def scheduler() -> Finding:
    if not shutil.which("sbatch"):
        return Finding("absent", "sbatch is not on the PATH", "only hpcmix submit needs it")
    if "UP" not in (answer := slurm("scontrol", "ping", seconds=20)):
        raise ClusterError(answer.strip())
    release, wanted = slurm("sbatch", "--version").strip(), mpi_protocol(mpi_library())
    if wanted and not re.search(rf"\b{wanted}\b", slurm("srun", "--mpi=list")):
        advice = "use the cluster's own MPI, or set SLURM_MPI_TYPE to one of srun --mpi=list"
        return Finding("FAILED", f"{release} lacks {wanted}, which this MPI needs", advice)
    return Finding("ok", f"{release} answers" + f", and srun has {wanted}" * bool(wanted))


class Check(NamedTuple):
    run: Callable[[], Finding]
    advice: str
    """For a failure that it does not explain by itself."""
    needs_gpu: bool = False


CHECKS = {
    "GPU": Check(gpu, f"see that nvidia-smi lists a GPU, and {_EXTRA}"),
    "Triton": Check(triton, f"{_EXTRA}, and see that the home directory is writable", True),
    "NCCL": Check(nccl, f"{_EXTRA}. NCCL_DEBUG=INFO tells more", True),
    "Dask": Check(dask, "reinstall hpcmix, with its cuda extra if there is a GPU"),
    "MPI": Check(mpi, "load the cluster's MPI module, or install the mpich extra"),
    "Slurm": Check(scheduler, "use a login node, or set SLURM_CONF to the cluster's slurm.conf"),
}

if __name__ == "__main__":
    check = CHECKS[sys.argv[1]]
    try:
        finding = check.run()
    except Exception as error:
        finding = Finding("FAILED", " ".join(str(error).split())[:300] or repr(error), check.advice)
    print("\n" + json.dumps(finding))
