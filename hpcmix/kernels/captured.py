"""The names outside a kernel that its trace has read, so that rebinding one traces it again."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

Watch = list[tuple[Callable[[], Any], Any]]
"""How to read each name, and what it held."""


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def watch(function: Any) -> Watch:
    """The globals and closure of a function, and of the Python functions that it names."""
    found: Watch = []
    waiting, seen = [function], {function}
    while waiting:
        each = waiting.pop()
        space = each.__globals__
        readers = [partial(space.get, name) for name in set(_names(each.__code__)) & space.keys()]
        readers += [partial(getattr, cell, "cell_contents") for cell in each.__closure__ or ()]
        for read in readers:
            with suppress(ValueError):  # a cell that is still empty
                if not isinstance(held := read(), ModuleType):
                    found.append((read, held))
                ours = getattr(held, "__module__", "") == "hpcmix.kernels.language"
                if isinstance(held, FunctionType) and held not in seen and not ours:
                    seen.add(held)
                    waiting.append(held)
    return found


def is_stale(watched: Watch) -> bool:
    for read, held in watched:  # noqa: SIM110 (every call pays for this)
        if read() is not held:
            return True
    return False
