"""From a function to a program: what its index ranges over, and whether its accesses are sound."""

import math
import traceback
from collections.abc import Callable
from typing import Any

from hpcmix.core.errors import InputError
from hpcmix.kernels.ir import EFFECTS, pruned
from hpcmix.kernels.program import Program, own_axes
from hpcmix.kernels.signature import Signature
from hpcmix.kernels.trace import Tracer, active, users_line


def _check_races(program: Program) -> None:
    for array in program.written:
        uses, name = program.accesses_of(array), program.name_of(array)
        kinds = {node.op for node in uses}
        if program.owned(array) is not None or kinds == {"atomic_add"}:
            continue
        stray = next((n for n in uses if own_axes(n, program.rank) is None), uses[-1])
        aliases = [each.name for each in program.signature.arguments if each.same_as == array]
        if len(aliases) > 1:
            name = f"{' and '.join(aliases)} are one array, which"
        if kinds != {"store"}:
            raise InputError(
                f"{stray.line}: {name} is written, and also used at another index's entries, so "
                "the result would depend on timing: write to a separate array, or add with "
                "hpcmix.atomic_add"
            )
        for node in uses:
            varies = frozenset().union(*(each.varies for each in node.subscripts))
            if not varies >= set(range(program.rank)):
                raise InputError(
                    f"{node.line}: {name} gets one entry stored by many indices: add them with "
                    'hpcmix.atomic_add, and name what they range over with @hpcmix.kernel(over="x")'
                )


def _run(function: Callable[..., Any], signature: Signature, tracer: Tracer, rank: int) -> None:
    index = tuple(tracer.leaf("index", "int", a, tracer.size_reach, a) for a in range(rank))
    token = active.set(tracer)
    try:
        returned = function(index[0] if rank == 1 else index, *tracer.stand_ins(signature))
    except Exception as error:
        line = users_line(reversed(list(traceback.walk_tb(error.__traceback__))))
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{line}: {cause}") from error
    finally:
        active.reset(token)
    if returned is not None or not any(node.op in EFFECTS for node in tracer.accesses):
        raise InputError(
            f"{defined_at(function)}: a kernel returns nothing, and stores its result: out[i] = ..."
        )


def defined_at(function: Callable[..., Any]) -> str:
    code = function.__code__
    return f"{code.co_filename.rpartition('/')[2]}:{code.co_firstlineno}: {function.__name__}"


def _domain(tracer: Tracer, signature: Signature, rank: int, over: int | None) -> tuple[int, Any]:
    if over is None:
        stores = [node for node in tracer.accesses if node.op == "store"]
        if not stores:
            raise InputError(
                f"{tracer.accesses[-1].line}: nothing is stored, so name the array that the index "
                'ranges over: @hpcmix.kernel(over="x")'
            )
        array, uses = stores[0].data, stores[:1]
    else:
        array = signature.arguments[over].same_as
        uses = [node for node in tracer.accesses if node.data == array]
    for node in uses:
        if axes := own_axes(node, rank):
            return array, axes
    argument = signature.arguments[array]
    if over is None or argument.ndim != rank:
        raise InputError(
            f"{(uses or tracer.accesses)[0].line}: the index ranges over {argument.name}, but does "
            'not subscript it: name another array with @hpcmix.kernel(over="x")'
        )
    return array, tuple(range(rank))


def traced(function: Callable[..., Any], signature: Signature, over: int | None) -> Program:
    """The rank of the index is not known until the function has stored, so each is tried."""
    ranks = [1, *(each.ndim for each in signature.arguments if each.kind == "array")]
    likeliest = ranks[-1] if over is None else signature.arguments[over].ndim
    failures = []
    for rank in sorted(range(1, max(ranks) + 1), key=lambda r: (r != likeliest, -r)):
        tracer, progress = Tracer(signature, rank, frozenset()), 0.0
        try:
            _run(function, signature, tracer, rank)
            progress = math.inf
            written = frozenset(node.data for node in tracer.accesses if node.op in EFFECTS)
            if any(node.op == "load" and node.data in written for node in tracer.accesses):
                _run(function, signature, tracer := Tracer(signature, rank, written), rank)
            domain = _domain(tracer, signature, rank, over)
        except InputError as error:
            failures.append((progress or len(tracer.accesses), error))
            continue
        program = Program(function.__name__, signature, pruned(tracer.graph.body, set()), *domain)
        _check_races(program)
        return program
    raise max(failures, key=lambda failure: failure[0])[1]
