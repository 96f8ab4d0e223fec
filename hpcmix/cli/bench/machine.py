"""The hardware and the versions that figures were measured with."""

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from types import ModuleType

import numpy as np
from threadpoolctl import threadpool_info

import hpcmix


def machine(xp: ModuleType) -> dict[str, str]:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    found = {"CPU": f"{[*models, platform.machine()][0]} ({len(os.sched_getaffinity(0))} cores)"}
    for pool in threadpool_info()[:1]:
        found["BLAS"] = f"{pool['internal_api']} {pool['version']} ({pool['num_threads']} threads)"
    found |= {"hpcmix": hpcmix.__version__, "Python": platform.python_version()}
    for name in "NumPy", "SciPy", "Dask", "Triton":
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    if xp is np:
        return found
    runtime, handle = xp.cuda.runtime, xp.cuda.device.get_cublas_handle()
    return {
        "GPU": runtime.getDeviceProperties(runtime.getDevice())["name"].decode(),
        **found,
        "CuPy": xp.__version__,
        "CUDA driver": str(runtime.driverGetVersion()),
        "cuBLAS": str(xp.cuda.cublas.getVersion(handle)),
    }
