"""The CUDA text of a kernel: its parameters, each thread's indices, and its body."""

import math
from collections.abc import Iterator
from functools import lru_cache

from hpcmix.core.split import BLOCK
from hpcmix.kernels.cuda.body import Body
from hpcmix.kernels.cuda.memory import Memory, array_name, entry_type, identifier
from hpcmix.kernels.cuda.prelude import prelude
from hpcmix.kernels.cuda.variant import Variant
from hpcmix.kernels.cuda.writer import Writer, c_type
from hpcmix.kernels.ir import walk
from hpcmix.kernels.lower import Lowered
from hpcmix.kernels.program import Program
from hpcmix.kernels.signature import Layout


def entry_point(program: Program) -> str:
    return f"hpcmix_{identifier(program.name)}"


def geometry(program: Program, layouts: dict[int, Layout] | None) -> Iterator[tuple[str, int]]:
    """The names of the sizes and strides that a kernel is told, and their values if known."""
    shape = layouts[program.over].shape if layouts else None
    extents = [shape[axis] if shape else 0 for axis in program.axes]
    yield "total", math.prod(extents)
    yield from ((f"extent{axis}", extent) for axis, extent in enumerate(extents))
    for array in program.used:
        name, layout = array_name(program, array), layouts and layouts[array]
        for axis in range(program.signature.arguments[array].ndim):
            size = layout.shape[axis] if layout else 0
            step = layout.strides[axis] // layout.dtype.itemsize if layout and size > 1 else 0
            yield from ((f"{name}_size{axis}", size), (f"{name}_stride{axis}", step))


def _unravel(out: Writer, flat: str, rank: int, lane: str) -> None:
    out.say(f"Unsigned rest = {flat};")
    for axis in reversed(range(1, rank)):
        extent = f"(Unsigned)p.extent{axis}"
        out.say(f"i{axis}{lane} = rest % {extent}; rest /= {extent};")
    out.say(f"i0{lane} = rest;")


def _indices(out: Writer, rank: int, variant: Variant) -> list[str]:
    """Threads past the end repeat a valid index, since they may have tiles to load."""
    out.say(f"constexpr u32 PARTS = {BLOCK} / (THREADS * WIDTH);")
    out.say("const Place place(blocks, p.first_block + blockIdx.x / PARTS);")
    out.say("const u32 within = blockIdx.x % PARTS * THREADS * WIDTH;")
    out.say(f"const Index start = (Index)place.block * {BLOCK} + within;")
    out.say("if (start >= p.total) return;")
    out.say("bool live[WIDTH];")
    names = [f"i{axis}" for axis in range(rank)]
    if not variant.vectors:
        lanes = "[WIDTH]" * (variant.width > 1)
        out.say(f"Index {', '.join(name + lanes for name in names)};")
        with out.braces("EACH(WIDTH)"):
            out.say("const Index flat = start + l * THREADS + threadIdx.x;")
            out.say("live[l] = flat < p.total;")
            _unravel(out, "live[l] ? flat : start", rank, "[l]" * bool(lanes))
        return names
    out.say("const Index flat = start + threadIdx.x * WIDTH;")
    out.say(f"EACH(WIDTH) live[l] = flat{' + l' * variant.ragged} < p.total;")
    out.say(f"Index {', '.join(names)};")
    _unravel(out, "live[0] ? flat : start", rank, "")
    out.say(f"const Index first = {names[-1]}, last_extent = p.extent{rank - 1};")
    lane = "first + l * live[l]" if variant.ragged else "first + l"
    return [*names[:-1], out.declare("Index", variant.width, lambda _: lane, "lanes")]


@lru_cache(256)
def cuda_source(lowered: Lowered, variant: Variant) -> str:
    program, out = lowered.program, Writer(variant, lowered.program.rank)
    indices = _indices(out, program.rank, variant)
    out.names.update({node: indices[node.data] for node in lowered.body if node.op == "index"})
    out.names.update({node: f"p.u{at}" for at, node in enumerate(lowered.uniforms)})
    Body(out, Memory(out, program, variant)).write(lowered.body)

    fields = ["Index first_block;", *(f"Index {name};" for name, _ in geometry(program, None))]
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
            f"typedef {index} Index;\ntypedef {unsigned} Unsigned;",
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
