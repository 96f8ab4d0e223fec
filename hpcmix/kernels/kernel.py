"""`@hpcmix.kernel`, with the precision and the shape of launch that it runs in."""

import sys
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, get_args, overload

from hpcmix.core.checks import check_choice
from hpcmix.core.errors import InputError
from hpcmix.core.foreign import is_lazy
from hpcmix.core.record import KernelCall, open_logs, stopwatch
from hpcmix.core.split import COMPUTE, Compute, Math, Split
from hpcmix.kernels.arguments import describe, layouts_of, overlapping, plain
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.calling import Site, call
from hpcmix.kernels.cuda.source import cuda_source
from hpcmix.kernels.cuda.variant import Tiling, variant_for
from hpcmix.kernels.definition import Definition
from hpcmix.kernels.lower import lowered
from hpcmix.kernels.ready import facts

_FP64, _ANY_TILING = Split(), Tiling()


class Kernel:
    """A function of one index, which a call runs for every index."""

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
        of two, and neither changes what an index computes.
        """
        if not (split is None or isinstance(split, Split)):
            raise InputError(f"using takes a hpcmix.Split, such as Split(fp32=1), not {split!r}")
        given = {"threads": threads, "width": width}
        tiling = self.tiling._replace(**{k: v for k, v in given.items() if v is not None})
        return Kernel(self.definition, split or self.split, tiling.checked())

    def arguments(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Those of a call, in order, with other libraries' arrays as NumPy's or CuPy's."""
        return list(map(plain, self.definition.names, self.definition.in_order(args, kwargs)))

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
        program = lowered(binding.program, compute, math)
        return cuda_source(program, variant_for(program, layouts_of(binding.values), self.tiling))

    def _launch(self, site: Site) -> None:
        split = self.split or site.plan.at(self.definition.function.__name__).split or _FP64
        ready = self.definition.ready(site.described, site.shared, site.device, split, self.tiling)
        logs = open_logs()
        stop = stopwatch(site.xp) if logs else None
        ready.run(site.values)
        if stop:
            about, reason = facts(ready.binding, site.device, split), "asked for"
            if about["method"] == "native":
                reason = "kernels are FP64 unless a split says otherwise"
            entry = KernelCall(**about, reason=reason, elapsed=stop())
            for log in logs:
                log.append(entry)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "dask.array" in sys.modules and any(map(is_lazy, (*args, *kwargs.values()))):
            from hpcmix.kernels.lazy import lazy_call

            return lazy_call(self, self.definition.in_order(args, kwargs))
        return call(self.definition, args, kwargs, self._launch)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = self.definition.function.__name__
        if self.__module__ != "__main__" and getattr(sys.modules[self.__module__], name, 0) is self:
            return name
        return Kernel, (self.definition, self.split, self.tiling)

    def __repr__(self) -> str:
        settings = [str(each) for each in (self.split, any(self.tiling) and self.tiling) if each]
        return f"<kernel {', '.join([self.definition.function.__name__, *settings])}>"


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
