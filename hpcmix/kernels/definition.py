"""A kernel's function, and everything that has been worked out from it."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from hpcmix.core.errors import InputError
from hpcmix.core.split import Split
from hpcmix.kernels.arguments import Described, signature_of, values_of
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.building import defined_at, traced
from hpcmix.kernels.captured import Watch, is_stale, watch
from hpcmix.kernels.cuda.variant import Tiling
from hpcmix.kernels.program import Program
from hpcmix.kernels.ready import Ready, ready
from hpcmix.kernels.signature import Overlaps, Signature

_KEPT = 256
_MOST_WATCHED = 2000  # names, which pile up if each call brings a new closure


class Definition:
    def __init__(self, function: Callable[..., Any], over: str | None) -> None:
        if not inspect.isfunction(function):
            raise InputError(
                f'@hpcmix.kernel takes a function, not {function!r}: an array is named by over="x"'
            )
        self.function, self.over = function, over
        self._python = inspect.signature(function)
        parameters = list(self._python.parameters.values())
        if not parameters or any(each.kind > each.POSITIONAL_OR_KEYWORD for each in parameters):
            raise InputError(
                f"{defined_at(function)}: a kernel takes its index and then plain parameters, as "
                "in def scale(i, x, out)"
            )
        self.names = [each.name for each in parameters[1:]]
        if over is not None and over not in self.names:
            raise InputError(f"{defined_at(function)}: over = {over!r} is not one of {self.names}")
        self._forget()

    def __reduce__(self) -> tuple[Any, ...]:
        """By the name of its kernel, if another process can import that."""
        function = self.function
        owner = getattr(sys.modules.get(function.__module__), function.__name__, None)
        if getattr(owner, "definition", None) is self:
            if function.__module__ != "__main__":
                return getattr, (owner, "definition")
            function.__qualname__ = f"{function.__name__}.__wrapped__"  # where pickle will find it
        return Definition, (self.function, self.over)

    def _refresh(self) -> None:
        """Start afresh if a name that a trace may have read has been rebound."""
        if is_stale(self._watched) or len(self._watched) > _MOST_WATCHED:
            self._forget()

    def _forget(self) -> None:
        self._traced = lru_cache(_KEPT)(self._trace)
        self.bind = lru_cache(_KEPT)(self._bind)
        self.ready = lru_cache(_KEPT)(self._prepare)
        self._watched: Watch = {}

    def in_order(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        """A call's arguments. Every call starts here."""
        self._refresh()
        if not kwargs and len(args) == len(self.names):
            return args
        try:
            bound = self._python.bind(None, *args, **kwargs)
        except TypeError as error:
            raise InputError(
                f"{defined_at(self.function)}: {error}; call it with ({', '.join(self.names)}), "
                "and without its index"
            ) from None
        bound.apply_defaults()
        return bound.args[1:]

    def _trace(self, signature: Signature) -> Program:
        over = None if self.over is None else self.names.index(self.over)
        if over is not None and signature.arguments[over].kind != "array":
            raise InputError(f"{defined_at(self.function)}: {self.over} must be an array")
        program = traced(self.function, signature, over)
        constants = (each.constant for each in signature.arguments if each.kind == "constant")
        self._watched = self._watched | watch(self.function, *constants)
        return program

    def _bind(self, described: Described, shared: Overlaps) -> Binding:
        values = values_of(described)
        program = self._traced(signature_of(self.names, values, shared))
        used = {node.data: node.line for node in program.accesses}
        for *pair, same in shared:
            a, b = (program.signature.arguments[at].same_as for at in pair)
            if not same and a in used and b in used and {a, b} & set(program.written):
                raise InputError(
                    f"{used[a if a in program.written else b]}: {self.names[a]} and "
                    f"{self.names[b]} overlap in memory, and one is written: pass a copy"
                )
        return Binding(program, values)

    def _prepare(
        self, described: Described, shared: Overlaps, device: int, split: Split, tiling: Tiling
    ) -> Ready:
        return ready(self.bind(described, shared), device, split, tiling)
