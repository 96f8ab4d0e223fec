"""Each row of the table, on each device, against NumPy and exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.special

import hpcmix
from hpcmix.core.devices import require_cupy
from hpcmix.core.formats import DTYPES, rounded
from hpcmix.kernels.operations import OPERATIONS
from tests.kernels.support import NARROW, applying, narrowed, run, same_numbers

FORMATS = ["fp64", *NARROW]
PUBLIC = [
    *(name for name in OPERATIONS if not name.endswith("_") and name not in ("where", "rsqrt")),
    *("greater", "greater_equal", "logical_and", "logical_or", "logical_xor", "logical_not"),
    *("fabs", "square", "sign", "isnan", "isinf", "isfinite", "invert", "positive"),
]
SPECIAL = [0.0, 1, -1, 0.5, 2.5, -3, np.inf, -np.inf, np.nan]


def by_name(name):
    ufunc = getattr(np, name, None) or getattr(scipy.special, name)
    return lambda x, y: ufunc(*(x, y)[: ufunc.nin])


def takes(name, kind):
    ufunc = getattr(np, name, None) or getattr(scipy.special, name)
    return any(types.startswith(kind * ufunc.nin) for types in ufunc.types)


def operands(random, format):
    """Every 16-bit value, or else a spread of sizes, and every pair of special ones."""
    if DTYPES[format].itemsize == 2:
        x = np.arange(2**16, dtype="u2").view(DTYPES[format])
    else:
        x = rounded(random.standard_normal(9000) * np.exp(2 * random.standard_normal(9000)), format)
    grid = rounded(np.meshgrid(SPECIAL, SPECIAL), format).reshape(2, -1)
    return np.concatenate([x, grid[0]]), np.concatenate([random.permutation(x), grid[1]])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", [name for name in PUBLIC if takes(name, "d")])
@np.errstate(all="ignore")
def test_real_operations_are_within_their_ulps(xp, random, name, format):
    function, (x, y) = by_name(name), operands(random, format)
    found = run(xp, narrowed(applying(function), format), x, y, np.zeros_like(x))
    inner = np.float64 if format == "fp64" or name != "floor_divide" else np.float32
    if name.startswith("erf"):  # SciPy's lose digits in their tails
        function = np.vectorize(lambda x, _: getattr(math, name)(x))
    wanted = rounded(function(x.astype(inner), y.astype(inner)), format)
    rough = name == "erf" or (format != "fp64" and name in ("sin", "cos", "exp", "tanh"))
    exact = xp is np and not rough
    ulps = OPERATIONS[name].ulps if name in OPERATIONS and not exact else 0
    if not ulps:
        return same_numbers(found, wanted)
    same_numbers(np.isnan(found), np.isnan(wanted))
    steps = [
        each[~np.isnan(wanted)].view(f"i{x.itemsize}").astype(object) for each in (found, wanted)
    ]
    assert abs(steps[0] - steps[1]).max() <= (1 if x.itemsize == 2 else ulps)


@pytest.mark.parametrize("dtype", ["i2", "i8"])
@pytest.mark.parametrize("name", [name for name in PUBLIC if takes(name, "l")])
@np.errstate(all="ignore")
def test_integers_are_numpys_in_64_bits_in_any_block(xp, name, dtype):
    ends = np.iinfo(dtype)
    x, y = np.array(np.meshgrid(*[[ends.min, -7, -1, 0, 1, 3, 63, 64, ends.max]] * 2), dtype)
    y = y.clip(0) if name == "power" else y
    found = run(xp, narrowed(applying(by_name(name)), "bf16"), x, y, np.zeros(x.shape, int))
    wanted = (
        x if name in ("floor", "ceil", "trunc") else by_name(name)(x.astype(int), y.astype(int))
    )
    np.testing.assert_array_equal(found, wanted)


def test_whole_powers(xp):
    x, y = np.array([3, 1, -1, -1, 0]), np.array([-2, -5, -3, -2, 2])
    kernel = applying(lambda x, y: x**35 + np.round(x) ** y)
    assert run(xp, kernel, x, y, np.zeros(5, int)).tolist() == [3**35, 2, -2, 0, 0]


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 7, -1, -4, 0.5, -0.5, -1.5, 2.0, 0.3, -32])
def test_powers(xp, random, exponent):
    x = random.uniform(0.5, 2, 99)
    found = run(xp, applying(lambda x, _: x**exponent), x, x.copy(), np.zeros(99))
    np.testing.assert_allclose(found, x**exponent, rtol=1e-15)


def test_quotients_keep_their_range_and_their_sign(xp):
    x, y = np.array([30000.0, -0.0, 0.0]), np.array([20000.0, 2, -2])
    found = run(xp, narrowed(applying(np.divide), "fp16", "approximate"), x, y, np.zeros(3))
    assert found[0] == 1.5
    assert np.signbit(run(xp, applying(np.floor_divide), x, y, np.zeros(3))[1:]).all()


def nearest(exact, format):
    """Of the three values around a first guess, the closest, and on a tie the even one."""
    guess = rounded([float(exact)], format)
    bits = guess.view(f"u{guess.itemsize}")
    around = np.concatenate([bits - 1, bits, bits + 1])
    finite = [(v, b) for v, b in zip(around.view(guess.dtype).astype(float), around, strict=True)]
    finite = [(value, bits) for value, bits in finite if np.isfinite(value)]
    return min(finite, key=lambda one: (abs(Fraction(one[0]) - exact), one[1] % 2))[0]


@pytest.mark.parametrize("format", FORMATS)
@np.errstate(all="ignore")
def test_a_product_and_a_sum_round_once(xp, random, format):
    @hpcmix.kernel
    def fused(i, a, b, c, out):
        out[i] = a[i] * b[i] + c[i]

    places = (
        np.finfo("d").nmant if format == "fp64" else {"fp32": 23, "fp16": 10, "bf16": 7}[format]
    )
    a, b, c = rounded(random.standard_normal((3, 900)), format).astype(float)
    c[:200] = -a[:200] * b[:200]
    a[200:500], b[200:500] = 1.5, 1 + (2 * random.integers(0, 9, 300) + 1) * 2.0**-places  # ties
    c[200:500] *= 2.0 ** -(20 if format == "fp16" else 100)
    if format == "fp64":
        a[500:600], c[500:600] = a[500:600] * 1e-310, c[500:600] * 1e-310
        a[600:700], b[600:700] = a[600:700] * 1e305, b[600:700] * 1e-305
    a, b, c = rounded([a, b, c], format)
    exact = (Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in np.array([a, b, c], float).T)
    found = run(xp, narrowed(fused, format), a, b, c, np.zeros(900))
    np.testing.assert_array_equal(found, [nearest(value, format) for value in exact])
    special = np.array(np.meshgrid(*[SPECIAL] * 3)).reshape(3, -1)
    found = run(xp, narrowed(fused, format), *special, np.zeros(special.shape[1]))
    np.testing.assert_array_equal(found, special[0] * special[1] + special[2])


@pytest.mark.parametrize("target", DTYPES)
@np.errstate(all="ignore")
def test_every_format_converts_to_every_other(xp, random, target):
    from hpcmix.kernels.moving import copied

    for source, dtype in DTYPES.items():
        x = np.arange(256, dtype="u1").view(dtype) if dtype.itemsize == 1 else None
        x = operands(random, source)[0] if x is None else x
        for part in (x, x[1:]):
            there = copied(x, xp is not np)[len(x) - len(part) :]
            found = copied(hpcmix.convert(there, target), gpu=False)
            same_numbers(found, rounded(part.astype(float), target))


# The most that each differs from the truth: relative, or else absolute where the truth is under 1.
FAST = {
    "exp": (np.exp, (-80, 80), 6e-6, False),
    "log": (np.log, (1e-3, 1e3), 4e-7, True),
    "reciprocal": (np.reciprocal, (-1e3, 1e3), 2e-7, False),
    "sqrt": (np.sqrt, (0, 1e3), 2e-7, False),
    "rsqrt": (lambda x: 1 / np.sqrt(x), (0, 1e3), 2e-7, False),
    "sin": (np.sin, (-1e5, 1e5), 8e-7, True),
    "cos": (np.cos, (-1e5, 1e5), 8e-7, True),
}


@pytest.mark.parametrize("name", FAST)
def test_fast_functions(xp, random, name):
    function, ends, most, absolute = FAST[name]
    x = random.uniform(*ends, 50_000).astype("f4")
    kernel = narrowed(applying(lambda x, _: function(x)), "fp32", "fast")
    assert "_approx(v" in kernel.source(x, x, np.zeros_like(x), compute="fp32", math="fast")
    found, wanted = run(xp, kernel, x, x, np.zeros_like(x)), function(x.astype(float))
    assert (abs(found - wanted) / np.maximum(abs(wanted), absolute)).max() <= most


@pytest.mark.gpu
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("math", ["accurate", "approximate"])
def test_basic_arithmetic_has_the_same_bits_on_both_devices(random, format, math):
    @hpcmix.kernel
    def basic(i, x, y, scale, out):
        def term(j):
            step = x[i] - y[j] * scale
            return np.where((step > 0) & (y[j] < 1), step * step, -abs(step)), step * y[j]

        a, b = hpcmix.sum(y.shape[0], term)
        out[i] = a * 0.1 - b + hpcmix.loop(3, lambda j, v: v * x[i] - j, 0.5)

    arguments = random.standard_normal(3001), random.standard_normal(777), 0.3, np.zeros(3001)
    kernel = narrowed(basic, format, math)
    wanted = run(np, kernel, *arguments)
    for width in (1, 2, 8):
        same_numbers(run(require_cupy(), kernel.using(width=width), *arguments), wanted)
