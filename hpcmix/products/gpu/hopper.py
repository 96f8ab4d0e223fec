"""The INT8 product of planes of residues on Hopper, as generated CUDA.

It needs three things that Triton does not give: unsigned bytes, which draw less power than signed
ones; one instruction for all 256 columns; and loads that two multiprocessors share.

Each multiprocessor takes tiles in turn, in step with a partner that has the other half of the same
block of rows. One warp keeps a ring of shared-memory stages full: it copies its own rows of the
left operand, and half of the right's to both partners. Two warpgroups multiply 64 rows each, one
step behind their waits, and reduce each finished tile to bytes.
"""

from string import Template

from hpcmix.products.gpu.launch import CudaKernel
from hpcmix.products.shape import BLOCK, DEPTH, TILE_ROWS

_STAGES, _CONSUMERS, _SUMS = 4, 8, 128  # consumers are warps; each thread has so many sums
_STAGE_BYTES = (TILE_ROWS + BLOCK) * DEPTH
_ALIGNMENT = 1024  # of the pattern by which the operand layout swizzles its lines

_SOURCE = Template(r"""
typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;

constexpr u32 BLOCK = $block, DEPTH = $depth, STAGES = $stages, CONSUMERS = $consumers;
constexpr u32 STEP_BYTES = BLOCK * DEPTH, HALF = STEP_BYTES / 2, STAGE_BYTES = 3 * HALF;
constexpr u32 PACED_STEPS = 24, PATIENCE = 40000;  // the least depth worth pacing; clock cycles

// A place in the ring. Its two barriers say that it has been filled, and that it has been drained.
struct Stage {
    u32 base, turn;
    __device__ u32 data() const { return base + turn % STAGES * STAGE_BYTES; }
    __device__ u32 filled() const { return base + STAGES * STAGE_BYTES + turn % STAGES * 16; }
    __device__ u32 drained() const { return filled() + 8; }
    __device__ u32 lap() const { return turn / STAGES % 2; }
};

__device__ void wait(u32 barrier, u32 lap) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "@!done bra again; }" :: "r"(barrier), "r"(lap) : "memory");
}

// Lanes 0 and 1 tell one partner each.
__device__ void release(Stage stage, u32 lane) {
    if (lane < 2)
        asm volatile(
            "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
            "mbarrier.arrive.shared::cluster.b64 _, [there]; }"
            :: "r"(stage.drained()), "r"(lane) : "memory");
}

__device__ void meet_partner() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Multiprocessors that drift apart no longer find each other's loads in the L2 cache. The wait is
// bounded, since the others need not be running.
__device__ void keep_pace(const volatile u32* loaded, u32 tiles) {
    for (u32 since = clock(); *loaded < tiles && (u32)clock() - since < PATIENCE;);
}

__device__ void load(Stage stage, const u8* left, const u8* right, u32 half) {
    // A new barrier counts as having passed the odd lap, so the first lap does not wait.
    wait(stage.drained(), stage.lap() ^ 1);
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%2], [%3], %6, [%0];"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%4], [%5], %6, [%0], %7;"
        :: "r"(stage.filled()), "n"(STAGE_BYTES), "r"(stage.data()), "l"(left + half),
           "r"(stage.data() + HALF + half), "l"(right + half), "n"(HALF), "h"((unsigned short)3)
        : "memory");
}

// Lines of 128 bytes, swizzled in groups of eight.
__device__ u64 describe(u32 address) {
    return (address & 0x3FFFF) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
}

__device__ __forceinline__ void multiply(u32 (&sums)[$sums], u64 left, u64 right, u32 adding) {
    asm volatile(
        "{ .reg .pred adding; setp.ne.u32 adding, %130, 0;"
        "wgmma.mma_async.sync.aligned.m64n256k32.s32.u8.u8 {$registers}, %128, %129, adding; }"
        : $operands : "l"(left), "l"(right), "r"(adding) : "memory");
}

// Weighing a sum's bytes leaves a total under 2^18, whose quotient is one subnormal product.
struct Modulus {
    u32 value, weights;
    float reciprocal;
    __device__ Modulus(u32 q) : value(q), reciprocal(__frcp_ru(q)) {
        weights = 1 | (1 << 8) % q << 8 | (1 << 16) % q << 16 | (1 << 24) % q << 24;
    }
    __device__ u32 operator()(u32 sum) const {
        u32 total;
        asm("dp4a.u32.u32 %0, %1, %2, 0;" : "=r"(total) : "r"(sum), "r"(weights));
        return total - value * __float_as_uint(__fmaf_rz(__uint_as_float(total), reciprocal, 0));
    }
};

// Of each eight columns, a thread has two in each of two rows. Four lanes trade them, so that each
// stores all eight columns of one group in four.
__device__ __forceinline__ void store(u32 (&sums)[$sums], Modulus reduce, u8* out, u64 line) {
    #pragma unroll
    for (u32 first = 0; first < BLOCK / 8; first += 4) {
        u32 words[4];
        #pragma unroll
        for (u32 at = 0; at < 4; at++) {
            const u32* four = sums + 4 * (first + at);
            u32 upper = __byte_perm(reduce(four[0]), reduce(four[1]), 0x40);
            u32 lower = __byte_perm(reduce(four[2]), reduce(four[3]), 0x40);
            words[at] = __byte_perm(upper, lower, 0x5410);
        }
        #pragma unroll
        for (u32 trade = 0; trade < 4; trade++) {
            u32 bit = 1 + trade / 2, low = trade % 2 * (3 - bit), high = low + bit;
            bool second = threadIdx.x & bit;
            u32 got = __shfl_xor_sync(~0u, second ? words[low] : words[high], bit);
            words[low] = second ? got : words[low];
            words[high] = second ? words[high] : got;
        }
        #pragma unroll
        for (u32 row = 0; row < 2; row++) {
            u32 bytes = row ? 0x7632 : 0x5410;
            *(uint2*)(out + 8 * (row * line + first)) = {
                __byte_perm(words[0], words[1], bytes), __byte_perm(words[2], words[3], bytes)};
        }
    }
}

// The arguments are those of portable.multiply_planes, the number of planes, and a count of zero.
extern "C" __global__ void __cluster_dims__(2) __launch_bounds__(32 * (CONSUMERS + 1), 1)
multiply_planes(
    const u8* left, const u8* right, u8* out, const u32* reductions, const int* tiles,
    u32 tile_count, u32 left_blocks, u32 right_blocks, u32 steps, u32 start, u32 stop, u32 swap,
    u32 planes, u32* loaded
) {
    extern __shared__ u8 memory[];
    Stage stage = {((u32)__cvta_generic_to_shared(memory) + $alignment - 1) & -$alignment, 0};
    const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    if (threadIdx.x < STAGES) {
        Stage mine = {stage.base, threadIdx.x};
        asm volatile(
            "mbarrier.init.shared::cta.b64 [%0], 1; mbarrier.init.shared::cta.b64 [%1], %2;"
            "fence.mbarrier_init.release.cluster;"
            :: "r"(mine.filled()), "r"(mine.drained()), "n"(2 * CONSUMERS) : "memory");
    }
    meet_partner();

    if (warp == CONSUMERS) {
        for (u32 work = blockIdx.x; lane == 0 && work < planes * tile_count; work += gridDim.x) {
            const u32 plane = work / tile_count;
            const int* tile = tiles + 2 * (work % tile_count);
            u64 a = (u64)(plane * left_blocks + tile[0] / BLOCK) * steps;
            u64 b = (u64)((plane ^ swap) * right_blocks + tile[1] / BLOCK) * steps;
            // Every other tile runs backwards, to begin with what the last left in the cache.
            const bool backwards = work / gridDim.x % 2;
            const bool paced = stop - start >= PACED_STEPS;
            if (paced) keep_pace(loaded, work - blockIdx.x);
            for (u32 at = start; at < stop; at++, stage.turn++) {
                if (paced && at + STAGES == stop) atomicAdd(loaded, 1);
                u32 step = backwards ? start + stop - 1 - at : at;
                load(stage, left + (a + step) * STEP_BYTES, right + (b + step) * STEP_BYTES,
                     blockIdx.x % 2 * HALF);
            }
        }
    } else {
        u32 sums[$sums];
        for (u32 work = blockIdx.x; work < planes * tile_count; work += gridDim.x) {
            const u32 plane = work / tile_count, modulus = reductions[3 * plane];
            const int* tile = tiles + 2 * (work % tile_count);
            const u64 line = right_blocks * BLOCK;
            const u64 row = (u64)plane * left_blocks * BLOCK + tile[0] + 16 * warp + lane / 4;
            u8* target = out + row * line + tile[1] + lane % 4 * 8;
            for (u32 step = start; step < stop; step++, stage.turn++) {
                wait(stage.filled(), stage.lap());
                u64 a = describe(stage.data() + warp / 4 * HALF / 2);
                u64 b = describe(stage.data() + HALF);
                asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
                #pragma unroll
                for (u32 run = 0; run < DEPTH / 32; run++)
                    multiply(sums, a + 2 * run, b + 2 * run, run || step > start);
                asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
                asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
                if (step > start) release({stage.base, stage.turn - 1}, lane);
            }
            asm volatile("wgmma.wait_group.sync.aligned 0;" : $operands :: "memory");
            release({stage.base, stage.turn - 1}, lane);
            store(sums, Modulus(modulus), target, line);
        }
    }
    // Neither may leave while the other can still reach into its shared memory.
    meet_partner();
}
""")

multiply_planes = CudaKernel(
    "multiply_planes",
    _SOURCE.substitute(
        block=BLOCK,
        depth=DEPTH,
        stages=_STAGES,
        consumers=_CONSUMERS,
        sums=_SUMS,
        alignment=_ALIGNMENT,
        registers=", ".join(f"%{at}" for at in range(_SUMS)),
        operands=", ".join(f'"+r"(sums[{at}])' for at in range(_SUMS)),
    ),
    architecture="sm_90a",
    threads=32 * (_CONSUMERS + 1),
    shared=_STAGES * (_STAGE_BYTES + 16) + _ALIGNMENT,
)
