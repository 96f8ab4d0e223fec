"""The exact kernels as tuned CUDA. Rows must be multiples of 2048 bytes."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from hpcmix.cli.bench.kernels import peers
from hpcmix.core.devices import require_cupy

_STRIP = 16  # rows that a thread of a filter walks down

SOURCE = r"""
#define FOR(i, n) _Pragma("unroll") for (int i = 0; i < n; i++)
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define IN(T) const T* __restrict__
typedef unsigned u32;
typedef unsigned long long u64;

// Each lane has a copy of every bin, in a bank of its own.
KERNEL(1024) histogram(IN(uint4) image, u64* counts, u64 vectors) {
    __shared__ u32 bins[256][32];
    FOR(n, 8) bins[32 * n + threadIdx.x / 32][threadIdx.x % 32] = 0;
    __syncthreads();
    #pragma unroll 2
    for (u64 at = blockIdx.x * 1024 + threadIdx.x; at < vectors; at += gridDim.x * 1024) {
        const uint4 v = image[at];
        const u32 words[] = {v.x, v.y, v.z, v.w};
        FOR(w, 4) FOR(b, 4) atomicAdd(&bins[words[w] >> 8 * b & 255][threadIdx.x % 32], 1);
    }
    __syncthreads();
    if (threadIdx.x >= 256) return;
    u64 total = 0;
    FOR(n, 32) total += bins[threadIdx.x][(threadIdx.x + n) % 32];
    atomicAdd(counts + threadIdx.x, total);
}

// Lanes go round their 16 features from different starts, so that no two meet in a bank.
KERNEL(1024) naive_bayes(IN(uint4) features, IN(unsigned char) classes, u64* counts, u64 vectors) {
    constexpr int BINS = 10 * 17 * 64;
    __shared__ u32 bins[BINS];
    for (int at = threadIdx.x; at < BINS; at += 1024) bins[at] = 0;
    __syncthreads();
    const u32 turn = threadIdx.x / 2 % 16;
    for (u64 at = blockIdx.x * 1024 + threadIdx.x; at < vectors; at += gridDim.x * 1024) {
        uint4 v = features[at];
        if (turn & 8) v = {v.z, v.w, v.x, v.y};
        if (turn & 4) v = {v.y, v.z, v.w, v.x};
        const u32 words[] = {v.x, v.y, v.z, v.w, v.x};
        u32* own = bins + classes[at / 4] * 17 * 64 + threadIdx.x % 4 * 16;
        FOR(w, 4) {
            const u32 word = __funnelshift_r(words[w], words[w + 1], turn % 4 * 8);
            FOR(b, 4) atomicAdd(own + (word >> 8 * b & 255) * 64 + (turn + 4 * w + b) % 16, 1);
        }
    }
    __syncthreads();
    for (int at = threadIdx.x; at < BINS; at += 1024)
        if (bins[at]) atomicAdd(counts + at, bins[at]);
}

// A word holds the 16-bit sums of two pixels that are two apart. Rows are summed across once, and
// kept in registers for the window to slide over.
template <int R, class Weight, class Finish>
__device__ void filter(IN(u32) image, u32* out, int height, int words, Weight weight, Finish done) {
    const int x = 4 * (blockIdx.x * 128 + threadIdx.x), top = blockIdx.y * STRIP;
    u32 across[STRIP + 2 * R][8];
    FOR(n, STRIP + 2 * R) {
        const u32* row = image + (u64)min(max(top + n - R, 0), height - 1) * words + x;
        const uint4 v = *(const uint4*)row;
        const u32 left = x ? row[-1] : __byte_perm(v.x, 0, 0);
        const u32 right = x + 4 < words ? row[4] : __byte_perm(v.w, 0, 0x3333);
        const u32 all[] = {left, v.x, v.y, v.z, v.w, right};
        u32 pairs[24];
        FOR(w, 6) FOR(odd, 2) pairs[4 * w + odd] = __byte_perm(all[w], 0, 0x4240 + 0x101 * odd);
        FOR(p, 20) if (p & 2) pairs[p] = __byte_perm(pairs[p - 2], pairs[p + 2], 0x5432);
        FOR(p, 8) {
            across[n][p] = 0;
            FOR(d, 2 * R + 1) across[n][p] += weight(d) * pairs[4 + p / 2 * 4 + p % 2 + d - R];
        }
        if (n < 2 * R) continue;
        u32 sums[8] = {};
        FOR(p, 8) FOR(d, 2 * R + 1) sums[p] += weight(d) * across[n - d][p];
        *(uint4*)(out + (u64)(top + n - 2 * R) * words + x) = {
            done(sums[0], sums[1]), done(sums[2], sums[3]),
            done(sums[4], sums[5]), done(sums[6], sums[7])};
    }
}

KERNEL(128) mean_filter(IN(u32) image, u32* __restrict__ out, int height, int words) {
    const auto ninth = [](u32 sum) { return sum * 7282 + 4 * 7282; };  // in the third byte
    filter<1>(image, out, height, words, [](int) { return 1; }, [&](u32 even, u32 odd) {
        return __byte_perm(__byte_perm(ninth(even & 0xFFFF), ninth(odd & 0xFFFF), 0x62),
                           __byte_perm(ninth(even >> 16), ninth(odd >> 16), 0x62), 0x5410);
    });
}

KERNEL(128) gaussian_smoothing(IN(u32) image, u32* __restrict__ out, int height, int words) {
    const auto binomial = [](int d) { return d == 2 ? 6 : d % 2 ? 4 : 1; };
    filter<2>(image, out, height, words, binomial, [](u32 even, u32 odd) {
        return __byte_perm(even + 0x800080, odd + 0x800080, 0x7351);
    });
}

KERNEL(256) binarisation(IN(uint4) image, u32 threshold, uint4* __restrict__ out) {
    const u64 at = blockIdx.x * 256ull + threadIdx.x;
    const uint4 v = image[at];
    const u32 t = threshold * 0x01010101;
    out[at] = {__vcmpgtu4(v.x, t), __vcmpgtu4(v.y, t), __vcmpgtu4(v.z, t), __vcmpgtu4(v.w, t)};
}
""".replace("STRIP", str(_STRIP))


@cache
def _module() -> Any:
    return require_cupy().RawModule(code=SOURCE, options=("-std=c++17",))


def peer(name: str, arguments: list[Any]) -> Callable[[], None]:
    data = arguments[0]
    if name == "kmeans":
        return peers.peer(name, "fp64", arguments, data.shape[1])
    function, vectors = _module().get_function(name), data.size // 16
    if name == "binarisation":
        given = data, np.uint32(arguments[1]), arguments[2]
        return lambda: function((vectors // 256,), (256,), given)
    if name in ("histogram", "naive_bayes"):
        grid = (2 * data.device.attributes["MultiProcessorCount"],)
        return lambda: function(grid, (1024,), (*arguments, np.uint64(vectors)))
    height, width = data.shape
    sizes = np.int32(height), np.int32(width // 4)
    return lambda: function((width // 2048, height // _STRIP), (128,), (*arguments, *sizes))
