"""When several threads share an index. They find a loop's terms together, and add them in order.

Each of a crew computes all else too, and only the first writes.
"""

from hpcmix.core.arrays import power_within
from hpcmix.kernels.ir import EFFECTS, MEMORY, Loop, Node
from hpcmix.kernels.lower import Lowered
from hpcmix.kernels.signature import Layout

_LONG = 64  # turns
_FEW = 1 << 15  # indices, which alone would have too few loads in flight
_LEAST, _MOST = 4, 16  # threads in a crew


def tile_for(crew: int) -> int:
    """The turns whose terms it finds at once."""
    return max(_LONG, 8 * crew)


def terms_of(loop: Loop) -> list[Node]:
    """The nodes of the body that a crew shares out."""
    return [node for node in loop.body if node not in loop.nexts]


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


def _wants_crews(lowered: Lowered, arrays: dict[int, Layout], total: int) -> bool:
    program, body = lowered.program, lowered.body
    if not (places := [at for at, node in enumerate(body) if node.op == "loop"]):
        return False
    loops = [body[at].data for at in places]
    inside = [(node, loop) for loop in loops for node in loop.body]
    early = [*body[: places[-1]], *(node for node, _ in inside)]
    written = {node.data for node in early if node.op in EFFECTS}
    if any(node.op == "load" and node.data in written for node in early):
        return False  # the others might not see what the first has written
    return all(map(_has_free_terms, loops)) and any(
        node.op == "load" and _gains(node, loop, arrays[node.data], program.rank, total)
        for node, loop in inside
    )


def crew_for(lowered: Lowered, arrays: dict[int, Layout], total: int) -> int:
    """Its threads. A larger crew has more loads in flight, but repeats more of the adding."""
    if not _wants_crews(lowered, arrays, total):
        return 1
    return max(_LEAST, min(power_within(_LEAST * _FEW // max(total, 1)), _MOST))
