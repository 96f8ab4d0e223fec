"""The same nine kernels as plain CUDA, for double, float and half2. Sizes must be whole tiles.

Each takes the suite's arguments, and then the lengths of its output's and its sources' last axes.
The narrow types use the hardware's fast functions.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from hpcmix.core.devices import require_cupy

_TYPES = {
    "fp64": ("double", "double", 8),
    "fp32": ("float", "float", 4),
    "fp16": ("half", "half2", 2),
}
_THREADS = 128

SOURCE = r"""
#define FOR(i, n) _Pragma("unroll") for (int i = 0; i < n; i++)
#define KERNEL extern "C" __global__ void __launch_bounds__(128)
#define IN const S* __restrict__
#define OUT S* __restrict__
#define HELP __device__ __forceinline__
#define THREAD (blockIdx.x * 128 + threadIdx.x)

// T has L lanes of S. A Pack is 16 bytes, and a thread of an all-pairs kernel has P values of T.
constexpr int L = sizeof(T) / sizeof(S), N = 16 / sizeof(T), W = N * L, P = 4 / L;
union alignas(16) Pack {
    T at[N];
    S lane[W];
    uint4 bits;
    HELP Pack() {}
    HELP Pack(const Pack& other) : bits(other.bits) {}
    HELP void operator=(const Pack& other) { bits = other.bits; }
};
HELP Pack get(IN at) { return *(const Pack*)at; }

#if BYTES == 8
typedef double Wide;
HELP T C(double x) { return x; }
HELP T Exp(T x) { return exp(x); }
HELP T Log(T x) { return log(x); }
HELP T Sqrt(T x) { return sqrt(x); }
HELP T Rsqrt(T x) { return rsqrt(x); }
HELP T Div(T a, T b) { return a / b; }
HELP T Asin(T x) { return asin(x); }
HELP T Acos(T x) { return acos(x); }
HELP void SinCos(T x, T& s, T& c) { sincos(x, &s, &c); }
#else
typedef float Wide;
#if BYTES == 4
HELP T C(float x) { return x; }
#define LANES(name, f) HELP T name(T x) { return f(x); }
HELP T Div(T a, T b) { return __fdividef(a, b); }
#else
HELP T C(float x) { return __float2half2_rn(x); }
#define LANES(name, f) HELP T name(T x) { \
    return __floats2half2_rn(f(__low2float(x)), f(__high2float(x))); }
HELP T Div(T a, T b) {
    float2 x = __half22float2(a), y = __half22float2(b);
    return __floats2half2_rn(__fdividef(x.x, y.x), __fdividef(x.y, y.y));
}
#endif
LANES(Exp, __expf) LANES(Log, __logf) LANES(Sqrt, sqrtf) LANES(Rsqrt, rsqrtf)
LANES(Asin, asinf) LANES(Acos, acosf) LANES(Sin, __sinf) LANES(Cos, __cosf)
HELP void SinCos(T x, T& s, T& c) { s = Sin(x); c = Cos(x); }
#endif

#if BYTES == 2
HELP T join(const S* at) { return __halves2half2(at[0], at[1]); }
HELP T spread(S x) { return __half2half2(x); }
HELP Wide lane(T x, int l) { return l ? __high2float(x) : __low2float(x); }
HELP T Abs(T x) { return __habs2(x); }
HELP T Clip(T x) { return __hmin2(__hmax2(x, C(-1)), C(1)); }
HELP T Min(T a, T b) { return __hmin2(a, b); }
HELP bool below(T a, T b, int l) { return __hlt2_mask(a, b) >> 16 * l & 1; }
HELP T ifPositive(T d, T a, T b) {
    unsigned mask = __hgt2_mask(d, C(0)), bits = mask & (unsigned&)a | ~mask & (unsigned&)b;
    return (T&)bits;
}
#else
HELP T join(const S* at) { return *at; }
HELP T spread(S x) { return x; }
HELP Wide lane(T x, int) { return x; }
HELP T Abs(T x) { return fabs(x); }
HELP T Clip(T x) { return fmin(fmax(x, C(-1)), C(1)); }
HELP T Min(T a, T b) { return a < b ? a : b; }
HELP bool below(T a, T b, int) { return a < b; }
HELP T ifPositive(T d, T a, T b) { return d > 0 ? a : b; }
#endif

// Sums over sources that have four rows. Halves are added to floats after eight terms, and floats
// to doubles after a tile.
template <int SUMS, class Stage, class Term>
HELP void all_pairs(IN sources, int m, OUT out, int n, Stage stage, Term term) {
    struct alignas(16) Source { T at[4]; };
    __shared__ Source tile[256];
    double totals[SUMS][P * L] = {};
    for (int start = 0; start < m; start += 256) {
        __syncthreads();
        FOR(half, 2) {
            const int j = 128 * half + threadIdx.x;
            Source one;
            FOR(row, 4) one.at[row] = spread(sources[row * m + start + j]);
            stage(one.at);
            tile[j] = one;
        }
        __syncthreads();
        Wide wide[SUMS][P * L] = {};
        for (int first = 0; first < 256; first += 8) {
            T sums[P][SUMS];
            FOR(p, P) FOR(s, SUMS) sums[p][s] = L == 2 ? C(0) : C(wide[s][p]);
            FOR(j, 8) { const Source one = tile[first + j]; FOR(p, P) term(one.at, p, sums[p]); }
            FOR(p, P) FOR(s, SUMS) FOR(l, L)
                wide[s][p * L + l] = L == 2 ? wide[s][p * L + l] + lane(sums[p][s], l)
                                            : lane(sums[p][s], 0);
        }
        FOR(s, SUMS) FOR(l, P * L) totals[s][l] += wide[s][l];
    }
    FOR(s, SUMS) FOR(l, P * L) out[s * n + 4 * THREAD + l] = (Wide)totals[s][l];
}

template <int R> HELP void window(IN row, int x, int n, S* into) {
    const Pack middle = get(row + x);
    FOR(l, W) into[R + l] = middle.lane[l];
    FOR(l, R) {
        into[l] = row[max(x + l - R, 0)];
        into[R + W + l] = row[min(x + W + l, n - 1)];
    }
}

HELP T cdf(T d) {
    T t = Div(C(1), C(1) + C(0.2316419) * Abs(d));
    T series = C(0.319381530) + t * (C(-0.356563782) + t * (C(1.781477937)
        + t * (C(-1.821255978) + t * C(1.330274429))));
    T tail = Exp(C(-0.5) * d * d) * (series * t) * C(0.3989422804014327);
    return ifPositive(d, C(1) - tail, tail);
}

KERNEL black_scholes(IN spot, IN strike, IN years, Wide r, Wide v, OUT call, OUT put, int, int) {
    const int i = THREAD * W;
    const Pack s = get(spot + i), x = get(strike + i), t = get(years + i);
    Pack calls, puts;
    FOR(l, N) {
        T width = C(v) * Sqrt(t.at[l]), discounted = x.at[l] * Exp(C(-r) * t.at[l]);
        T d = Div(Log(Div(s.at[l], x.at[l])) + C(r + v * v / 2) * t.at[l], width);
        T first = cdf(d), second = cdf(d - width);
        calls.at[l] = s.at[l] * first - discounted * second;
        puts.at[l] = discounted * (C(1) - second) - s.at[l] * (C(1) - first);
    }
    *(Pack*)(call + i) = calls;
    *(Pack*)(put + i) = puts;
}

KERNEL nbody(IN targets, IN sources, Wide softening, OUT out, int n, int m) {
    T at[P][3], least = C(softening * softening);
    FOR(p, P) FOR(a, 3) at[p][a] = join(targets + a * n + 4 * THREAD + p * L);
    all_pairs<3>(sources, m, out, n, [](T*) {}, [&](const T* s, int p, T* sums) {
        T x = s[0] - at[p][0], y = s[1] - at[p][1], z = s[2] - at[p][2];
        T near = Rsqrt(z * z + (y * y + (x * x + least))), weight = s[3] * near * (near * near);
        sums[0] += weight * x, sums[1] += weight * y, sums[2] += weight * z;
    });
}

KERNEL mri_q(IN voxels, IN samples, OUT out, int n, int m) {
    T at[P][3];
    FOR(p, P) FOR(a, 3) at[p][a] = join(voxels + a * n + 4 * THREAD + p * L);
    const auto turns = [](T* s) { FOR(a, 3) s[a] *= C(6.283185307179586); };
    all_pairs<2>(samples, m, out, n, turns, [&](const T* s, int p, T* sums) {
        T sine, cosine;
        SinCos(s[0] * at[p][0] + s[1] * at[p][1] + s[2] * at[p][2], sine, cosine);
        sums[0] += s[3] * cosine, sums[1] += s[3] * sine;
    });
}

KERNEL coulomb(IN ys, IN xs, IN atoms, OUT out, int n, int m) {
    T x[P], y = spread(ys[4 * THREAD / n]);
    FOR(p, P) x[p] = join(xs + 4 * THREAD % n + p * L);
    all_pairs<1>(atoms, m, out, 0, [](T* s) { s[2] *= s[2]; }, [&](const T* s, int p, T* sums) {
        T dx = x[p] - s[0], dy = y - s[1];
        sums[0] += s[3] * Rsqrt(dx * dx + (dy * dy + s[2]));
    });
}

KERNEL hotspot(IN field, IN source, Wide across, Wide down, Wide sink, OUT out, int n, int) {
    const int i = THREAD * W, y = i / n, x = i % n;
    const Pack up = get(field + max(y - 1, 0) * n + x), fed = get(source + i);
    const Pack under = get(field + min(y + 1, n - 1) * n + x);
    S row[W + 2];
    window<1>(field + y * n, x, n, row);
    Pack next;
    FOR(l, N) {
        T here = join(row + l * L + 1);
        next.at[l] = here + (fed.at[l] - C(sink) * here
            + C(across) * ((join(row + l * L) - here) + (join(row + l * L + 2) - here))
            + C(down) * ((up.at[l] - here) + (under.at[l] - here)));
    }
    *(Pack*)(out + i) = next;
}

KERNEL inverse_kinematics(IN xs, IN ys, OUT shoulder, OUT elbow, int, int) {
    const int i = THREAD * W;
    const Pack x = get(xs + i), y = get(ys + i);
    Pack first, second;
    FOR(l, N) {
        T reach = x.at[l] * x.at[l] + y.at[l] * y.at[l], s, c;
        SinCos(second.at[l] = Acos(Clip(C(2) * reach - C(1))), s, c);
        T height = y.at[l] * (C(0.5) + C(0.5) * c) - C(0.5) * x.at[l] * s;
        first.at[l] = Asin(Clip(Div(height, reach)));
    }
    *(Pack*)(shoulder + i) = first;
    *(Pack*)(elbow + i) = second;
}

KERNEL kmeans(IN points, IN centres, int* __restrict__ labels, int n, int m) {
    __shared__ __align__(16) T tile[256][8];
    for (int j = threadIdx.x; j < m; j += 128) FOR(f, 8) tile[j][f] = spread(centres[f * m + j]);
    T at[P][8], best[P];
    int label[4] = {};
    FOR(p, P) FOR(f, 8) at[p][f] = join(points + f * n + 4 * THREAD + p * L);
    FOR(p, P) best[p] = C(6e4);
    __syncthreads();
    #pragma unroll 4
    for (int j = 0; j < m; j++) FOR(p, P) {
        T distance = (at[p][0] - tile[j][0]) * (at[p][0] - tile[j][0]);
        FOR(f, 7) distance += (at[p][f + 1] - tile[j][f + 1]) * (at[p][f + 1] - tile[j][f + 1]);
        FOR(l, L) if (below(distance, best[p], l)) label[p * L + l] = j;
        best[p] = Min(distance, best[p]);
    }
    ((int4*)labels)[THREAD] = {label[0], label[1], label[2], label[3]};
}

KERNEL bilateral(IN image, Wide sharpness, OUT out, int n, int) {
    const int i = THREAD * W, y = i / n, x = i % n;
    const Pack centre = get(image + i);
    Pack total = centre, weights;
    FOR(l, N) weights.at[l] = C(1);
    FOR(dy, 5) {
        S row[W + 4];
        window<2>(image + min(max(y + dy - 2, 0), n - 1) * n, x, n, row);
        FOR(dx, 5) if (dy != 2 || dx != 2) FOR(l, N) {
            T value = join(row + l * L + dx), step = value - centre.at[l];
            T far = C(((dy - 2) * (dy - 2) + (dx - 2) * (dx - 2)) / 8.0);
            T weight = Exp(C(-sharpness) * (step * step) - far);
            total.at[l] += weight * value, weights.at[l] += weight;
        }
    }
    FOR(l, N) total.at[l] = Div(total.at[l], weights.at[l]);
    *(Pack*)(out + i) = total;
}

KERNEL gaussian_matrix(IN left, IN right, Wide sharpness, OUT out, int n, int) {
    const int i = THREAD * W;
    Pack squares;
    FOR(a, 3) {
        const Pack others = get(right + a * n + i % n);
        FOR(l, N) {
            T step = spread(left[a * n + i / n]) - others.at[l];
            squares.at[l] = a ? squares.at[l] + step * step : step * step;
        }
    }
    FOR(l, N) squares.at[l] = Exp(C(-sharpness) * squares.at[l]);
    *(Pack*)(out + i) = squares;
}
"""

_ALL_PAIRS = {"nbody": 1, "mri_q": 1, "coulomb": 2, "kmeans": 1}  # the place of the sources


def source_for(format: str) -> str:
    stored, computed, size = _TYPES[format]
    head = f"#include <cuda_fp16.h>\ntypedef {stored} S;\ntypedef {computed} T;\n"
    return f"{head}#define BYTES {size}\n{SOURCE}"


@cache
def _module(format: str) -> Any:
    options = "-std=c++17", *["--use_fast_math"] * (format != "fp64")
    return require_cupy().RawModule(code=source_for(format), options=options)


def peer(name: str, format: str, arguments: list[Any], indices: int) -> Callable[[], None]:
    function, wide = _module(format).get_function(name), np.dtype("fd"[format == "fp64"]).type
    sizes = arguments[-1].shape[-1], arguments[_ALL_PAIRS.get(name, 0)].shape[-1]
    given = [wide(each) if isinstance(each, float) else each for each in arguments]
    each = 4 if name in _ALL_PAIRS else 16 // _TYPES[format][2]
    everything = (indices // each // _THREADS,), (_THREADS,), (*given, *map(np.int32, sizes))
    return lambda: function(*everything)
