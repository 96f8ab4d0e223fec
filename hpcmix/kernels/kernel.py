"""`@hpcmix.kernel`, and calling one: where it runs, in what precision, and what is recorded."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Any, get_args, overload

import numpy as np

from hpcmix.core.checks import check_choice
from hpcmix.core.devices import require_cupy
from hpcmix.core.errors import InputError
from hpcmix.core.plan import current_plan
from hpcmix.core.record import KernelCall, open_logs, stopwatch
from hpcmix.core.split import COMPUTE, Compute, Math, Split
from hpcmix.kernels.arguments import HOST, describe, layouts_of, overlapping, plain
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.cuda.source import cuda_source
from hpcmix.kernels.cuda.variant import Tiling, variant_for
from hpcmix.kernels.definition import Definition, Ready
from hpcmix.kernels.moving import moved, restore
from hpcmix.kernels.program import defined_at

_FP64, _ANY_TILING = Split(), Tiling()


class Kernel:
    """A function of one index, which a call runs for every index. It returns nothing."""

    def __init__(
        self, definition: Definition, split: Split | None = None, tiling: Tiling = _ANY_TILING
    ) -> None:
        self.definition, self.split, self.tiling = definition, split, tiling
        update_wrapper(self, definition.function)

    def using(
        self, split: Split | None = None, *, threads: int | None = None, width: int | None = None
    ) -> "Kernel":
        """The same kernel with a split that beats the ambient one, or with a shape of launch.

        On a GPU a thread block has `threads`, each of which takes `width` indices. Both are powers
        of two, with a product of at most 1024, and neither changes what an index computes.
        """
        if not (split is None or isinstance(split, Split)):
            raise InputError(f"using takes a hpcmix.Split, such as Split(fp32=1), not {split!r}")
        given = {"threads": threads, "width": width}
        tiling = self.tiling._replace(**{k: v for k, v in given.items() if v is not None})
        return Kernel(self.definition, split or self.split, tiling.checked())

    def arguments(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Those of a call, in order, with other libraries' arrays as NumPy's or CuPy's."""
        definition = self.definition
        definition.refresh()
        given = args
        if kwargs or len(args) != len(definition.names):
            given = tuple(definition.in_order(args, kwargs))
        return list(map(plain, definition.names, given))

    def bind(self, *args: Any, **kwargs: Any) -> Binding:
        """Check a call, and say what it would range over and write."""
        described, addresses, _ = describe(self.arguments(*args, **kwargs))
        return self.definition.bind(described, overlapping(described, addresses))

    def source(
        self, *args: Any, compute: Compute = "fp64", math: Math = "accurate", **kwargs: Any
    ) -> str:
        """The CUDA for blocks of this format. It needs no GPU."""
        check_choice("compute", compute, COMPUTE)
        check_choice("math", math, get_args(Math))
        binding = self.bind(*args, **kwargs)
        program = self.definition.lowered(binding.program, compute, math)
        return cuda_source(program, variant_for(program, layouts_of(binding.values), self.tiling))

    def _run(self, values: list[Any], split: Split, wanted: str) -> None:
        definition, (described, addresses, devices) = self.definition, describe(values)
        if len(devices) > 1:
            places = " and ".join("the host" if d == HOST else f"GPU {d}" for d in sorted(devices))
            raise InputError(
                f"{defined_at(definition.function)}: its arrays are on {places}: move them to one"
            )
        device, shared = devices.pop() if devices else HOST, overlapping(described, addresses)
        if device == HOST:
            for at in definition.bind(described, shared).program.written:
                if not values[at].flags.writeable:
                    raise InputError(f"{definition.names[at]} is written, but is read-only")
        if wanted != "auto" and (wanted == "gpu") == (device == HOST):
            program = definition.bind(described, shared).program
            copies = moved(program, values, gpu=device == HOST)
            self._run(copies, split, "auto")
            restore(program, values, copies)
            return
        if device != HOST and device != (cuda := require_cupy().cuda).runtime.getDevice():
            with cuda.Device(device):
                return self._run(values, split, "auto")
        ready = definition.ready(described, shared, device, split, self.tiling)
        stop = stopwatch(np if device == HOST else require_cupy()) if open_logs() else None
        for launch in ready.launches:
            launch(values)
        if stop:
            _enter(ready, split, "cpu" if device == HOST else "gpu", stop())

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        plan, values = current_plan(), self.arguments(*args, **kwargs)
        self._run(values, self.split or plan.split or _FP64, plan.device)
        if "cupy" in sys.modules and _is_borrowed(args, kwargs, values) and plan.sync:
            require_cupy().cuda.get_current_stream().synchronize()

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = self.definition.function.__qualname__
        if self.__module__ != "__main__" and getattr(sys.modules[self.__module__], name, 0) is self:
            return name
        return Kernel, (self.definition, self.split, self.tiling)

    def __repr__(self) -> str:
        settings = [str(each) for each in (self.split, any(self.tiling) and self.tiling) if each]
        return f"<kernel {', '.join([self.definition.function.__name__, *settings])}>"


def _is_borrowed(args: Sequence[Any], kwargs: dict[str, Any], values: list[Any]) -> bool:
    """Whether another library holds some of the GPU arrays, and so would not wait for them."""
    array = sys.modules["cupy"].ndarray
    given = [*map(type, args), *map(type, kwargs.values())]
    return [*map(type, values)].count(array) > given.count(array)


def _enter(ready: Ready, split: Split, device: Any, elapsed: Any) -> None:
    narrow = {name: share for name, share in ready.shares.items() if name != "fp64"}
    call = KernelCall(
        method=max(narrow, key=narrow.__getitem__, default="native"),  # type: ignore[arg-type]
        bound=math.inf,
        reason="asked for" if narrow else "kernels are FP64 unless a split says otherwise",
        planes=0,
        levels=0,
        certificate=None,
        native_share=1 - sum(narrow.values()),
        symmetric=False,
        name=ready.binding.program.name,
        device=device,
        flops=ready.binding.flops(),
        elapsed=elapsed,
        shares=dict(ready.shares),
        math=split.math,
    )
    for log in open_logs():
        log.append(call)


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(*, over: str) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Any = None, /, *, over: str | None = None) -> Any:
    """Make a kernel of a function whose first parameter is an index, or a tuple of them.

    The index ranges over the first array that is stored to, or over the parameter named by `over`.
    """
    if function is None:
        return partial(kernel, over=over)
    return Kernel(Definition(function, over))
