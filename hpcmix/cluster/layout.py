"""Deciding which devices and workers each rank drives."""

import logging
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass

from hpcmix.core.devices import Gpu, require_cupy, visible_gpus
from hpcmix.core.errors import DeviceError, InputError
from hpcmix.core.plan import Device

_log = logging.getLogger("hpcmix")


@dataclass(frozen=True)
class Seat:
    """What one rank finds around it."""

    host: str
    cores: frozenset[int]
    gpus: tuple[Gpu, ...]

    @classmethod
    def here(cls, device: Device, workers: int) -> "Seat":
        if workers and device == "gpu":
            raise InputError(f'workers = {workers} asks for CPU workers, but device = "gpu"')
        if device == "gpu":
            require_cupy()
        affinity = getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count() or 1))
        gpus = () if workers or device == "cpu" else visible_gpus()
        if device == "auto" and not (workers or gpus) and os.environ.get("SLURM_GPUS_ON_NODE"):
            _log.warning("Slurm gave this job GPUs, but it runs on the CPU: see hpcmix doctor")
        return cls(socket.gethostname(), frozenset(affinity(0)), gpus)


@dataclass(frozen=True)
class Layout:
    """What one rank drives. With neither GPUs nor CPU workers, its shard is in its own process."""

    device: Device
    gpus: tuple[str, ...] = ()
    """A selector for each Dask-CUDA worker."""
    cpu_workers: int = 0
    threads: int | None = None
    """The BLAS threads for each shard, where shards would fight over cores."""


def choose_layout(seats: Sequence[Seat], rank: int, workers: int) -> Layout:
    """Ranks on one host that see the same GPUs, or the same cores, share them out."""
    seat = seats[rank]
    neighbours = [(at, other) for at, other in enumerate(seats) if other.host == seat.host]
    if not any(other.gpus for other in seats):
        shards = max(workers, 1) * sum(other.cores == seat.cores for _, other in neighbours)
        threads = max(1, len(seat.cores) // shards) if workers or shards > 1 else None
        return Layout("cpu", cpu_workers=workers, threads=threads)
    if bare := [at for at, other in enumerate(seats) if not other.gpus]:
        raise DeviceError(
            f"rank {bare[0]} on {seats[bare[0]].host} sees no GPU, but other ranks do: "
            'give each rank one, or set device = "cpu"'
        )
    if len(seats) == 1 and len(seat.gpus) == 1:
        return Layout("gpu")
    sharers = [at for at, other in neighbours if other.gpus == seat.gpus]
    turn = sharers.index(rank)
    mine = seat.gpus[turn :: len(sharers)] or (seat.gpus[turn % len(seat.gpus)],)
    return Layout("gpu", gpus=tuple(gpu.selector for gpu in mine))
