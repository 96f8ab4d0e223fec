"""What a kernel may call beside NumPy's functions: loops, sums and atomic adds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hpcmix.core.errors import InputError
from hpcmix.kernels.captured import is_stale, watch
from hpcmix.kernels.ir import WIDE_INT, Loop, Node
from hpcmix.kernels.trace import TracedArray, Tracer, active, widest
from hpcmix.kernels.values import Value


def _tracer(name: str) -> Tracer:
    if (tracer := active.get()) is None:
        raise InputError(f"hpcmix.{name} works only inside a function marked @hpcmix.kernel")
    return tracer


def _several(values: Any) -> list[Any]:
    return list(values) if isinstance(values, tuple | list) else [] if values is None else [values]


def _shaped_like(model: Any, values: list[Value]) -> Any:
    return tuple(values) if isinstance(model, tuple | list) else values[0] if values else None


def _turn(body: Callable[..., Any], *arguments: Any) -> Any:
    watched, result = watch(body), body(*arguments)
    if is_stale(watched):
        raise InputError(
            "a loop's body is traced once, so it cannot rebind a name outside itself: return the "
            "value, and give its start as hpcmix.loop's init"
        )
    return result


@contextmanager
def _looping(tracer: Tracer, n: Any) -> Iterator[tuple[Loop, Callable[[Any, Any], Any]]]:
    """The loop, and a choice between what holds while it runs for this index, and afterwards."""
    count = tracer.node(n, "int")
    if count.type != "int":
        raise InputError("a loop's count is a float: use n.astype(int)")
    with tracer.graph.looping(count) as loop:
        if not count.varies:
            yield loop, lambda during, _: during
            return
        running = Value(tracer, loop.counter) < n
        tracer.guards.append(running)
        yield loop, lambda during, after: np.where(running, during, after)
        tracer.guards.pop()


def sum(n: Any, term: Callable[[Any], Any]) -> Any:
    """term(0) + ... + term(n - 1), accumulated in FP32 or wider. A term may be a tuple."""
    tracer = _tracer("sum")
    with _looping(tracer, n) as (loop, choose):
        terms = _turn(term, Value(tracer, loop.counter))
        loop.nexts = [tracer.node(choose(each, 0), "int") for each in _several(terms)]
    if not loop.nexts:
        raise InputError("the term of hpcmix.sum must return a value")
    kinds = [(each.type, min(each.reach * loop.count.reach, WIDE_INT)) for each in loop.nexts]
    return _shaped_like(terms, [Value(tracer, node) for node in tracer.graph.close(loop, kinds)])


def loop(n: Any, body: Callable[[Any, Any], Any], init: Any = None) -> Any:
    """`for j in range(n): init = body(j, init)`, where `init` is a value, a tuple or None."""
    tracer = _tracer("loop")
    graph, starts = tracer.graph, _several(init)
    kinds = [(node.type, max(node.reach, tracer.size_reach)) for node in map(tracer.node, starts)]
    while True:  # until the body gives back nothing wider than it was given
        inits = [tracer.node(start, type) for start, (type, _) in zip(starts, kinds, strict=True)]
        before = len(tracer.accesses)
        with _looping(tracer, n) as (each, choose):
            each.inits = inits
            each.carried = [graph.variable("carried", type, reach=reach) for type, reach in kinds]
            olds = [Value(tracer, node) for node in each.carried]
            news = _several(_turn(body, Value(tracer, each.counter), _shaped_like(init, olds)))
            if len(news) != len(olds):
                raise InputError(
                    f"the body of hpcmix.loop returns {len(news)} values, but init has {len(olds)}"
                )
            each.nexts = [
                tracer.node(choose(new, old), old.node.type)
                for new, old in zip(news, olds, strict=True)
            ]
        needed = list(map(_joined, each.carried, each.nexts))
        if needed == kinds:
            return _shaped_like(init, [Value(tracer, node) for node in graph.close(each, kinds)])
        kinds = needed
        del tracer.accesses[before:]


def _joined(old: Node, new: Node) -> tuple[str, int]:
    return widest((old, new)), old.reach if new.reach <= old.reach else WIDE_INT


def atomic_add(out: Any, index: Any, value: Any) -> None:
    """`out[index] += value`, where any number of the kernel's indices may add to one entry.

    An index that is out of range adds nothing.
    """
    _tracer("atomic_add")
    if not isinstance(out, TracedArray):
        raise InputError("atomic_add takes an array, as in hpcmix.atomic_add(out, j, value)")
    out.write("atomic_add", index, value)
