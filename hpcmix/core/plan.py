"""The ambient plan: what accuracy products and kernels need when their caller does not say."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import Any, Literal, NamedTuple, get_args

from hpcmix.core.arrays import Array, on_gpu
from hpcmix.core.checks import check_choice, check_tolerance
from hpcmix.core.errors import InputError
from hpcmix.core.split import Split

Bound = Literal["entry", "norm"]
Arithmetic = Literal["native", "crt", "slices", "fp32", "fp16"]
Method = Literal["auto", Arithmetic]
Device = Literal["auto", "cpu", "gpu"]
type Sites = Mapping[str, float | tuple[float, Bound] | Split]

_CHOICES = {
    "bound": get_args(Bound),
    "method": get_args(Method),
    "device": get_args(Device),
    "sync": (True, False),
}


def _check(name: str, value: Any) -> None:
    if name == "split":
        if not isinstance(value, Split):
            raise InputError(f"split = {value!r}, but it must be a hpcmix.Split")
    elif name == "sites":
        if not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
            raise InputError(f"sites = {value!r}, but it must map names to an rtol or a Split")
        for key, each in value.items():
            if isinstance(each, tuple) and len(each) == 2:
                check_choice(f"the bound of sites[{key!r}]", each[1], _CHOICES["bound"])
                each = each[0]
            if not isinstance(each, Split):
                check_tolerance(f"sites[{key!r}]", each)
    elif name == "rtol":
        check_tolerance(name, value)
    elif name != "workspace":
        check_choice(name, value, _CHOICES[name])
    elif not (
        value.flags.forc if on_gpu(value) else isinstance(value, Integral) and int(value) > 0
    ):
        shown = f"an array of shape {value.shape}" if hasattr(value, "strides") else repr(value)
        raise InputError(
            f"workspace = {shown}, but it must be a count of bytes or a contiguous CuPy array"
        )


class Plan(NamedTuple):
    rtol: float | None = None
    bound: Bound = "entry"
    method: Method = "auto"
    device: Device = "auto"
    workspace: int | Array | None = None
    sync: bool = True
    split: Split | None = None
    sites: Sites | None = None

    def at(self, name: str | None) -> "Plan":
        """For the products or the kernel of this name."""
        if not self.sites or name is None or (setting := self.sites.get(name)) is None:
            return self
        if isinstance(setting, Split):
            return self._replace(split=setting)
        rtol, bound = setting if isinstance(setting, tuple) else (setting, self.bound)
        return self._replace(rtol=float(rtol), bound=bound)


_ambient: ContextVar[Plan] = ContextVar("hpcmix.plan", default=Plan())  # noqa: B039 (frozen)


def planned(name: str | None = None) -> Plan:
    """The ambient plan, as it stands for the products or the kernel of this name."""
    return _ambient.get().at(name)


def current_plan(*overrides: Any, site: str | None = None) -> Plan:
    """The ambient plan, with its fields overridden in order by all of these that are not None."""
    plan = _ambient.get() if site is None else planned(site)
    fields = None
    for name, value in zip(Plan._fields, overrides, strict=False):
        if value is not None:
            _check(name, value)
            fields = fields or plan._asdict()
            fields[name] = float(value) if name == "rtol" else value
    return Plan(**fields) if fields else plan


@contextmanager
def under(plan: Plan) -> Iterator[Plan]:
    """This plan alone, whatever surrounds the block."""
    token = _ambient.set(plan)
    try:
        yield plan
    finally:
        _ambient.reset(token)


@contextmanager
def precision(
    *,
    rtol: float | None = None,
    bound: Bound | None = None,
    method: Method | None = None,
    device: Device | None = None,
    workspace: int | Array | None = None,
    sync: bool | None = None,
    split: Split | None = None,
    sites: Sites | None = None,
) -> Iterator[Plan]:
    """Set the plan for every product and kernel inside the block, in this thread or task.

    A product's own arguments beat the plan, and inner blocks beat outer ones. An `rtol` below
    FP64's own bound means "at least FP64". `device="auto"` computes where the operands are, unless
    a large product of host matrices is done sooner on a GPU. `workspace` caps the memory that a
    product works in: a count of bytes, or a CuPy array to use. With `sync=False` the host never
    waits for the GPU, which needs such an array. Kernels follow `split` and `device` alone.
    `sites` gives products an rtol or an (rtol, bound), or a kernel a split, by name.
    """
    plan = current_plan(rtol, bound, method, device, workspace, sync, split, sites)
    outer = {
        name: setting[0] if bound and isinstance(setting, tuple) else setting
        for name, setting in (_ambient.get().sites or {}).items()
        if (split if isinstance(setting, Split) else rtol) is None
    }
    with under(plan._replace(sites=outer | dict(sites or {}))) as plan:
        yield plan
