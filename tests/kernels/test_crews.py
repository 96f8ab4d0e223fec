"""Long loops over an index's own data, which a GPU shares among a crew of threads."""

import numpy as np
import pytest

import hpcmix
from hpcmix.core.arrays import to_host
from hpcmix.core.split import BLOCK
from tests.kernels.support import narrowed, run, same_numbers
from tests.kernels.test_rewrites import attempted


@hpcmix.kernel
def row_sums(i, x, out):
    out[i] = hpcmix.sum(x.shape[1], lambda j: x[i, j])


@hpcmix.kernel
def add_product(i, x, out):
    out[i] += hpcmix.sum(x.shape[1], lambda j: x[i, j] * x[0, j])


@hpcmix.kernel
def variance(i, x, out):
    mean = hpcmix.sum(x.shape[1], lambda j: x[i, j]) / x.shape[1]
    out[i] = hpcmix.sum(x.shape[1], lambda j: (x[i, j] - mean) ** 2) / x.shape[1]


@hpcmix.kernel
def largest(i, x, out):
    out[i] = hpcmix.loop(x.shape[1], lambda j, most: np.maximum(most, abs(x[i, j])), 0.0)


@hpcmix.kernel
def balance(i, x, out):
    moment, count = hpcmix.sum(x.shape[1], lambda j: (j * x[i, j], x[i, j] > 0))
    out[i] = moment + count


@hpcmix.kernel(over="x")
def count_heavy_rows(index, x, out):
    i, j = index
    heavy = hpcmix.sum(x.shape[1], lambda k: x[i, k] * x[0, j]) > 0
    hpcmix.atomic_add(out, 0, heavy)


@hpcmix.kernel
def rereading(i, x, out):
    out[i] = 2.0
    out[i] = hpcmix.sum(x.shape[1], lambda j: x[i, j] * out[i] + 1)


@hpcmix.kernel
def recurrent(i, x, out):
    out[i] = hpcmix.loop(x.shape[1], lambda j, last: abs(last - x[i, j]), 0.0)


@hpcmix.kernel
def moments(i, x, out):
    out[i] = sum(hpcmix.sum(x.shape[1], lambda j: tuple(x[i, j] + n for n in range(5))))


@hpcmix.kernel(over="x")
def narrow_total(index, x, out):
    hpcmix.atomic_add(out, 0, hpcmix.sum(x.shape[1], lambda j: x[index[0], j]))


SHARED = {
    row_sums: lambda x: x.sum(1),
    add_product: lambda x: 1 + x @ x[0],
    variance: lambda x: x.var(1),
    largest: lambda x: abs(x).max(1),
    balance: lambda x: x @ np.arange(x.shape[1]) + (x > 0).sum(1),
}
shared = pytest.mark.parametrize("kernel", SHARED, ids=lambda kernel: kernel.__name__)


def has_crews(kernel, *args):
    return "CREW = 1;" not in kernel.source(*args)


@shared
@pytest.mark.parametrize("shape", [(1, 64), (5, 777), (9001, 131), (20_003, 70)], ids=str)
@pytest.mark.parametrize("order", "CF")
def test_rows_of_any_size_and_order(xp, random, kernel, shape, order):
    x, out = np.asarray(random.standard_normal(shape), order=order), np.ones(shape[0])
    assert has_crews(kernel, x, out)
    np.testing.assert_allclose(run(xp, kernel, x, out), SHARED[kernel](x), atol=1e-9)


@shared
@pytest.mark.gpu
@pytest.mark.parametrize("format", ["fp64", "fp32", "fp16", "bf16"])
@pytest.mark.parametrize(("math", "rows"), [("accurate", 70), ("fast", 70), ("fast", 17_001)])
def test_a_crew_gives_the_bits_of_one_thread(random, kernel, format, math, rows):
    xp, kernel = pytest.importorskip("cupy"), narrowed(kernel, format, math)
    x, out = random.standard_normal((rows, 531)), np.ones(rows)
    alone = kernel.using(threads=64)
    assert (has_crews(kernel, x, out), has_crews(alone, x, out)) == (True, False)
    same_numbers(run(xp, kernel, x, out), run(xp, alone, x, out))


@pytest.mark.parametrize("dtype", ["?", "i1", "i8", "f2", "f4"])
def test_any_storage_and_stride(xp, random, dtype):
    x = random.integers(0, 4, (40, 601)).astype(dtype)
    there, out = xp.asarray(x)[::-3, ::2], xp.zeros(14)
    assert has_crews(row_sums, there, out)
    row_sums(there, out)
    same_numbers(to_host(out), x[::-3, ::2].sum(1, dtype=float))


@pytest.mark.parametrize(
    "variant", [{"split": hpcmix.Split(fp32=1)}, {"bits": 8}, {"fuse": (2,)}], ids=str
)
def test_a_tuned_variant_is_bounded(xp, random, variant):
    x = random.uniform(1, 2, (20_000, 100))
    there, out = xp.asarray(x), xp.zeros(len(x))
    given = hpcmix.prepare(there) if "bits" in variant else there
    bound = attempted(row_sums, given, out, metric="l2", **variant)
    assert 0 < np.linalg.norm(to_host(out) - x.sum(1)) / np.linalg.norm(x.sum(1)) <= bound < 0.1


def test_each_block_of_a_scattered_split_is_done_once(xp, random):
    x = random.integers(-3, 4, (5 * BLOCK + 9, 130)).astype(float)
    kernel = add_product.using(hpcmix.Split(fp32=0.5, order="scattered"))
    same_numbers(run(xp, kernel, x, np.ones(len(x))), SHARED[add_product](x))


def test_a_crew_adds_to_a_total_once(xp, random):
    x, out = random.integers(-3, 4, (3, 150)).astype(float), np.zeros(1, int)
    assert has_crews(count_heavy_rows, x, out)
    assert run(xp, count_heavy_rows, x, out) == (np.outer(x.sum(1), x[0]) > 0).sum()


@pytest.mark.parametrize(
    ("kernel", "x"),
    [
        (rereading, np.ones((9, 300))),
        (recurrent, np.ones((9, 300))),
        (row_sums, np.ones((9, 8))),
        (row_sums, np.ones((300, 40_000)).T),
        (moments, np.ones((9, 300))),
        (narrow_total, np.ones((9, 300))),
    ],
    ids=["rereading", "recurrent", "short", "many columns", "many terms", "total in FP32"],
)
def test_other_loops_keep_a_thread_each(kernel, x):
    assert not has_crews(kernel, x, np.ones(len(x), "f"))


def test_too_many_indices_for_a_grid_of_crews_keep_a_thread_each():
    @hpcmix.kernel(over="pairs")
    def count_near(index, pairs, x, out):
        near = hpcmix.sum(64, lambda k: x[index[0], k] * x[index[1], k]) > 0
        hpcmix.atomic_add(out, 0, near)

    for n, wanted in {2**10: True, 2**17: False}.items():
        assert (
            has_crews(count_near, np.broadcast_to(0.0, (n, n)), np.empty((n, 64)), np.ones(1))
            == wanted
        )


@shared
@pytest.mark.parametrize("format", ["fp64", "fp32", "bf16"])
def test_they_compile_with_their_terms_in_shared_memory(kernel, format):
    from tests.kernels.test_compile import ptx

    assert "ld.shared" in ptx(kernel, (np.ones((9, 300)), np.ones(9)), format)
