"""The ranks of a run: MPI's world under a launcher, and otherwise this process alone."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hpcmix.core.errors import HpcmixError, InputError, LaunchError, Stopped

# Slurm's comes last: an mpiexec inside a job has more ranks than the step that started it.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")
_LONGEST_NAP = 0.005


def _from_launcher(names: tuple[str, ...]) -> int | None:
    return next((int(os.environ[name]) for name in names if name in os.environ), None)


def launcher_rank() -> int:
    """This process's rank, known even when MPI does not start."""
    return _from_launcher(_RANK_VARIABLES) or 0


def mpi_library() -> str | None:
    """The name and version of the one that mpi4py loads. MPI is not started, now or later."""
    import mpi4py

    mpi4py.rc.initialize = False
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return None
    return " ".join(MPI.Get_library_version().splitlines()[0].split(",")[0].split())


class World:
    """An `HpcmixError` that passes through these methods is raised on every rank."""

    def __init__(self, communicator: Any = None) -> None:
        self._communicator = communicator
        self.rank: int = communicator.rank if communicator else 0
        self.size: int = communicator.size if communicator else 1

    @classmethod
    def launched(cls) -> "World":
        """The world that this process was started in. MPI is imported only under a launcher."""
        from importlib.metadata import distributions

        size = _from_launcher(_SIZE_VARIABLES)
        if size == 1 or (size is None and "PMIX_RANK" not in os.environ):
            return cls()
        if "SLURM_STEP_ID" in os.environ and any(distributions(name="mpich")):
            # Over UCX, that wheel pads its address with stray memory. About one launch in ten then
            # has a line too long for Slurm's PMI, and fails.
            os.environ.setdefault("MPIR_CVAR_CH4_NETMOD", "ofi")
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise LaunchError(
                "MPI does not load: make the cluster's library available, or install hpcmix with "
                f"its mpich extra ({str(error).splitlines()[0]})"
            ) from error
        if size not in (None, MPI.COMM_WORLD.size):
            raise LaunchError(
                f"the launcher started {size} tasks, but MPI sees {MPI.COMM_WORLD.size}: use the "
                "mpiexec of mpi4py's own MPI library, or srun --mpi=pmi2 with MPICH"
            )
        return cls.of(MPI.COMM_WORLD)

    @classmethod
    def of(cls, communicator: Any) -> "World":
        """On a duplicate, so that its messages never meet the owner's."""
        if not hasattr(communicator, "Dup") or not communicator:
            raise InputError(f"communicator = {communicator!r}, but it must be mpi4py's, or None")
        from mpi4py.util import pkl5  # for messages over 2 GiB

        return cls(pkl5.Intracomm(communicator.Dup()))

    def _meet(self) -> None:
        """Wait for every rank, asleep: a blocking collective would spin on a worker's core."""
        request, start = self._communicator.Ibarrier(), time.perf_counter()
        while not request.Test():
            time.sleep(min((time.perf_counter() - start) / 10, _LONGEST_NAP))

    def all_gather[T](self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        self._meet()
        return list(self._communicator.allgather(value))

    def all_to_all[T](self, values: list[T]) -> list[T]:
        return list(self._communicator.alltoall(values)) if self.size > 1 else values

    def on_all[T](self, action: Callable[[], T]) -> T:
        """Do something that may fail on some ranks only. Each gets its own value."""
        try:
            value = action()
        except HpcmixError as error:
            self._raise_first(error)
            raise
        self._raise_first(None)
        return value

    def _raise_first(self, mine: HpcmixError | None) -> None:
        for error in self.all_gather(mine):
            if error:
                raise error

    def on_root[T](self, action: Callable[[], T]) -> T:
        """Do something on rank 0, whose value every rank gets."""
        return self.all_gather(self.on_all(lambda: [action()] if self.rank == 0 else []))[0][0]

    @contextmanager
    def aborting(self) -> Iterator[None]:
        """End every rank if this one raises an error that the others have not heard of."""
        try:
            yield
        except BaseException as error:
            if self.size > 1 and not isinstance(error, HpcmixError | Stopped):
                if not isinstance(error, KeyboardInterrupt):
                    traceback.print_exc()
                sys.stderr.flush()
                self._communicator.Abort(1)
            raise
        finally:
            self.close()

    def close(self) -> None:
        if self._communicator:
            self._communicator.Free()
