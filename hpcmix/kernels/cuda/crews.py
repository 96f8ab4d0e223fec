"""When several threads share an index. They find a loop's terms together, and add them in order.

Each of a crew computes all else too, and only the first writes.
"""

from hpcmix.core.arrays import power_within
from hpcmix.kernels.cuda.tables import is_reduction
from hpcmix.kernels.ir import EFFECTS, MEMORY, Loop, Node, walk
from hpcmix.kernels.lower import Lowered
from hpcmix.kernels.signature import Layout

_LONG = 64  # turns
_FEW = 1 << 15  # indices, which alone would have too few loads in flight
_LEAST, _MOST = 4, 16  # threads in a crew
_MOST_SHARED = 4  # values of a turn; more would leave shared memory for too few crews
_LONGEST_GRID = 2**31 - 1


def tile_for(crew: int) -> int:
    """The turns whose terms it finds at once."""
    return max(_LONG, 8 * crew)


def terms_of(loop: Loop) -> set[Node]:
    """The nodes of the body that a crew shares out."""
    return {*loop.body} - {*loop.nexts}


def _has_free_terms(loop: Loop) -> bool:
    """Whether each turn only combines the carried values with what no other turn affects."""
    ordered = {*loop.carried, *loop.nexts}
    free = all(node.type and ordered.isdisjoint(node.args) for node in terms_of(loop))
    return free and not loop.count.varies


def _gains(load: Node, loop: Loop, layout: Layout, rank: int, total: int) -> bool:
    """Whether it walks far through an index's own data: for few indices, or along their rows."""
    for subscript, size, stride in zip(load.subscripts, layout.shape, layout.strides, strict=True):
        turns = min(size, loop.count.data) if loop.count.op == "const" else size
        if subscript is loop.counter and turns >= _LONG:
            along = stride == layout.dtype.itemsize and rank - 1 in load.varies
            return along or (total <= _FEW and load.varies != {loop, MEMORY})
    return False


def _allows_crews(body: list[Node], loops: list[Loop]) -> bool:
    last = max(at for at, node in enumerate(body) if node.op == "loop")
    early = list(walk(body[: last + 1]))
    written = {node.data for node in early if node.op in EFFECTS}
    if any(node.op == "load" and node.data in written for node in early):
        return False  # the others might not see what the first has written
    totals = (node for node in body if node.op == "atomic_add" and is_reduction(node))
    if any(node.args[-2].type == "fp32" for node in totals):
        return False  # it would round once for every few indices, not once for hundreds
    operands = {arg for loop in loops for new in loop.nexts for arg in new.args}
    shared = [node for loop in loops for node in terms_of(loop) & operands]
    return len(shared) <= _MOST_SHARED and all(map(_has_free_terms, loops))


def crew_for(lowered: Lowered, arrays: dict[int, Layout], total: int) -> int:
    """Its threads. A larger crew has more loads in flight, but repeats more of the adding."""
    loops, rank = [node.data for node in lowered.body if node.op == "loop"], lowered.program.rank
    gains = any(
        node.op == "load" and _gains(node, loop, arrays[node.data], rank, total)
        for loop in loops
        for node in loop.body
    )
    if not (gains and total <= _LONGEST_GRID and _allows_crews(lowered.body, loops)):
        return 1
    return max(_LEAST, min(power_within(_LEAST * _FEW // max(total, 1)), _MOST))
