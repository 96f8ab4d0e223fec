"""The most memory that any worker needs, as one job is shared among more of them."""

import re
import tempfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import hpcmix
from hpcmix.cli.bench.output import Row
from hpcmix.cli.bench.peak import DevicePeak
from hpcmix.cluster.workers import own_workers
from hpcmix.core.devices import require_cupy
from hpcmix.solvers.tight_binding import tight_binding

_COUNTS = 1, 2, 4, 8
_marks: dict[str, Any] = {}


def _most_resident() -> int:
    """`getrusage` would count the parent's."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _start_watching(device: str) -> None:
    import_module("hpcmix.cluster.actors")
    _marks["resident"] = _most_resident()
    if device == "gpu":
        _marks["device"] = DevicePeak()
        require_cupy().cuda.set_allocator(_marks["device"])


def _peak(device: str) -> int:
    return int(_marks["device"].most if device == "gpu" else _most_resident() - _marks["resident"])


def _measured(job: hpcmix.Job, count: int, device: str, folder: str) -> int:
    with own_workers((), count) as (client, _), tempfile.TemporaryDirectory(dir=folder) as out:
        client.run(_start_watching, device)
        hpcmix.run(job, out=out, client=client, device=device, checkpoint_seconds=1)
        return int(max(client.run(_peak, device).values()))


def memory_table(device: str, size: int) -> Iterator[Row]:
    what = "arrays on the GPU, which all share" if device == "gpu" else "growth in resident memory"
    title = f"The peak of any worker in MB ({what}), with n = {size}, from a .npy file"
    with tempfile.TemporaryDirectory(dir=".") as folder:
        np.save(path := str(Path(folder, "h.npy")), tight_binding(size).toarray())
        jobs = {
            "density": hpcmix.Density(hamiltonian=path, occupied=size // 2),
            "eigs": hpcmix.Eigs(matrix=path, count=size // 32),
        }
        for name, job in jobs.items():
            peaks = {f"on {n}": round(_measured(job, n, device, folder) / 1e6) for n in _COUNTS}
            yield Row(title, {"job": name, **peaks})
