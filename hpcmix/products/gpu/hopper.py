"""The INT8 product of residue planes on Hopper, in Gluon.

Each multiprocessor runs one program, which takes tiles in turn. One warp keeps a ring of
shared-memory stages full by TMA. Eight more multiply with wgmma, one step behind their waits, and
reduce each finished tile to bytes.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from hpcmix.products.gpu.access import BLOCK, DEPTH
from hpcmix.products.gpu.portable import TILE_ROWS, locate, operand_line, reduce, reduction

STAGES = gl.constexpr(4)

# Triton renamed these two after 3.6.
tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global


@gluon.jit
def _feed(left, right, ring, queue, left_blocks, right_blocks, steps, start, stop, swap, TURN):
    a, b, filled, drained = ring
    tiles, tile_count, work_count = queue
    loads = 0
    for work in range(gl.program_id(0), work_count, gl.num_programs(0)):
        plane, top, first = locate(work, tiles, tile_count)
        left_line = operand_line(plane, top, left_blocks, steps)
        right_line = operand_line(plane ^ swap, first, right_blocks, steps)
        backwards = work // gl.num_programs(0) % 2 * TURN
        for turn in range(start, stop):
            step = turn + backwards * (start + stop - 1 - 2 * turn)
            stage = loads % STAGES
            # A new barrier counts as having passed the odd phase, so the first lap does not wait.
            mbarrier.wait(drained.index(stage), (loads // STAGES + 1) & 1)
            mbarrier.expect(filled.index(stage), (TILE_ROWS + BLOCK) * DEPTH)
            tma_load(left, [left_line + step * BLOCK, 0], filled.index(stage), a.index(stage))
            tma_load(right, [right_line + step * BLOCK, 0], filled.index(stage), b.index(stage))
            loads += 1


@gluon.jit
def _multiply(out, staging, reductions, ring, queue, left_blocks, start, stop):
    a, b, filled, drained = ring
    tiles, tile_count, work_count = queue
    # 128 columns an instruction: Triton refuses 256 for INT8.
    registers: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, 128, 32])
    used = 0
    for work in range(gl.program_id(0), work_count, gl.num_programs(0)):
        plane, top, first = locate(work, tiles, tile_count)
        modulus, bias, inverse = reduction(reductions, plane)
        sums = hopper.warpgroup_mma_init(gl.zeros((TILE_ROWS, BLOCK), gl.int32, registers) + bias)
        for step in range(start, stop):
            stage = used % STAGES
            mbarrier.wait(filled.index(stage), (used // STAGES) & 1)
            sums = hopper.warpgroup_mma(
                a.index(stage), b.index(stage).permute((1, 0)), sums, is_async=True
            )
            sums = hopper.warpgroup_mma_init(hopper.warpgroup_mma_wait(1, deps=(sums,)))
            mbarrier.arrive(drained.index((used + STAGES - 1) % STAGES), pred=step > start)
            used += 1
        finished = hopper.warpgroup_mma_wait(0, deps=(sums,))
        mbarrier.arrive(drained.index((used + STAGES - 1) % STAGES))
        residues = reduce(finished, modulus, inverse)
        tma.store_wait(0)
        staging.store(residues)
        hopper.fence_async_shared()
        tma_store(out, [plane * left_blocks * BLOCK + top, first], staging)
    tma.store_wait(0)


@gluon.jit
def _describe(base, lines, width, ROWS: gl.constexpr, COLUMNS: gl.constexpr):
    swizzled: gl.constexpr = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=8)
    return tma.make_tensor_descriptor(base, [lines, width], [width, 1], [ROWS, COLUMNS], swizzled)


@gluon.jit
def multiply_planes(
    left,
    right,
    out,
    reductions,
    tiles,
    tile_count,
    left_blocks,
    right_blocks,
    steps,
    start,
    stop,
    swap,
    planes,
    TURN,
):
    """Every tile of every plane, as `portable.multiply_planes` does them one by one."""
    left_rows, right_rows = planes * left_blocks * BLOCK, planes * right_blocks * BLOCK
    left = _describe(left, left_rows * steps, DEPTH, TILE_ROWS, DEPTH)
    right = _describe(right, right_rows * steps, DEPTH, BLOCK, DEPTH)
    out = _describe(out, left_rows, right_blocks * BLOCK, TILE_ROWS, BLOCK)

    a = gl.allocate_shared_memory(gl.int8, [STAGES, TILE_ROWS, DEPTH], left.layout)
    b = gl.allocate_shared_memory(gl.int8, [STAGES, BLOCK, DEPTH], right.layout)
    staging = gl.allocate_shared_memory(gl.uint8, [TILE_ROWS, BLOCK], out.layout)
    filled = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    drained = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(filled.index(stage), count=1)
        mbarrier.init(drained.index(stage), count=1)

    ring, queue = (a, b, filled, drained), (tiles, tile_count, planes * tile_count)
    gl.warp_specialize(
        [
            (_multiply, (out, staging, reductions, ring, queue, left_blocks, start, stop)),
            (
                _feed,
                (
                    left,
                    right,
                    ring,
                    queue,
                    left_blocks,
                    right_blocks,
                    steps,
                    start,
                    stop,
                    swap,
                    TURN,
                ),
            ),
        ],
        worker_num_warps=[1],
        worker_num_regs=[40],
    )
