"""What a job is: parameters that make a solver, which the controller steps on every shard."""

import os
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, Any, get_args

import numpy as np
import numpy.typing as npt
from pydantic import (
    BaseModel,
    ConfigDict,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from hpcmix.cluster.row_matrix import RowMatrix
from hpcmix.cluster.shard import Shard
from hpcmix.control.balance.outlook import Outlook
from hpcmix.core.arrays import Array
from hpcmix.core.errors import InputError


def _source(value: Any) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        raise ValueError("it is a masked array: fill it first")
    if isinstance(value, np.ndarray):
        return value
    if not isinstance(value, str | os.PathLike):
        raise ValueError("it must be a file name or a NumPy array")
    # Absolute, since a worker may have another working directory.
    return os.path.join(os.getcwd(), os.path.expanduser(value))


Source = Annotated[str | npt.NDArray[Any], PlainValidator(_source)]
"""The type of a parameter that names an input for `Shard.load`, or is that array."""


def unknown_key(key: str, known: Iterable[str]) -> str:
    names = sorted(known)
    close = get_close_matches(key.lower(), names, 1)
    advice = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(names)}"
    return f"unknown key {key!r} ({advice})"


def _explain(problem: Mapping[str, Any], known: Iterable[str]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        return f"{key} is missing"
    if problem["type"] == "extra_forbidden":
        return unknown_key(key, known)
    reason = problem["msg"].removeprefix("Value error, ")
    return f"{key} = {reprlib.repr(problem['input'])}: {reason[0].lower()}{reason[1:]}"


class Checked(BaseModel):
    """Frozen, validated values, whose faults raise one readable `InputError`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_truth_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        wanted = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and wanted in (int, float):
            raise ValueError("it must be a number")
        return value

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            # A misspelt key also goes missing; the misspelling is the better lead.
            problems = sorted(error.errors(), key=lambda found: found["type"] == "missing")
            known = type(self).model_fields
            raise InputError("; ".join(_explain(found, known) for found in problems)) from None


@dataclass(frozen=True)
class Answer:
    values: dict[str, RowMatrix | Array | float]
    """The datasets of result.h5. Any but a `RowMatrix` is the same on every shard."""
    error: float
    """Measured by the final check, in the terms of `tolerance`. The worst shard's counts."""
    checks: dict[str, float]
    obstacle: str
    """What to tell the user if even FP64 leaves `error` above the tolerance."""


class Solver(ABC):
    """One shard's part of a running job."""

    state: dict[str, Any]
    """All that `begin` and `step` change: `RowMatrix`es, and arrays and JSON values that are the
    same on every shard. Checkpoints hold it."""

    @abstractmethod
    def begin(self) -> None:
        """Set `state` afresh."""

    def again(self) -> None:
        """Make ready for a more precise attempt, after the answer has failed its check."""
        self.begin()

    @abstractmethod
    def outlook(self) -> Outlook: ...

    @abstractmethod
    def step(self) -> Mapping[str, float] | None:
        """Take one step, under the ambient plan.

        Returns the error that it measured on this shard at each `Narrowed` site, if it has any.
        These may be CuPy scalars, which are read when the round ends.
        """

    @abstractmethod
    def finish(self) -> Answer:
        """Check the result, independently of the precision that made it."""


class Job(Checked, ABC):
    """A job's parameters, as pydantic fields."""

    @abstractmethod
    def solver(self, shard: Shard, tolerance: float) -> Solver:
        """Load and check the inputs."""

    @classmethod
    def example(cls) -> dict[str, Any]:
        """The parameters to use when the job is run by name, with no input given."""
        return {}

    @classmethod
    def sources(cls) -> set[str]:
        """The names of the parameters of type `Source`."""
        return {
            name
            for name, field in cls.model_fields.items()
            if PlainValidator(_source) in field.metadata or Source in get_args(field.annotation)
        }
