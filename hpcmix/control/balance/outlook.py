"""What a solver tells the controller: where it stands, and how each call site adds error."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from hpcmix.core.checks import check_choice, check_tolerance
from hpcmix.core.errors import InputError
from hpcmix.core.split import Split

Adding = Literal["quadrature", "sum", "each"]


def _check_size(name: str, value: float) -> None:
    if value < 0:
        raise InputError(f"{name} = {value!r}, but it cannot be negative")


@dataclass(frozen=True)
class Kept:
    """Products whose errors stay in the result."""

    sensitivity: float = 1.0
    """The error that this shard's leave in a step for each unit of rtol, with bound="norm"."""

    def __post_init__(self) -> None:
        _check_size("sensitivity", self.sensitivity)


@dataclass(frozen=True)
class Corrected:
    """Products whose errors later steps remove. They cost no budget."""

    rtol: float = 1e-2
    """With bound="norm". The controller tightens it if the residual stagnates."""

    def __post_init__(self) -> None:
        check_tolerance("rtol", self.rtol)


@dataclass(frozen=True)
class Narrowed:
    """A kernel that may run a share of its blocks in a narrow format. Its error is measured."""

    error: float
    """The least that a step should leave, were all of this shard's blocks narrow."""
    indices: int = 0
    """In this shard's call. With 0, its blocks are all narrow or all FP64."""
    split: Split = field(default_factory=lambda: Split(fp32=1))
    """That of a call whose blocks are all narrow."""

    def __post_init__(self) -> None:
        _check_size("error", self.error)
        _check_size("indices", self.indices)
        if not isinstance(self.split, Split) or self.split.blocks is not None:
            raise InputError(f"split = {self.split!r}, but it must be a hpcmix.Split of shares")


Site = Kept | Corrected | Narrowed


@dataclass(frozen=True)
class Outlook:
    """Where a solver stands before its next step.

    It must be the same on every shard, but for the numbers in `sites`. Errors are in the terms of
    the job's tolerance, and those of different shards and sites add in quadrature.
    """

    phase: str
    steps_left: int
    """A forecast; 0 if and only if the solver has finished."""
    sensitivity: float = 1.0
    """Without `sites`: the error that a step leaves for each unit of all its products' rtol."""
    residual: float | None = None
    sites: Mapping[str, Site] | None = None
    """By the `name=` of products, or the name of a kernel. Any others have FP64 accuracy."""
    errors: Adding = "quadrature"
    """How the steps' errors add up. With "each", the tolerance bounds every step by itself."""
    patience: int = 3
    """The steps in which `residual` should halve, if a site is `Corrected`."""

    def __post_init__(self) -> None:
        check_choice("errors", self.errors, get_args(Adding))
        _check_size("sensitivity", self.sensitivity)
        if self.patience < 1:
            raise InputError(f"patience = {self.patience!r}, but it must be at least 1")
        for name, site in (self.sites or {}).items():
            if not isinstance(site, Site):
                raise InputError(
                    f"sites[{name!r}] = {site!r}, but it must be a Kept, Corrected or Narrowed"
                )

    def sites_among(self, shards: int) -> Mapping[str, Site]:
        """With no `sites`, the products are one site that is named after the phase."""
        if self.sites is None:
            return {self.phase: Kept(self.sensitivity / math.sqrt(shards))}
        return self.sites

    def has(self, kind: type[Site]) -> bool:
        return any(isinstance(site, kind) for site in (self.sites or {}).values())
