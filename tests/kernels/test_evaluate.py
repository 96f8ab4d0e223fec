"""The CPU's short cuts, at sizes and in layouts that take each of them."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

import hpcmix
from hpcmix import Split
from hpcmix.core.formats import rounded
from hpcmix.kernels import fused
from tests.kernels.support import narrowed, run, same_numbers

LAYOUTS = {
    "C": lambda a: a,
    "F": np.asfortranarray,
    "gaps": lambda a: np.repeat(a[::-1], 2, -1)[::-1, ..., ::2],
}
layouts = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)

SUBSCRIPTS = {
    "shifted": lambda y, x: (y - 2, x + 3),
    "far outside": lambda y, x: (y + 999, x - 999),
    "transposed": lambda y, x: (x + 0, y + 0),
    "reversed": lambda y, x: (200 - y, 150 - x),
    "spaced": lambda y, x: (2 * y, x * 3 - 5),
    "diagonal": lambda y, x: (y - 1, y + 1),
    "periodic": lambda y, x: ((y + 7) % 211, (x - 1) % 190),
    "chosen rows": lambda y, x: (y * y % 300 - 9, x),
    "chosen columns": lambda y, x: (y, x // 2 - 1),
    "bounded": lambda y, x: (np.minimum(y + 1, 180), np.maximum(0, x)),
    "mixed": lambda y, x: (y + x, y - x),
    "wrapping": lambda y, x: (y * 2**62, x + (2**63 - 5)),
    "one row": lambda y, x: (3, x + 1),
}
SHAPE = 211, 190
SPLITS = Split(), Split(fp32=0.4, order="scattered"), Split(fp32=0.4)


@layouts
@pytest.mark.parametrize("name", SUBSCRIPTS)
def test_any_subscripts_load_and_add_where_numpys_do(random, name, layout):
    @hpcmix.kernel
    def both(index, x, loaded, totals):
        loaded[index] = x[SUBSCRIPTS[name](*index)]
        hpcmix.atomic_add(totals, SUBSCRIPTS[name](*index), x[index])

    x, at = random.integers(99, size=SHAPE).astype(float), SUBSCRIPTS[name](*np.indices(SHAPE))
    rows, columns = np.broadcast_arrays(*at)
    inside = (rows >= 0) & (rows < SHAPE[0]) & (columns >= 0) & (columns < SHAPE[1])
    wanted = np.bincount((rows * SHAPE[1] + columns)[inside], x[inside], x.size).reshape(SHAPE)
    for split in SPLITS:
        loaded, totals = layout(np.zeros(SHAPE)), layout(np.zeros(SHAPE))
        both.using(split)(layout(x), loaded, totals)
        same_numbers(loaded, x[rows.clip(0, SHAPE[0] - 1), columns.clip(0, SHAPE[1] - 1)])
        same_numbers(totals, wanted)


@layouts
@pytest.mark.parametrize("shape", [(3, 40_000), (37, 41, 43), (2, 3, 5, 2100), (70_000, 1)])
def test_each_index_runs_once_in_its_blocks_format(shape, layout):
    @hpcmix.kernel
    def grow(index, x):
        x[index] += 1 / 3

    split = Split(fp32=0.3, fp16=0.3)
    grow.using(split)(x := layout(np.zeros(shape)))
    thirds = np.array([float(rounded(1 / 3, name)) for name in ("fp64", "fp32", "fp16")])
    same_numbers(x.ravel(), thirds[split.codes(-(-x.size // 1024))].repeat(1024)[: x.size])


@pytest.mark.parametrize("split", SPLITS)
def test_an_integer_that_all_indices_share_wraps_when_stored(split):
    @hpcmix.kernel
    def shared(i, x, own, shifted, scattered):
        own[i] = shifted[i + 0] = scattered[i * i] = x[0] + 1

    outs = np.zeros((3, 9000), np.int8)
    shared.using(split)(np.array([299]), *outs)
    assert outs[:2].min() == outs.max() == outs[2, 4] == 300 - 256


@layouts
@pytest.mark.parametrize("format", ["fp64", "fp32"])
def test_a_traced_power_of_a_half_is_no_square_root(format, layout):
    @hpcmix.kernel
    def raised(index, x, powers, out):
        out[index] = x[index] ** powers[index[0]]

    x = layout(np.tile([-np.inf, -0.0, -4, 4], (2, 3000)))
    narrowed(raised, format)(x, np.full(2, 0.5), found := np.zeros_like(x))
    same_numbers(found, np.tile([np.inf, 0, np.nan, 2], (2, 3000)))
    assert not np.signbit(found[:, 1::4]).any()


def test_what_was_loaded_outlasts_a_store():
    @hpcmix.kernel
    def swap(i, x, y):
        x[i], y[i] = y[i], x[i]

    x, y = np.zeros(9), np.ones(9)
    swap(x, y)
    assert (x.tolist(), y.tolist()) == ([1] * 9, [0] * 9)


@layouts
@pytest.mark.parametrize("format", ["fp64", "fp32"])
@pytest.mark.parametrize(("n", "m"), [(1, 40_000), (5, 700), (300, 300), (9000, 9), (1100, 260)])
def test_sums_keep_their_order(random, n, m, format, layout):
    @hpcmix.kernel
    def rows(i, x, out):
        out[i] = hpcmix.sum(x.shape[1], lambda j: x[i, j])

    x = rounded(random.standard_normal((n, m)), format)
    runs = np.split(x, range(256, m, 256) if format == "fp32" else [], axis=1)
    wanted = sum(each.cumsum(1)[:, -1].astype(float) for each in runs)
    narrowed(rows, format)(layout(x), found := np.zeros(n))
    same_numbers(found, rounded(wanted, format))


@pytest.fixture(params=["as found", "no BLAS", "emulated"])
def fusing(request, monkeypatch):
    if request.param != "as found":
        monkeypatch.setattr(fused, "_axpy_fuses", lambda _: False)
    if request.param == "emulated":
        monkeypatch.setattr(fused, "_complex_fuses", lambda _: False)


def exactly_fused(a, b, c):
    return float(Fraction(a) * Fraction(b) + Fraction(c))


@pytest.mark.usefixtures("fusing")
@pytest.mark.parametrize("n", [1, 2, 77, 9001])
def test_chains_of_products_round_once_each(random, n):
    @hpcmix.kernel
    def chain(i, x, y, scale, out):
        first = x[i] * y[i] + 0.1
        out[0, i] = x[i] * scale + (y[i] * y[i] + (scale * y[i] + first))
        out[1, i] = first
        out[2, i] = hpcmix.sum(5, lambda j: x[i] * y[0 * i + j])
        out[3, i] = hpcmix.sum(5, lambda j: x[i] * y[j + 0])

    x, y = random.standard_normal((2, n))
    found = run(np, chain, x, y, 0.7, np.zeros((4, n)))
    for i in {*random.integers(n, size=60), n - 1}:
        first = total = exactly_fused(x[i], y[i], 0.1)
        for a, b in (0.7, y[i]), (y[i], y[i]), (x[i], 0.7):
            total = exactly_fused(a, b, total)
        dot = 0.0
        for factor in y.take(range(5), mode="clip"):
            dot = exactly_fused(x[i], factor, dot)
        assert found[:, i].tolist() == [total, first, dot, dot]


@pytest.mark.parametrize(("format", "tiny"), [("fp64", 2.0**-52), ("fp32", 2.0**-23)])
@pytest.mark.parametrize("shape", [(1, 1), (5, 205)])
def test_a_tile_of_one_index_rounds_once(shape, format, tiny):
    @hpcmix.kernel
    def scaled(index, x, y, out):
        out[index] = x[index] * y[index[1]] - 1

    x, y = np.full(shape, 1 + tiny), np.full(shape[1], 1 - tiny)
    split = Split.of_blocks(["fp16"] * (x.size // 1024) + [format])
    assert run(np, scaled.using(split), x, y, 0 * x)[-1, -1] == -tiny * tiny


@pytest.mark.usefixtures("fusing")
@pytest.mark.parametrize("format", ["fp64", "fp32"])
@pytest.mark.parametrize("scale", [0.0, -0.0, 1.0, -2.0, np.inf, np.nan])
@np.errstate(invalid="ignore")
def test_a_scaled_sum_keeps_infinities_and_the_signs_of_zeros(scale, format):
    @hpcmix.kernel
    def axpy(i, x, scale, y):
        y[i] += scale * x[i]

    special = [0.0, -0.0, 1, -2, np.inf, -np.inf, np.nan]
    x, y = np.tile(np.reshape(np.meshgrid(special, special), (2, -1)), 25)
    found, wanted = run(np, narrowed(axpy, format), x, scale, y), y + scale * x
    same_numbers(found, wanted)
    same_numbers(np.signbit(found[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize("format", ["fp64", "fp32", "fp16"])
def test_a_few_long_loops_go_on_after_the_rest_have_finished(random, format):
    @hpcmix.kernel
    def uneven(index, counts, x, out, visits):
        def term(j):
            hpcmix.atomic_add(visits, index, 1)
            return x[index] * hpcmix.sum(j % 3, lambda _: 1.0)

        out[index] = hpcmix.sum(counts[index], term) + hpcmix.loop(
            counts[index], lambda j, v: np.maximum(v, j), index[1]
        )

    counts = (600 * random.random((70, 50)) ** 40).astype(int) - 1
    x, out, visits = random.integers(1, 4, counts.shape), np.zeros(counts.shape), 0 * counts
    narrowed(uneven, format, "fast")(counts, x.astype(float), out, visits)
    turns = counts.clip(0)
    same_numbers(visits, turns)
    same_numbers(out, x * (turns - (turns % 3 > 0)) + np.maximum(turns - 1, np.arange(50)))


@pytest.mark.parametrize("format", ["fp32", "fp16", "bf16"])
def test_what_all_indices_share_is_computed_as_each_would(format):
    def function(v):
        return np.exp(v) * np.log(v) + v**-0.5 + np.sin(v) ** v

    @hpcmix.kernel
    def shared(i, x, out):
        out[i] = function(x[0])

    @hpcmix.kernel
    def own(i, x, out):
        out[i] = function(x[i])

    x = np.full(3, 1.3)
    found = (run(np, narrowed(each, format, "approximate"), x, 0 * x) for each in (shared, own))
    same_numbers(*found)


@layouts
def test_a_call_needs_little_memory_beside_its_arrays(random, layout):
    @hpcmix.kernel
    def mixed(index, x, at, out):
        y, column = index
        out[index] = x[y - 1, column] * x[at[y], column + 1] + x[at[y], column]

    x, at = layout(random.random((1500, 1500))), random.integers(1500, size=1500)
    mixed(x, at, out := np.empty_like(x))
    tracemalloc.start()
    mixed(x, at, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
