"""The helpers that generated kernels call. They need no CUDA headers."""

from string import Template

LOOKAHEAD = 512

_COMMON = r"""
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

#define EACH(count) _Pragma("unroll") for (int l = 0; l < count; l++)
#define HELPER __device__ __forceinline__
#define INF __longlong_as_double(0x7FF0000000000000)
#define NAN_ __longlong_as_double(0x7FF8000000000000)

// Two narrow values share a word. So do two truth values, as a mask.
HELPER u32 pack(u16 low, u16 high) { return __byte_perm(low, high, 0x5410); }
HELPER u16 pack(u8 low, u8 high) { return low | high << 8; }
HELPER u16 part(u32 pair, int at) { return pair >> 16 * at; }
HELPER u8 part(u16 pair, int at) { return pair >> 8 * at; }
HELPER u32 to_mask(bool low, bool high) { return (low ? 0xFFFF : 0) | (high ? 0xFFFF0000 : 0); }
HELPER bool from_mask(u32 mask, int at) { return mask & 1 << 16 * at; }
HELPER u32 choose(u32 mask, u32 a, u32 b) { return mask & a | ~mask & b; }
HELPER u32 shift_up(u32 a, u32 n) { return (a & (0xFFFF >> n % 16) * 0x10001u) << n % 16; }
HELPER u32 shift_down(u32 a, u32 n) { return a >> n % 16 & (0xFFFF >> n % 16) * 0x10001u; }
constexpr u32 SIGNS = 0x80008000;

template <int BYTES, int N> struct Pair { typedef u16 Type; };
template <int N> struct Pair<2, N> { typedef u32 Type; };
template <int BYTES> struct Pair<BYTES, 1> { typedef u8 Type; };
template <> struct Pair<2, 1> { typedef u8 Type; };
template <class T, int N> union alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
    T at[N];
    typename Pair<sizeof(T), N>::Type pairs[(N + 1) / 2];
};

// The list holds the first blocks of runs of 2^shift. A thread can do nothing until it knows its
// block, so later ones are drawn into the nearest cache. The list is padded for that. The last
// check only keeps that load alive.
struct Place {
    u32 block, later = 0;
    HELPER Place(const u32* listed, u32 at, u32 shift) : block(at) {
        if (!listed) return;
        block = __ldg(listed + (at >> shift)) + (at & (1u << shift) - 1);
        if (!shift && threadIdx.x < 32) later = __ldg(listed + at + LOOKAHEAD - 8 * threadIdx.x);
    }
    HELPER ~Place() { if (later == ~0u) __trap(); }
};

HELPER u32 quotient(u32 n, u32 magic, int shift) { return __umulhi(2 * n, magic) >> shift; }
HELPER u64 quotient(u64 n, u64 magic, int shift) { return __umul64hi(2 * n, magic) >> shift; }

template <class T, class I> HELPER I clamp(T at, I size) {
    typedef decltype(at + size) Both;
    return max(min((Both)at, (Both)size - 1), (Both)0);
}
template <class T, class I> HELPER bool inside(T at, I size) {
    return sizeof(at + size) == 4 ? (u32)at < (u32)size : (u64)at < (u64)size;
}
// Bytes are moved as words, and parted and joined by hand: the compiler takes twice as long.
template <int N, class T> HELPER Vector<T, N> whole(const T* at) {
    if constexpr (sizeof(T) == 1 && N >= 4) {
        const auto words = *(const Vector<u32, N / 4>*)at;
        Vector<T, N> all;
        EACH(N) {
            const u32 byte = __byte_perm(words.at[l / 4], 0, 0x4440 + l % 4);
            __builtin_assume(byte < 256);
            all.at[l] = byte;
        }
        return all;
    } else return *(const Vector<T, N>*)at;
}
template <int N, class T> HELPER auto joined(Vector<T, N> all) {
    if constexpr (sizeof(T) == 1 && N >= 4) {
        const auto two = [&](int l) { return __byte_perm(all.at[l], all.at[l + 1], 0x40); };
        Vector<u32, N / 4> words;
        EACH(N / 4) words.at[l] = __byte_perm(two(4 * l), two(4 * l + 2), 0x5410);
        EACH(N / 4) asm volatile("" : "+r"(words.at[l]));  // or each store would join its own
        return words;
    } else return all;
}

template <int N, bool RAGGED, class T, class I>
HELPER Vector<T, N> load(const T* row, I first, I size) {
    if (!RAGGED || first + N <= size) return whole<N>(row + first);
    Vector<T, N> some;
    EACH(N) some.at[l] = row[clamp(first + l, size)];
    return some;
}
template <bool RAGGED, int N, class T, class I>
HELPER void store(bool wanted, T* row, I first, I size, Vector<T, N> all) {
    auto ready = joined(all);
    if (!wanted) return;
    if (!RAGGED || first + N <= size) *(decltype(ready)*)(row + first) = ready;
    else EACH(N) if (first + l < size) row[first + l] = all.at[l];
}
template <int N, class T, class Row, class I>
HELPER T near(Vector<T, N> loaded, Row row, I first, I size, int shift) {
    return shift >= 0 && shift < N ? loaded.at[shift & N - 1] : row[clamp(first + shift, size)];
}
// Each value goes to a run of entries, as far as there is room.
template <int RUN, int N, class T, class I>
HELPER void fill(bool wanted, T* at, i64 step, I room, Vector<T, N> some) {
    Vector<T, RUN * N> all;
    EACH(RUN * N) all.at[l] = some.at[l / RUN];
    auto ready = joined(all);
    if (!wanted) return;
    if (step == 1 && room >= RUN * N && (u64)at % alignof(decltype(ready)) == 0)
        *(decltype(ready)*)at = ready;
    else EACH(N) {
        #pragma unroll 1
        for (int n = l * RUN; n < l * RUN + RUN && n < room; n++) at[n * step] = some.at[l];
    }
}

// A row whose entries are packed, several to a byte.
template <int BITS> struct Codes {
    const u8* bytes;
    template <class I> HELPER u8 operator[](I at) const {
        return bytes[at / (8u / BITS)] >> at % (8u / BITS) * BITS & (1 << BITS) - 1;
    }
};
template <int N, bool RAGGED, int BITS, class I>
HELPER Vector<u8, N> load(Codes<BITS> row, I first, I size) {
    Vector<u8, N> some;
    if constexpr (N * BITS >= 8) if (!RAGGED || first + N <= size) {
        const auto bytes = whole<N * BITS / 8>(row.bytes + first / (8u / BITS));
        EACH(N) some.at[l] = Codes<BITS>{bytes.at}[l];
        return some;
    }
    EACH(N) some.at[l] = row[clamp(first + l, size)];
    return some;
}

template <class T> HELPER void add_to(T* total, T more) { atomicAdd(total, more); }
HELPER void add_to(i64* total, i64 more) { atomicAdd((u64*)total, (u64)more); }

// A thread block's own totals. A warp's lanes use different copies, and so different banks. Shared
// memory adds integers in 32 bits only, so the carries of unsigned ones go to the array at once.
template <class T, class Kept, int COPIES, int ENTRIES> struct Table {
    Kept kept[COPIES * (ENTRIES + 1)];  // a spare entry is quicker than a branch
    // With one copy, entries that are 32 apart are moved to different banks.
    HELPER Kept* place(int at) { return kept + (COPIES > 1 ? at * COPIES : at ^ at >> 5 & 31); }
    HELPER void clear(int entries, int threads) {
        for (int at = threadIdx.x; at < entries; at += threads)
            EACH(COPIES) place(at)[(at + l) % COPIES] = 0;
        __syncthreads();
    }
    HELPER void add(bool wanted, T* array, int at, T more) {
        if (!wanted && (Kept(0.5) != 0 || Kept(-1) > 0)) return;
        Kept* mine = (wanted ? place(at) : kept + COPIES * ENTRIES) + threadIdx.x % COPIES;
        const Kept old = atomicAdd(mine, (Kept)more);
        if constexpr (sizeof(T) > sizeof(Kept) && Kept(-1) > 0)
            if (const u64 high = (u64)more + old >> 32) add_to(array + at, (T)(high << 32));
    }
    HELPER void flush(T* array, int entries, int threads) {
        __syncthreads();
        for (int at = threadIdx.x; at < entries; at += threads) {
            T total = 0;
            EACH(COPIES) total += place(at)[(at + l) % COPIES];
            if (total != 0) add_to(array + at, total);
        }
    }
};

template <class T> HELPER T sum_of_warp(T mine) {
    EACH(5) mine += __shfl_xor_sync(~0u, mine, 1 << l);
    return mine;
}
// The first thread gets the total.
template <int THREADS, class T> HELPER T sum_of_threads(T mine) {
    __shared__ T warps[THREADS / 32];
    mine = sum_of_warp(mine);
    __syncthreads();
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = mine;
    __syncthreads();
    if (threadIdx.x == 0) EACH(THREADS / 32 - 1) mine += warps[l + 1];
    return mine;
}

// NumPy's meanings.
template <class T> HELPER i64 to_int(T x) { return x == x ? (i64)x : (i64)(1ull << 63); }
HELPER double minimum(double a, double b) { return a < b || a != a ? a : b; }
HELPER double maximum(double a, double b) { return a > b || a != a ? a : b; }
template <class T> HELPER T left_shift(T a, T n) { return (u64)n < 64 ? (u64)a << n : 0; }
template <class T> HELPER T right_shift(T a, T n) { return (i64)a >> ((u64)n < 64 ? n : 63); }
template <class T> HELPER T whole_fmod(T a, T b) { return b == 0 || b == -1 ? 0 : a % b; }
HELPER i64 whole_power(i64 base, i64 n) {
    if (n < 0) return base == 1 || base == -1 ? (n & 1 ? base : 1) : 0;
    u64 power = 1;
    for (u64 square = base; n; n /= 2, square *= square) if (n & 1) power *= square;
    return power;
}
template <class T> HELPER T modulo(T a, T b) {
    if constexpr (T(0.5) == 0) {
        T rest = whole_fmod(a, b);
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    } else {
        T rest = fmod(a, b);
        return rest == 0 ? copysign(T(0), b) : (rest < 0) != (b < 0) ? rest + b : rest;
    }
}
template <class T> HELPER T floor_divide(T a, T b) {
    if constexpr (T(0.5) == 0) {
        return b == 0 ? 0 : b == -1 ? T(0 - (u64)a) : a / b - (a % b != 0 && (a < 0) != (b < 0));
    } else {
        T rest = fmod(a, b), near = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
        if (b == 0 || near == 0) return b == 0 ? a / b : copysign(near, a / b);
        return floor(near) + (near - floor(near) > T(0.5));
    }
}
"""

_INSTRUCTIONS = r"""
#define ONE(Out, name, In, code, out, in) \
    HELPER Out name(In a) { Out r; asm(code " %0, %1;" : "=" out(r) : in(a)); return r; }
#define TWO(Out, name, In, code, out, in) \
    HELPER Out name(In a, In b) { \
        Out r; asm(code " %0, %1, %2;" : "=" out(r) : in(a), in(b)); return r; }
#define APPROX(name) ONE(float, name##_approx, float, #name ".approx.ftz.f32", "f", "f")

APPROX(rcp) APPROX(sqrt) APPROX(rsqrt) APPROX(ex2) APPROX(lg2) APPROX(sin) APPROX(cos)
TWO(float, minimum, float, "min.NaN.f32", "f", "f")
TWO(float, maximum, float, "max.NaN.f32", "f", "f")
"""

_HALVES = Template(r"""
TWO(u32, reversed_$format, float, "cvt.rn.$pair.f32", "r", "f")
HELPER u32 to_$format(float low, float high) { return reversed_$format(high, low); }
HELPER float from_$format(u32 pair, int at) { $widen }
HELPER u32 fma_$pair(u32 a, u32 b, u32 c) {
    asm("fma.rn.$pair %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}
ONE(u32, neg_$pair, u32, "neg.$pair", "r", "r")
ONE(u32, abs_$pair, u32, "abs.$pair", "r", "r")
TWO(u32, min_$pair, u32, "min.NaN.$pair", "r", "r")
TWO(u32, max_$pair, u32, "max.NaN.$pair", "r", "r")
#if __CUDA_ARCH__ >= $since
TWO(u32, add_$pair, u32, "add.rn.$pair", "r", "r")
TWO(u32, sub_$pair, u32, "sub.rn.$pair", "r", "r")
TWO(u32, mul_$pair, u32, "mul.rn.$pair", "r", "r")
#define COMPARE(name, code, sign) TWO(u32, name##_$pair, u32, "set." code ".u32.$pair", "r", "r")
#else
HELPER u32 add_$pair(u32 a, u32 b) { return fma_$pair(a, to_$format(1, 1), b); }
HELPER u32 sub_$pair(u32 a, u32 b) { return add_$pair(a, b ^ SIGNS); }
HELPER u32 mul_$pair(u32 a, u32 b) { return fma_$pair(a, b, SIGNS); }
#define COMPARE(name, code, sign) HELPER u32 name##_$pair(u32 a, u32 b) { return to_mask( \
    from_$format(a, 0) sign from_$format(b, 0), from_$format(a, 1) sign from_$format(b, 1)); }
#endif
COMPARE(less, "lt", <) COMPARE(less_equal, "le", <=)
COMPARE(equal, "eq", ==) COMPARE(not_equal, "neu", !=)
#undef COMPARE
""")

# The hardware saturates, which would hide an overflow.
_BYTES = Template(r"""
ONE(u32, from_$format, u16, "cvt.rn.f16x2.${format}x2", "r", "h")
TWO(u16, saturated_$format, float, "cvt.rn.satfinite.${format}x2.f32", "h", "f")
HELPER u16 to_$format(float low, float high) {
    return saturated_$format(high, low) + (fabsf(low) $beyond) + 256 * (fabsf(high) $beyond);
}
""")

_FOR_FORMAT = {
    "fp16": _HALVES.substitute(
        format="fp16",
        pair="f16x2",
        since=800,
        widen='float r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(part(pair, at))); return r;',
    ),
    "bf16": _HALVES.substitute(
        format="bf16",
        pair="bf16x2",
        since=900,
        widen="return __uint_as_float(at ? pair & 0xFFFF0000 : pair << 16);",
    ),
    "e4m3": _BYTES.substitute(format="e4m3", beyond="> 464"),
    "e5m2": _BYTES.substitute(format="e5m2", beyond=">= 61440"),
}

PAIRS = {"fp16": "f16x2", "bf16": "bf16x2"}


def prelude(types: set[str]) -> str:
    formats = "".join(text for name, text in _FOR_FORMAT.items() if name in types)
    return f"constexpr int LOOKAHEAD = {LOOKAHEAD};{_COMMON}{_INSTRUCTIONS}{formats}"
