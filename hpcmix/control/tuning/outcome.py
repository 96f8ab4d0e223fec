"""What a search found, as it is saved, printed and plotted."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from hpcmix.control.metrics import Name
from hpcmix.control.tuning.approximation import Approximation
from hpcmix.core.checks import check_choice
from hpcmix.core.errors import InputError, StorageError
from hpcmix.kernels.rewrites.fusion import FACTORS

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Measured:
    variant: Approximation
    error: float
    """Of the whole result."""
    speedup: float
    """Over the best exact kernel, with checks. It is NaN if the variant was not good enough."""


class Tuning(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")

    format: Literal[1] = 1
    kernel: str
    tolerance: float = Field(gt=0, lt=1)
    metric: Name | None
    """None stands for the user's function."""
    path: tuple[Measured, ...] = Field(min_length=1)
    """From the exact kernel to the best, each faster than the last."""
    trials: tuple[Measured, ...]
    skipped: dict[str, str]
    """Why each of these knobs does not apply."""
    reason: str
    """For the choice."""
    seconds: float
    """Of the exact kernel on a GPU. It is NaN if speedups are only modelled."""
    work: float = Field(ge=0)

    @field_validator("path")
    @classmethod
    def _can_run(cls, path: tuple[Measured, ...]) -> tuple[Measured, ...]:
        for step in path:
            step.variant.tiling.checked()
            for factor in step.variant.fuse:
                check_choice("fuse", factor, FACTORS)
            if step.variant.split.order != "contiguous" or step.variant.split.blocks is not None:
                raise InputError("each split must be contiguous")
            if not (step.speedup > 0 and step.variant.discard > 0):
                raise InputError("each speedup and each discard must be positive")
        return path

    def save(self, file: Path) -> None:
        try:
            file.write_text(self.model_dump_json(indent=1), encoding="utf-8")
        except OSError as error:
            raise StorageError(f"{file} cannot be written: {error.strerror}") from error

    @classmethod
    def load(cls, file: Path) -> "Tuning":
        try:
            return cls.model_validate_json(file.read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeError) as error:
            raise InputError(f"{file} cannot be read: {error}") from error
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            cause = f"{place}: {first['msg']}".removeprefix(": ")
            raise InputError(f"{file} is not a tuning that this hpcmix saves: {cause}") from None

    @property
    def _speed(self) -> str:
        return "modelled speedup" if math.isnan(self.seconds) else "speedup"

    @property
    def _error(self) -> str:
        return f"{self.metric} error" if self.metric else "error"

    def table(self) -> str:
        on_path = {step.variant for step in self.path}
        lines = [f"  {self._error:>19}  {self._speed:>16}  variant (* is on the path)"]
        for trial in self.trials:
            speedup = "too rough" if math.isnan(trial.speedup) else f"{trial.speedup:.2f}x"
            mark = "*" if trial.variant in on_path else " "
            lines.append(f"{mark} {trial.error:19.2e}  {speedup:>16}  {trial.variant}")
        lines += [f"no {knob}: {reason}" for knob, reason in self.skipped.items()]
        return "\n".join([f"{self.kernel}: {self.reason}", *lines])

    def figure(self) -> "Figure":
        from matplotlib.figure import Figure

        figure = Figure((8, 5), layout="constrained")
        axes = figure.subplots()
        timed = [trial for trial in self.trials if not math.isnan(trial.speedup)]
        least = min([trial.error for trial in timed if trial.error] + [self.tolerance / 10])
        axes.set_xscale("symlog", linthresh=10 ** math.floor(math.log10(least)))
        for steps, style, label in (timed, ".", "tried"), (self.path, "o-", "the path"):
            axes.plot([s.error for s in steps], [s.speedup for s in steps], style, label=label)
        axes.axvline(self.tolerance, color="grey", linestyle="--", label="the tolerance")
        axes.set(xlabel=self._error, ylabel=self._speed)
        axes.set_title(f"{self.kernel}: {self.path[-1].variant}", parse_math=False)
        axes.legend()
        return figure
