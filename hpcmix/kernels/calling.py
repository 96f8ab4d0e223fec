"""What every call of a kernel does: check its arguments, and bring them to the plan's device."""

from collections.abc import Callable, Sequence
from operator import is_not
from types import FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple

import numpy as np

from hpcmix.core.arrays import on_gpu
from hpcmix.core.devices import require_cupy
from hpcmix.core.errors import InputError
from hpcmix.core.foreign import note_written, require_writable, visiting
from hpcmix.core.plan import Plan, current_plan
from hpcmix.core.snapshot import Snapshot, contents
from hpcmix.kernels.arguments import HOST, Described, describe, overlapping, plain
from hpcmix.kernels.building import defined_at
from hpcmix.kernels.definition import Definition
from hpcmix.kernels.moving import moved, restore
from hpcmix.kernels.signature import Overlaps

_OWN = np.ndarray, float, int, bool, str, FunctionType, NoneType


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
    if all(type(value) in _OWN or on_gpu(value) for value in given):
        return _call(definition, list(given), {}, launch)
    snapshots = {at: each for at, each in enumerate(given) if isinstance(each, Snapshot)}
    unwrapped = [contents(each) if at in snapshots else each for at, each in enumerate(given)]
    with visiting(unwrapped, current_plan().sync):
        values, written = list(map(plain, definition.names, given)), []
        if any(map(is_not, unwrapped, values)):
            site = _site(definition, values, snapshots)
            program = definition.bind(site.described, site.shared).program
            arguments = enumerate(program.signature.arguments)
            written = [at for at, one in arguments if one.same_as in program.written]
        for at in written:
            require_writable(definition.names[at], given[at])
            note_written(given[at])
        _call(definition, values, snapshots, launch)


def _call(
    definition: Definition,
    values: list[Any],
    snapshots: dict[int, Snapshot],
    launch: Callable[[Site], None],
) -> None:
    site = _site(definition, values, snapshots)
    if site.plan.device == ("gpu" if site.device == HOST else "cpu"):
        program = definition.bind(site.described, site.shared).program
        copies = moved(program, values, gpu=site.device == HOST)
        _on_its_device(_site(definition, copies, {}), launch)
        for at in program.written:
            restore(values[at], copies[at])
    else:
        _on_its_device(site, launch)
