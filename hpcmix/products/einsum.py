"""`hpcmix.einsum` and `tensordot`: NumPy's rules, and a sequence of guaranteed products."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from operator import index
from typing import Any

import numpy as np
import opt_einsum
from opt_einsum.parser import parse_einsum_input

from hpcmix.core.arrays import Array, namespace, on_gpu, same_view
from hpcmix.core.errors import InputError
from hpcmix.core.foreign import adopt, note_written, visiting
from hpcmix.core.plan import Bound, Method, current_plan
from hpcmix.products.arguments import as_target, check_out, place
from hpcmix.products.contraction import Labels, Term, contracted
from hpcmix.products.prepared import unwrapped

Shapes = tuple[tuple[int, ...], ...]


def _arrays(given: Sequence[Any]) -> tuple[list[Array], np.dtype[Any]]:
    """On one device, in their common type or else its real one. Scalars may come from the host."""
    arrays = [adopt(f"operand {at}", value) for at, value in enumerate(given)]
    for at, array in enumerate(arrays):
        if array.dtype.kind not in "biufc":
            raise InputError(f"operand {at} must be an array of numbers, not of {array.dtype}")
    if len(places := {place(one) for one in arrays if one.ndim or on_gpu(one)}) > 1:
        raise InputError(f"the operands are on {' and '.join(sorted(places))}: move them to one")
    dtype = np.result_type(*(array.dtype for array in arrays))
    xp, fit = namespace(max(arrays, key=on_gpu)), (dtype, np.empty(0, dtype).real.dtype)
    return [xp.asarray(one, None if one.dtype in fit else dtype) for one in arrays], dtype


@lru_cache(256)
def _parsed(subscripts: tuple[Any, ...], shapes: Shapes) -> tuple[list[str], str, dict[str, int]]:
    """The operands' labels, the result's, and each label's size."""
    ones = [np.ones([1] * len(shape)) for shape in shapes]
    call: list[Any] = [*subscripts, *ones]
    if not isinstance(subscripts[0], str):
        pairs = zip(ones, subscripts, strict=False)
        call = [*(each for pair in pairs for each in pair), *subscripts[len(ones) :]]
    try:
        np.einsum(*call)
    except (ValueError, TypeError) as error:
        raise InputError(f"{error}; the operands' shapes are {list(shapes)}") from None
    joined, wanted, _ = parse_einsum_input(call)
    inputs, sizes = joined.split(","), dict[str, int]()
    for at, (labels, shape) in enumerate(zip(inputs, shapes, strict=True)):
        own = dict(zip(labels, shape, strict=True))
        for label, size in zip(labels, shape, strict=True):
            known = sizes.get(label, 1)
            if size != own[label] or (size != known and 1 not in (size, known)):
                raise InputError(f"operand {at} of shapes {list(shapes)} does not fit {subscripts}")
            sizes[label] = known if size == 1 else size
    return inputs, wanted, sizes


@lru_cache(256)
def _order(formula: str, shapes: Shapes, optimize: Any) -> Sequence[Sequence[int]]:
    if len(shapes) < 3:
        return [range(len(shapes))]
    if isinstance(optimize, tuple):
        steps = [step for step in optimize if step != "einsum_path"]
        optimize = steps[0] if steps and isinstance(steps[0], str) else steps
    try:
        path = opt_einsum.contract_path(formula, *shapes, shapes=True, optimize=optimize)[0]
    except (KeyError, ValueError, TypeError, IndexError) as error:
        raise InputError(f"optimize = {optimize!r} cannot be used: {error}") from None
    if sum(len(set(step)) - 1 for step in path) != len(shapes) - 1:
        raise InputError(f"optimize = {optimize!r} does not contract all {len(shapes)} operands")
    return list(path)


def _without_broadcasts(array: Array, labels: str, sizes: dict[str, int]) -> Term:
    kept = [size == sizes[label] for label, size in zip(labels, array.shape, strict=True)]
    view = array[(*(slice(None) if keep else 0 for keep in kept), ...)]
    return Term(view, [label for label, keep in zip(labels, kept, strict=True) if keep])


def _contract(
    terms: list[Term], wanted: Labels, order: Any, dtype: Any, out: Any, **options: Any
) -> Array:
    def needed(*more: Term) -> list[Hashable]:
        labels = [*wanted, *(label for term in (*terms, *more) for label in term.labels)]
        return list(dict.fromkeys(labels))

    for step in order:
        term, *others = [terms.pop(at) for at in sorted(step, reverse=True)][::-1]
        term = term.reduced(needed(*others), dtype, options["rtol"])
        while others:
            other = others.pop(0)
            other = other.reduced(needed(term, *others), dtype, options["rtol"])
            kept = [label for label in needed(*others) if label in (*term.labels, *other.labels)]
            whole = not (terms or others) and np.result_type(term.array, other.array) == dtype
            term = contracted(term, other, kept, out if whole else None, **options)
        terms.append(term)
    return terms[0].laid(wanted).astype(dtype, copy=False)


def einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = "auto",
    rtol: float | None = None,
    bound: Bound | None = None,
    method: Method | None = None,
    name: str | None = None,
) -> Any:
    """`numpy.einsum`, with each contraction of two arrays done by `matmul` under these options.

    opt_einsum orders three or more operands, by the strategy or the path in `optimize`. Each step
    meets `rtol` for its own inputs, so with `bound="entry"` and s steps, an entry is off by at most
    about s·rtol times that entry of the same sum over the operands' absolute values.
    """
    current_plan(rtol, bound, method)
    if len(operands) < 2:
        raise InputError("einsum needs subscripts and at least one operand")
    subscripts, given = operands[:1], operands[1:]
    if not isinstance(operands[0], str):
        given, odd = operands[: len(operands) // 2 * 2 : 2], operands[len(operands) // 2 * 2 :]
        if not all(np.iterable(labels) for labels in (*operands[1::2], *odd)):
            raise InputError("einsum needs a string of subscripts, or a list after each operand")
        subscripts = tuple(map(tuple, (*operands[1::2], *odd)))
    own = len(given) > 1 or type(given[0]) is np.ndarray or on_gpu(given[0])
    given = tuple(unwrapped(value, 0)[0] for value in given)
    if isinstance(optimize, list):
        optimize = tuple(tuple(step) if isinstance(step, list) else step for step in optimize)
    with visiting([*given, out]) as give:
        arrays, dtype = _arrays(given)
        inputs, wanted, sizes = _parsed(subscripts, tuple(array.shape for array in arrays))
        terms = [_without_broadcasts(*pair, sizes) for pair in zip(arrays, inputs, strict=True)]
        formula = ",".join("".join(map(str, term.labels)) for term in terms) + "->" + wanted
        strategy = "auto" if optimize in (True, False) else optimize
        order, target = _order(formula, tuple(t.array.shape for t in terms), strategy), None
        if out is not None:
            target = as_target(out)
            check_out(target, arrays[0], tuple(sizes[label] for label in wanted), dtype)
        options = {"rtol": rtol, "bound": bound, "method": method, "name": name}
        result = _contract(terms, wanted, order, dtype, target, **options)
        if target is None:
            result = result if own else result.copy()  # a view would get round its owner
            return give(result if result.ndim or on_gpu(result) else result[()])
        if not same_view(target, result):
            namespace(target).copyto(target, result)
        note_written(out)
        return out


def _summed_axes(axes: Any, ranks: tuple[int, int]) -> list[list[int]]:
    try:
        if not np.iterable(axes):
            axes = range(-index(axes), 0), range(index(axes))
        found = [
            [range(rank)[index(axis)] for axis in (side if np.iterable(side) else [side])]
            for side, rank in zip(axes, ranks, strict=True)
        ]
    except (IndexError, TypeError, ValueError):
        raise InputError(f"axes = {axes!r} does not suit arrays of {ranks} dimensions") from None
    if any(len(set(side)) < len(side) for side in found):
        raise InputError(f"axes = {axes!r} names an axis twice")
    return found


def tensordot(
    a: Any,
    b: Any,
    axes: Any = 2,
    *,
    rtol: float | None = None,
    bound: Bound | None = None,
    method: Method | None = None,
    name: str | None = None,
) -> Any:
    """`numpy.tensordot`, as one `matmul` under these options."""
    current_plan(rtol, bound, method)
    given = [unwrapped(value, 0)[0] for value in (a, b)]
    with visiting(given) as give:
        (a, b), dtype = _arrays(given)
        mine, theirs = _summed_axes(axes, (a.ndim, b.ndim))
        if [a.shape[axis] for axis in mine] != [b.shape[axis] for axis in theirs]:
            raise InputError(f"shapes {a.shape} and {b.shape} differ along axes = {axes!r}")
        partners = dict(zip(theirs, mine, strict=True))
        left, right = range(a.ndim), [partners.get(axis, a.ndim + axis) for axis in range(b.ndim)]
        wanted = [label for label in (*left, *right) if label not in mine]
        options = {"rtol": rtol, "bound": bound, "method": method, "name": name}
        terms = [Term(a, left), Term(b, right)]
        return give(_contract(terms, wanted, [(0, 1)], dtype, None, **options))
