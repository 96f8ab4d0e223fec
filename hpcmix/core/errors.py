"""The errors that hpcmix raises on purpose."""

from typing import Any


class HpcmixError(Exception):
    """The base of every error below. Its message names the cause."""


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
