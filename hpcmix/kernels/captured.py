"""The names outside a function that it may read, so that rebinding one can be noticed."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

type Reader = Callable[[], Any]
type Watch = dict[Hashable, tuple[Reader, Any]]
"""For each name, how to read it and what it held."""

_STEADY = ("hpcmix", "math", "numpy", "scipy")


def _is_steady(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _STEADY


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _readers(function: FunctionType) -> Iterator[tuple[Hashable, Reader]]:
    """Of its closure, its globals, and what it may take from the modules that it names."""
    for cell in function.__closure__ or ():
        yield id(cell), partial(getattr, cell, "cell_contents")
    names, spaces = set(_names(function.__code__)), [function.__globals__]
    for space in spaces:
        for name in names & space.keys():
            if not isinstance(held := space[name], ModuleType):
                yield (id(space), name), partial(space.get, name)
            elif not _is_steady(held.__name__) and all(vars(held) is not s for s in spaces):
                spaces.append(vars(held))


def _wrapped(value: Any) -> tuple[Any, ...]:
    if isinstance(value, partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, MethodType):
        return (value.__func__,)
    if isinstance(value, FunctionType):
        return value.__defaults__ or ()
    return value if isinstance(value, tuple) else (getattr(value, "__wrapped__", None),)


def watch(*roots: Any) -> Watch:
    """For these values, and every Python function that they lead to."""
    found: Watch = {}
    waiting, seen = list(roots), set()
    while waiting:
        if id(value := waiting.pop()) in seen or not (callable(value) or type(value) is tuple):
            continue
        seen.add(id(value))
        waiting += _wrapped(value)
        if isinstance(value, FunctionType) and not _is_steady(value.__module__):
            for key, read in _readers(value):
                with suppress(ValueError):  # a cell that is still empty
                    found[key] = read, read()
                    waiting.append(read())
    return found


def is_stale(watched: Watch) -> bool:
    for read, held in watched.values():  # noqa: SIM110 (every call pays for this)
        if read() is not held:
            return True
    return False
