"""What every call of a kernel does: check its arguments, and bring them to the plan's device."""

from collections.abc import Callable, Sequence
from operator import is_not
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from hpcmix.core.arrays import on_gpu
from hpcmix.core.devices import require_cupy
from hpcmix.core.errors import InputError
from hpcmix.core.plan import Plan, current_plan
from hpcmix.core.snapshot import Snapshot, contents
from hpcmix.kernels.arguments import HOST, Described, describe, overlapping, plain
from hpcmix.kernels.building import defined_at
from hpcmix.kernels.definition import Definition
from hpcmix.kernels.moving import moved, restore
from hpcmix.kernels.signature import Overlaps


class Site(NamedTuple):
    """A call whose arrays are all on the host, or all on the current GPU."""

    values: list[Any]
    described: Described
    shared: Overlaps
    device: int
    plan: Plan
    snapshots: dict[int, Snapshot]
    """That some of the values are the contents of."""

    @property
    def xp(self) -> ModuleType:
        return np if self.device == HOST else require_cupy()


def _site(definition: Definition, values: list[Any], snapshots: dict[int, Snapshot]) -> Site:
    described, addresses, devices = describe(values)
    if len(devices) > 1:
        places = " and ".join("the host" if d == HOST else f"GPU {d}" for d in sorted(devices))
        raise InputError(
            f"{defined_at(definition.function)}: its arrays are on {places}: move them to one"
        )
    device, shared = devices.pop() if devices else HOST, overlapping(described, addresses)
    if device == HOST or snapshots:
        for at in definition.bind(described, shared).program.written:
            if at in snapshots:
                raise InputError(f"{definition.names[at]} is written, but is a prepared snapshot")
            if device == HOST and not values[at].flags.writeable:
                raise InputError(f"{definition.names[at]} is written, but is read-only")
    return Site(values, described, shared, device, current_plan(), snapshots)


def _on_its_device(site: Site, launch: Callable[[Site], None]) -> None:
    if site.device == HOST or site.device == (cuda := require_cupy().cuda).runtime.getDevice():
        return launch(site)
    with cuda.Device(site.device):
        launch(site)


def call(
    definition: Definition,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    launch: Callable[[Site], None],
) -> None:
    given = definition.in_order(args, kwargs)
    values, snapshots, borrowed = list(map(plain, definition.names, given)), {}, False
    if any(map(is_not, given, values)):
        snapshots = {at: each for at, each in enumerate(given) if isinstance(each, Snapshot)}
        borrowed = sum(map(on_gpu, values)) > sum(
            map(on_gpu, [*given, *map(contents, snapshots.values())])
        )
    site = _site(definition, values, snapshots)
    if site.plan.device == ("gpu" if site.device == HOST else "cpu"):
        program = definition.bind(site.described, site.shared).program
        copies = moved(program, values, gpu=site.device == HOST)
        _on_its_device(_site(definition, copies, {}), launch)
        for at in program.written:
            restore(values[at], copies[at])
    else:
        _on_its_device(site, launch)
    if borrowed and site.plan.sync:  # another library would not wait for its arrays
        require_cupy().cuda.get_current_stream().synchronize()
