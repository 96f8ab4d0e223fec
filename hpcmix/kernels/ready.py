"""A bound program with its launches, one for each format."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hpcmix.core.split import Split
from hpcmix.kernels.arguments import HOST, describe, layouts_of, values_of
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.blocks import blocks_by_format
from hpcmix.kernels.cuda.launch import Launch, launcher
from hpcmix.kernels.cuda.streams import side_by_side
from hpcmix.kernels.cuda.variant import Tiling
from hpcmix.kernels.evaluate.launch import Evaluation
from hpcmix.kernels.lower import lowered
from hpcmix.kernels.program import Program


class Ready(NamedTuple):
    """A call that has passed every check."""

    binding: Binding
    launches: list[Launch]
    split: Split

    def run(self, values: Sequence[Any]) -> None:
        for launch in self.launches:
            launch(values)


def facts(binding: Binding, device: int, split: Split) -> dict[str, Any]:
    """The fields of a KernelCall, but for the reason and the time."""
    found = blocks_by_format(split, binding.blocks)
    shares = {str(each.format): len(each.listed) / binding.blocks for each in found}
    narrow = {name: share for name, share in shares.items() if name != "fp64"}
    return {
        "method": max(narrow, key=narrow.__getitem__, default="native"),
        "bound": math.inf,
        "planes": 0,
        "levels": 0,
        "certificate": None,
        "native_share": 1 - sum(narrow.values()),
        "symmetric": False,
        "name": binding.program.name,
        "device": "cpu" if device == HOST else "gpu",
        "flops": binding.flops,
        "shares": shares,
        "math": split.math,
    }


def ready(binding: Binding, device: int, split: Split, tiling: Tiling) -> Ready:
    launches = list[Launch]()
    for blocks in blocks_by_format(split, binding.blocks):
        program = lowered(binding.program, blocks.format, split.math)
        if device == HOST:
            launches.append(Evaluation(program, binding, blocks))
        else:
            compiled = launcher(program, layouts_of(binding.values), tiling, device)
            launches.append(compiled.bound(binding, blocks))
    if binding.program.loops and len(launches) > 1 and device != HOST:
        launches = [side_by_side(launches, device)]
    return Ready(binding, launches, split)


class Stage:
    """A program that hpcmix calls itself, always with the first call's layouts."""

    def __init__(
        self, bind: Callable[[Sequence[Any]], Binding], device: int, split: Split, tiling: Tiling
    ) -> None:
        self._bind, self._settings = bind, (device, split, tiling)
        self._last: tuple[Ready, list[int], str] | None = None

    @classmethod
    def of(cls, program: Program, device: int, split: Split, tiling: Tiling) -> "Stage":
        return cls(
            lambda given: Binding(program, values_of(describe(given)[0])), device, split, tiling
        )

    @property
    def ready(self) -> Ready | None:
        return self._last and self._last[0]

    def __call__(self, values: Sequence[Any]) -> None:
        now, places, before = self._last or (None, _scalar_places(values), None)
        scalars = repr([values[at] for at in places])  # which tells the two zeros apart
        if now is None or scalars != before:
            now = ready(
                now.binding.with_scalars(values) if now else self._bind(values), *self._settings
            )
            self._last = now, places, scalars
        now.run(values)


def _scalar_places(values: Sequence[Any]) -> list[int]:
    return [at for at, value in enumerate(values) if type(value) in (int, float)]
