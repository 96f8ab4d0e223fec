"""The ambient plan: what accuracy products need when their caller does not say."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias, get_args

from hpcmix.core.errors import InputError

Bound: TypeAlias = Literal["entry", "norm"]
Method: TypeAlias = Literal["auto", "native", "crt"]
Device: TypeAlias = Literal["auto", "cpu", "gpu"]

_CHOICES = {"bound": get_args(Bound), "method": get_args(Method), "device": get_args(Device)}


@dataclass(frozen=True)
class Plan:
    rtol: float | None = None
    bound: Bound = "entry"
    method: Method = "auto"
    device: Device = "auto"
    workspace: int | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"{name} = {value!r}, but it must be one of {choices}")
        if self.rtol is not None and not (isinstance(self.rtol, Real) and 0 < self.rtol < 1):
            raise InputError(f"rtol = {self.rtol!r}, but it must be a number between 0 and 1")
        if self.workspace is not None and not (
            isinstance(self.workspace, Integral) and self.workspace > 0
        ):
            raise InputError(f"workspace = {self.workspace!r}, but it must be a count of bytes")


_ambient: ContextVar[Plan] = ContextVar("hpcmix.plan", default=Plan())  # noqa: B039 (frozen)


def current_plan(**overrides: Any) -> Plan:
    """The ambient plan, with every override that is not None applied."""
    given = {name: value for name, value in overrides.items() if value is not None}
    return replace(_ambient.get(), **given) if given else _ambient.get()


@contextmanager
def precision(
    *,
    rtol: float | None = None,
    bound: Bound | None = None,
    method: Method | None = None,
    device: Device | None = None,
    workspace: int | None = None,
) -> Iterator[Plan]:
    """Set the plan for every product inside the block, in this thread or task.

    A product's own arguments beat the plan, and inner blocks beat outer ones. An `rtol` below
    FP64's own bound means "at least FP64". `device="auto"` computes where the operands are.
    `workspace` caps an emulated product's residue planes, in bytes.
    """
    plan = current_plan(rtol=rtol, bound=bound, method=method, device=device, workspace=workspace)
    token = _ambient.set(plan)
    try:
        yield plan
    finally:
        _ambient.reset(token)
