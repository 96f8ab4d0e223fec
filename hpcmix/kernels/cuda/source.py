"""The CUDA text of a kernel: its parameters, each thread's indices, and its body."""

import math
from collections.abc import Iterator
from functools import lru_cache

from hpcmix.core.arrays import ceil_div
from hpcmix.core.split import BLOCK
from hpcmix.kernels.cuda.body import Body
from hpcmix.kernels.cuda.memory import Memory, array_name, entry_type, identifier
from hpcmix.kernels.cuda.prelude import prelude
from hpcmix.kernels.cuda.tables import SHARED_BYTES
from hpcmix.kernels.cuda.variant import Variant
from hpcmix.kernels.cuda.writer import Writer, c_type
from hpcmix.kernels.ir import walk
from hpcmix.kernels.lower import Lowered
from hpcmix.kernels.program import Program
from hpcmix.kernels.signature import Layout

SHARE = "first_block", "run_shift", "blocks", "groups"
"""The parameters that say which blocks a launch takes. A group is one thread block's work."""


def entry_point(program: Program) -> str:
    return f"hpcmix_{identifier(program.name)}"


def _reciprocal(divisor: int, bits: int) -> tuple[int, int]:
    """What `quotient` multiplies by, as a signed number, and shifts by."""
    shift = (divisor - 1).bit_length()
    return ceil_div(1 << bits - 1 + shift, divisor) - (1 << bits), shift


def geometry(program: Program, layouts: dict[int, Layout] | None) -> Iterator[tuple[str, int]]:
    """The names of the sizes and strides that a kernel is told, and their values if known."""
    extents = program.extents(layouts[program.over].shape) if layouts else (1,) * program.rank
    yield "total", math.prod(extents)
    for axis, extent in enumerate(extents):
        magic, shift = _reciprocal(extent, 64 if program.signature.huge else 32)
        yield from ((f"extent{axis}", extent), (f"magic{axis}", magic), (f"shift{axis}", shift))
    for array in program.used:
        name, layout = array_name(program, array), layouts and layouts[array]
        for axis in range(program.signature.arguments[array].ndim):
            size = layout.shape[axis] if layout else 0
            step = layout.strides[axis] // layout.dtype.itemsize if layout and size > 1 else 0
            yield from ((f"{name}_size{axis}", size), (f"{name}_stride{axis}", step))


def _unravel(out: Writer, flat: str, rank: int, lane: str) -> None:
    out.say(f"Unsigned rest = {flat}, outer;")
    for axis in reversed(range(1, rank)):
        out.say(f"outer = quotient(rest, (Unsigned)p.magic{axis}, p.shift{axis});")
        out.say(f"i{axis}{lane} = rest - outer * p.extent{axis}; rest = outer;")
    out.say(f"i0{lane} = rest;")


def _indices(out: Writer, rank: int, variant: Variant) -> list[str]:
    """A team of threads takes a piece of a block, or all of it.

    Threads past the end take the first index, since they may have tiles to load.
    """
    team = min(variant.crews, BLOCK // variant.width)
    teams, pieces = variant.crews // team, BLOCK // (team * variant.width)
    piece = "group" if teams == 1 else f"group * {teams} + crew / {team}"
    out.say("const u32 crew = threadIdx.x / CREW;")
    out.say(f"const u32 piece = {piece}, member = crew % {team}, at = piece / {pieces};")
    out.say("const Place place(blocks, p.first_block + min(at, (u32)p.blocks - 1), p.run_shift);")
    within = f"piece % {pieces} * {team} * WIDTH"
    out.say(f"const Index start = (Index)place.block * {BLOCK} + {within};")
    out.say(f"const Index end = {'p.total' if teams == 1 else 'at < p.blocks ? p.total : 0'};")
    out.say("bool live[WIDTH];")
    names = [f"i{axis}" for axis in range(rank)]
    if not variant.vectors:
        lanes = "[WIDTH]" * (variant.width > 1)
        out.say(f"Size {', '.join(name + lanes for name in names)};")
        with out.braces("EACH(WIDTH)"):
            out.say(f"const Index flat = start + l * {team} + member;")
            out.say("live[l] = flat < end;")
            _unravel(out, "live[l] ? flat : 0", rank, "[l]" * bool(lanes))
        return names
    out.say("const Index flat = start + member * WIDTH;")
    out.say(f"EACH(WIDTH) live[l] = flat{' + l' * variant.ragged} < end;")
    out.say(f"Size {', '.join(names)};")
    _unravel(out, "live[0] ? flat : 0", rank, "")
    out.say(f"const Size first = {names[-1]}, last_extent = p.extent{rank - 1};")
    lane = "first + l * live[l]" if variant.ragged else "first + l"
    return [*names[:-1], out.declare("Size", variant.width, lambda _: lane, "lanes")]


@lru_cache(256)
def cuda_source(lowered: Lowered, variant: Variant) -> str:
    program, out = lowered.program, Writer(variant, lowered.program.rank)
    memory = Memory(out, program, variant)
    batched = [array_name(program, array) for array in program.batched]
    for name in batched:
        out.say(f"{name} += (i64)blockIdx.y * p.{name}_item;")
    turns = "for (u32 group = blockIdx.x; group < p.groups; group += gridDim.x)"
    with memory.tables(), out.braces(turns if variant.tables else ""):
        if not variant.tables:
            out.say("const u32 group = blockIdx.x;")
        indices = _indices(out, program.rank, variant)
        if variant.crew > 1:
            out.say("live[0] &= threadIdx.x % CREW == 0;")
        out.names.update({node: indices[node.data] for node in lowered.body if node.op == "index"})
        out.names.update({node: f"p.u{at}" for at, node in enumerate(lowered.uniforms)})
        room = SHARED_BYTES - sum(table.bytes for table in variant.tables)
        Body(out, memory, variant, room).write(lowered.body)

    items = (f"{name}_item" for name in batched)
    fields = [f"Index {name};" for name in (*SHARE, *items, *dict(geometry(program, None)))]
    fields += [f"{c_type(n.type, n.reach)} u{at};" for at, n in enumerate(lowered.uniforms)]
    pointers = [
        f"{'const ' * (array not in program.written)}"
        f"{entry_type(program.signature.arguments[array].dtype)}* __restrict__ "
        f"{array_name(program, array)},"
        for array in program.used
    ]
    index, unsigned = ("i64", "u64") if program.signature.huge else ("int", "u32")
    return "\n".join(
        [
            prelude({node.type for node in walk(lowered.body)}),
            f"// Computed in {lowered.compute}, with {lowered.math} functions.",
            f"constexpr int THREADS = {variant.threads}, WIDTH = {variant.width};",
            f"constexpr int CREW = {variant.crew};",
            f"typedef {index} Index;\ntypedef {unsigned} Unsigned;",
            f"typedef {'i64' if program.signature.long else 'int'} Size;",
            "struct alignas(8) Parameters {",
            *(f"    {field}" for field in fields),
            "};\n",
            f'extern "C" __global__ void __launch_bounds__(THREADS) {entry_point(program)}(',
            *(f"    {pointer}" for pointer in pointers),
            "    const u32* __restrict__ blocks, const Parameters p\n) {",
            *out.lines,
            "}\n",
        ]
    )
