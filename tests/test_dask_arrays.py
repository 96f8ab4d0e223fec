"""Lazy products and kernels."""

import logging
import tracemalloc

import cloudpickle
import dask.array as da
import numpy as np
import pytest
from distributed import LocalCluster

import hpcmix
from hpcmix.core.arrays import to_host
from tests.products.test_einsum import drawn
from tests.support import exact_errors, relative_error, yardstick


@hpcmix.kernel
def decay(i, x, rate, out):
    out[i] = x[i] * np.exp(-rate * x[i])


@hpcmix.kernel
def series(index, x, terms, total, square):
    total[index] += hpcmix.sum(terms.shape[0], lambda j: terms[j] * x[index])
    square[index] = x[index] ** 2


def chunked(xp, array, chunks):
    return da.from_array(xp.asarray(array), chunks, asarray=False)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((7, 9), (9, 5)),
        ((9,), (9, 5)),
        ((7, 9), (9,)),
        ((9,), (9,)),
        ((3, 1, 4, 9), (5, 9, 2)),
        ((4, 0), (0, 3)),
    ],
)
def test_a_lazy_product_follows_numpy(xp, random, a, b):
    a, b = drawn(random, a, "d"), drawn(random, b, random.choice(list("dDf")))
    for right in chunked(xp, b, 4), xp.asarray(b):
        lazy = hpcmix.matmul(chunked(xp, a, 2), right)
        assert (type(lazy), lazy.shape, lazy.dtype) == (da.Array, (a @ b).shape, (a @ b).dtype)
        assert np.array_equal(to_host(lazy.compute()), a @ b)


@pytest.mark.parametrize(("rtol", "bound"), [(1e-6, "entry"), (1e-9, "norm"), (8e-15, "entry")])
def test_the_tolerance_holds_for_the_whole_product(xp, random, rtol, bound):
    a, b = random.uniform(0.5, 1, (6, 400)), random.uniform(0.5, 1, (400, 5))
    with hpcmix.record() as log:
        lazy = hpcmix.matmul(
            *(chunked(xp, x, 20) for x in (a, b)), rtol=rtol, bound=bound, method="crt"
        )
        assert not log
        found = to_host(lazy.compute(scheduler="sync"))
    assert (exact_errors(a, b, found) / yardstick(a, b, bound)).max() <= rtol
    assert [call.method for call in log] == ["crt"] * 20
    assert max(call.bound for call in log) + 5 * 2.0**-53 <= rtol


def test_a_tolerance_that_the_sums_would_break_is_refused():
    with pytest.raises(hpcmix.AccuracyError, match="adding 50 chunks"):
        hpcmix.matmul(da.ones(100, chunks=2), da.ones(100, chunks=2), rtol=5e-16)


@pytest.mark.parametrize("blocks", [1, 2])
def test_memory_does_not_grow_with_the_inner_size(blocks):
    random = da.random.default_rng(0).random
    a, b = (random(shape, chunks=200) for shape in [(200 * blocks, 30000), (30000, 200 * blocks)])
    hpcmix.matmul(a[:, :400], b[:400]).compute()
    lazy = hpcmix.matmul(a, b)
    tracemalloc.start()
    found = lazy.compute(num_workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (a.nbytes + b.nbytes) / 6
    assert relative_error(found, a.compute() @ b.compute()) < 1e-14


def test_the_plan_of_the_call_reaches_other_processes(random):
    a, x = random.standard_normal((60, 60)), random.random(5000)
    with hpcmix.precision(rtol=1e-5, method="crt", split=hpcmix.Split(fp32=1)):
        product = hpcmix.matmul(da.from_array(a, 30), a)
        decayed = decay(lazy := da.from_array(x, 2000), 0.3, da.empty_like(lazy))
    with hpcmix.private_cluster(LocalCluster, n_workers=1, silence_logs=logging.ERROR) as client:
        product, decayed = client.compute([product, decayed], sync=True)
    assert 1e-12 < relative_error(product, a @ a) < 1e-4
    assert 1e-9 < relative_error(decayed, x * np.exp(-0.3 * x)) < 1e-6


def test_the_plan_around_compute_plays_no_part(random):
    a = random.standard_normal((60, 60))
    product = hpcmix.matmul(da.from_array(a, 30), a, method="crt")
    decayed = decay(da.from_array(a[0], 30), 0, da.empty(60, chunks=30))
    with hpcmix.precision(rtol=1e-3, split=hpcmix.Split(fp32=1)):
        assert relative_error(product.compute(), a @ a) < 1e-14
        assert np.array_equal(decayed.compute(), a[0])


def test_tables_and_enclosed_names_count_as_they_were_at_the_call():
    @hpcmix.kernel
    def scale(i, x, table, out):
        out[i] = x[i] * table[0] * factor

    x, table = da.ones(4, chunks=2), np.zeros(1)
    for factor in 1.0, 2.0, 3.0:
        table[0] = factor + 1
        x = scale(x, table, da.empty_like(x))
    for copy in x, cloudpickle.loads(cloudpickle.dumps(x)):
        assert copy.compute().tolist() == [6 * 24] * 4


def test_a_kernel_leaves_its_results_lazy_and_its_inputs_alone(xp, random):
    x, start = random.random((2, 9, 11))
    total, square = chunked(xp, start, 4).persist(), chunked(xp, 0 * x, 5)
    before = total.copy()
    with hpcmix.record() as log:
        results = series(xp.asarray(x), xp.arange(4.0), total, square=square)
    assert not log
    assert [one.name for one in results] == [total.name, square.name]
    for _ in range(2):
        np.testing.assert_allclose(to_host(total.compute()), start + 6 * x)
    np.testing.assert_allclose(to_host(square.compute()), x**2)
    np.testing.assert_allclose(
        to_host(cloudpickle.loads(cloudpickle.dumps(total)).compute()), start + 6 * x
    )
    assert np.array_equal(to_host(before.compute()), start)
    row = chunked(xp, x[0], 4)
    decay(row, 2, row)
    np.testing.assert_allclose(to_host(row.compute()), x[0] * np.exp(-2 * x[0]))


@pytest.mark.parametrize(
    "value",
    [
        lambda i, x: x[i - 1],
        lambda i, x: x[i] + x[0],
        lambda i, x: x[i] * i,
        lambda i, x: x[i] / x.shape[0],
        lambda i, x: hpcmix.sum(3, lambda j: x[j]),
        lambda i, x: hpcmix.loop(i, lambda j, total: total + 1, 0.0),
    ],
)
def test_a_kernel_that_a_chunks_edge_would_change_is_refused(value):
    @hpcmix.kernel
    def apply(i, x, out):
        out[i] = value(i, x)

    with pytest.raises(hpcmix.InputError, match="must be element-wise"):
        apply(da.ones(9, chunks=4), da.empty(9, chunks=4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: decay(x, 1, np.empty(9)), "must be a Dask array too"),
        (lambda x: decay(x, 1, x[:5]), r"has shape \(9,\), and not \(5,\)"),
        (lambda x: hpcmix.matmul(x[x > 0], x), "unknown size"),
        (lambda x: hpcmix.matmul(x, x[1:]), "inner sizes differ"),
        (lambda x: hpcmix.einsum("i,i", x, x), "is a Dask array"),
    ],
)
def test_misuse_is_refused_before_anything_is_computed(call, message):
    with pytest.raises(hpcmix.InputError, match=message):
        call(da.ones(9, chunks=4))
