"""The errors that hpcmix raises on purpose."""

import os
from typing import Any


class HpcmixError(Exception):
    """The base of every error. Its message names the cause."""


class InputError(HpcmixError, ValueError):
    """An argument, a file or a setting cannot be used."""


class AccuracyError(HpcmixError):
    """The accuracy asked for cannot be vouched for, so no result is given."""

    unconverged: Any = None
    """From `run`: the `Result` that came nearest, if there is one."""


class DeviceError(HpcmixError):
    """A GPU, or the software that drives it, is missing or out of memory."""


class StorageError(HpcmixError):
    """An output directory or a checkpoint cannot be used."""


class ClusterError(HpcmixError):
    """Ranks or workers failed to start, or one of them failed."""


class LaunchError(ClusterError):
    """The launcher's tasks did not become one MPI world."""


class WorkerLostError(ClusterError):
    """Dask workers died, and too often or with none left to go on."""


class Stopped(SystemExit):
    """A signal ended the run in good order. Uncaught, it ends Python quietly with status 75."""

    def __init__(self) -> None:
        super().__init__()
        self.code = os.EX_TEMPFAIL


class Interrupted(Stopped, KeyboardInterrupt):
    """The signal was a Ctrl-C. Uncaught, it ends Python as that does."""
