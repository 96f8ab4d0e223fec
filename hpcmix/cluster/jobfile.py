"""Turning a job file, a built-in name or a `Job`, with any overrides, into what is to be run."""

import os
import pickle
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from hpcmix.cluster.job import Checked, Job, unknown_key
from hpcmix.cluster.plugins import BUILT_IN, file_of, import_file, job_class, job_name, named_jobs
from hpcmix.core.errors import InputError
from hpcmix.core.plan import Device, Method


class Settings(Checked):
    """The top-level keys of a job file."""

    job: str
    tolerance: float = Field(default=1e-8, ge=1e-15, lt=1)
    method: Method = "auto"
    device: Device = "auto"
    checkpoint_seconds: float = Field(default=300, ge=0)
    wait_seconds: float = Field(default=20, ge=0)
    parameters: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Order:
    """A job and its settings, checked."""

    label: str
    """A short name for the output directory."""
    job: Job
    settings: Settings

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker must import a plugin's file before it can unpickle the job."""
        fields = self.label, self.job, self.settings
        if file := file_of(type(self.job)):
            return _from_plugin, (file, pickle.dumps(fields))
        return Order, fields


def _from_plugin(file: Path, fields: bytes) -> Order:
    import_file(file)
    return Order(*pickle.loads(fields))


def _sort_overrides(overrides: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Settings and parameters. A key that is no setting is a parameter."""
    settings = {key: value for key, value in overrides.items() if key in Settings.model_fields}
    parameters = {
        key.removeprefix("parameters."): value
        for key, value in overrides.items()
        if key not in settings
    }
    return settings, parameters


def _build(kind: type[Job], parameters: dict[str, Any]) -> Job:
    for key in parameters:
        if key in Settings.model_fields.keys() - kind.model_fields:
            raise InputError(f"{key} is a setting, so it belongs above [parameters]")
        if key not in kind.model_fields:
            raise InputError(unknown_key(key, Settings.model_fields | kind.model_fields))
    return kind(**parameters)


def _from_file(path: Path, settings: dict[str, Any], parameters: dict[str, Any]) -> Order:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if "job" not in content:
            raise InputError(f"job is missing; the built-in jobs are {list(named_jobs())}")
        kind = job_class(str(content["job"]), path.parent)
        for key in content:
            if key in kind.model_fields.keys() - Settings.model_fields:
                raise InputError(f"{key} is a parameter, so it belongs under [parameters]")
        content["job"] = job_name(kind)
        checked = Settings(**content | settings)
        written = {
            key: path.parent / os.path.expanduser(value)
            if key in kind.sources() and isinstance(value, str)
            else value
            for key, value in checked.parameters.items()
        }
        return Order(path.stem, _build(kind, written | parameters), checked)
    except FileNotFoundError:
        raise InputError(
            f"{path}: no such job file; the built-in jobs are {list(named_jobs())}"
        ) from None
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        escape = str(error).startswith(("Unescaped", "Invalid hex"))
        advice = "; write / between folders, not a backslash" if escape else ""
        raise InputError(f"{path} cannot be read as TOML in UTF-8: {error}{advice}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_order(job: str | os.PathLike[str] | Job, overrides: Mapping[str, Any]) -> Order:
    settings, parameters = _sort_overrides(overrides)
    if fixed := sorted(settings.keys() & {"job", "parameters"}):
        raise InputError(f"{fixed[0]} cannot be overridden; give each parameter by its own name")
    if isinstance(job, Job):
        name = job_name(type(job))
        job = _build(type(job), dict(job) | parameters)
        return Order(type(job).__name__.lower(), job, Settings(job=name, **settings))
    name = os.fspath(job)
    if name.endswith(".py"):
        raise InputError(f"{name} needs the name of its job's class, as in {name}:MyJob")
    is_class = name.rpartition(":")[2].isidentifier() and ":" in name and not Path(name).exists()
    if name.endswith(".toml") or not (is_class or name in BUILT_IN or name in named_jobs()):
        return _from_file(Path(job), settings, parameters)
    kind = job_class(name, Path())
    if not kind.sources() & parameters.keys():
        parameters = kind.example() | parameters
    label = kind.__name__.lower() if is_class else name
    return Order(label, _build(kind, parameters), Settings(job=job_name(kind), **settings))
