"""Layouts, `out`, blocking and errors: whatever is asked, the same bits."""

import numpy as np
import pytest

import hpcmix
from hpcmix.core.arrays import to_host
from hpcmix.products import crt
from tests.support import U

LAYOUTS = {
    "fortran": lambda xp, x: xp.asfortranarray(x),
    "reversed": lambda xp, x: x[::-1, ::-1].copy()[::-1, ::-1],
    "rows reversed": lambda xp, x: x[::-1].copy()[::-1],
    "strided": lambda xp, x: xp.repeat(xp.repeat(x, 2, 0), 3, 1)[::2, ::3],
    "inset": lambda xp, x: xp.pad(x, 1)[1:-1, 1:-1],
}


@pytest.fixture
def operands(xp, random):
    return (xp.asarray(random.standard_normal(shape)) for shape in ((37, 150), (150, 41)))


def same(x, y):
    return np.array_equal(to_host(x), to_host(y))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("method", ["crt", "native"])
def test_layout_does_not_matter(xp, operands, layout, method):
    a, b = operands
    wanted = hpcmix.matmul(a, b, method="crt")
    for x, y in ((layout(xp, a), b), (a, layout(xp, b)), (layout(xp, a), layout(xp, b))):
        for out in (None, layout(xp, xp.full_like(wanted, np.nan))):
            found = hpcmix.matmul(x, y, method=method, out=out)
            assert out is None or found is out
            assert float(abs(found - wanted).max()) <= (0 if method == "crt" else 1e-13)
        assert same(x, a)
        assert same(y, b)


def test_gaps_in_a_strided_out_are_left_alone(xp, operands):
    a, b = operands
    whole = xp.full((74, 82), 7.0)
    hpcmix.matmul(a, b, method="crt", out=whole[::2, ::2])
    assert (whole[1::2] == 7).all()
    assert (whole[:, 1::2] == 7).all()


@pytest.mark.parametrize("method", ["crt", "native"])
def test_a_square_may_overwrite_its_operand(xp, random, method):
    host = random.standard_normal((300, 300))
    x = xp.asarray(host.copy())
    with hpcmix.precision(workspace=5 << 20):
        hpcmix.matmul(x, x, method=method, out=x)
    np.testing.assert_allclose(to_host(x), host @ host, rtol=0, atol=1e-12)


@pytest.mark.parametrize("n", [1, 70, 300])
def test_the_symmetric_shortcut_gives_the_general_products_bits(xp, random, n):
    a = xp.asarray(random.standard_normal((n, n)))
    s = a + a.T
    for x, y in ((a, a.T), (a.T, a), (s, s)):
        with hpcmix.record() as log:
            assert same(hpcmix.matmul(x, y, method="crt"), hpcmix.matmul(x, y.copy(), method="crt"))
        assert [call.symmetric for call in log] == [True, False]
    if n > 1:
        s[-1, -2] += 1e-9
        with hpcmix.record() as log:
            hpcmix.matmul(s, s, method="crt")
        assert not log[0].symmetric


@pytest.mark.parametrize("shape", [(1, 5), (5, 1), (70, 33)])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_native_symmetric_product_is_exactly_symmetric(xp, random, layout, shape):
    host = random.standard_normal(shape)
    a = layout(xp, xp.asarray(host))
    c = hpcmix.matmul(a, a.T, method="native", out=xp.full((len(a), len(a)), np.nan))
    assert same(c, c.T)
    np.testing.assert_allclose(to_host(c), host @ host.T, rtol=0, atol=1e-13)


def test_blocks_and_shards_give_the_whole_products_bits(xp, random):
    a, b = (xp.asarray(random.standard_normal(s)) for s in ((600, 90), (90, 530)))
    for x, y in ((a, b), (a, a.T)):
        with hpcmix.precision(method="crt", rtol=1e-6), hpcmix.record() as log:
            whole = hpcmix.matmul(x, y)
            with hpcmix.precision(workspace=2 << 20):
                assert same(hpcmix.matmul(x, y), whole)
            assert same(hpcmix.matmul(x[100:400], y), whole[100:400])
        assert len({call.planes for call in log}) == 1


def test_blocks_shrink_when_memory_runs_out(random, monkeypatch):
    a, b = random.standard_normal((600, 20)), random.standard_normal((20, 20))
    wanted, emulate, sizes = hpcmix.matmul(a, b, method="crt"), crt._emulate_blocks, []

    def scarce(backend, left, right, planes, size, out):
        sizes.append(size)
        if size > 256:
            raise MemoryError
        emulate(backend, left, right, planes, size, out)

    monkeypatch.setattr(crt, "_emulate_blocks", scarce)
    assert same(hpcmix.matmul(a, b, method="crt"), wanted)
    assert sizes == [768, 512, 256]


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [((0, 3), (3, 4), "f8"), ((3, 0), (0, 4), "f8"), ((3,), (3, 4), "f8"), ((2, 3), (3,), "f8"),
     ((3,), (3,), "f8"), ((5, 2, 3), (3, 4), "f8"), ((2, 3), (3, 4), "f4"), ((2, 3), (3, 4), "i8"),
     ((2, 3), (3, 4), "c16")],
)  # fmt: skip
def test_other_shapes_and_types_are_native(xp, random, left, right, dtype):
    a, b = (random.integers(-9, 9, shape).astype(dtype) for shape in (left, right))
    out = xp.ones_like(xp.asarray(a @ b))
    with hpcmix.record() as log:
        assert same(hpcmix.matmul(xp.asarray(a), xp.asarray(b), method="crt", out=out), a @ b)
    assert log[0].method == "native"


def test_a_narrower_operand_is_promoted_and_emulated(xp, operands):
    a, b = operands
    with hpcmix.record() as log:
        c = hpcmix.matmul(a.astype("f4"), b, method="crt")
    assert log[0].method == "crt"
    assert same(c, hpcmix.matmul(a.astype("f4").astype("f8"), b, method="crt"))


def test_auto_is_native_on_the_cpu(random):
    a = random.standard_normal((600, 600))
    with hpcmix.record() as log:
        assert same(hpcmix.matmul(a, a, rtol=1e-3), a @ a)
    assert (log[0].method, log[0].bound) == ("native", 602 * U)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: hpcmix.matmul(a, a), r"\(2, 3\) and \(2, 3\)"),
        (lambda a: hpcmix.matmul(a, 2.0), "b must be a dense array of numbers, not float"),
        (lambda a: hpcmix.matmul(np.ma.array(a), a.T), "masked"),
        (lambda a: hpcmix.matmul(a, a.T, out=np.empty((3, 3))), r"out is float64 \(3, 3\)"),
        (lambda a: hpcmix.matmul(a, a.T, out=np.empty((2, 2), "f4")), "out is float32"),
        (lambda a: hpcmix.matmul(a, a.T, out=np.broadcast_to(0.0, (2, 2))), "read-only"),
        (lambda a: hpcmix.matmul(a.astype("f4"), a.T.astype("f4"), rtol=1e-9), "float32 at k = 3"),
    ],
)
def test_errors_name_the_values(call, message):
    with pytest.raises(hpcmix.HpcmixError, match=message):
        call(np.ones((2, 3)))


def test_a_workspace_too_small_for_one_block_is_refused(operands):
    with hpcmix.precision(workspace=1000), pytest.raises(hpcmix.InputError, match="1000 bytes"):
        hpcmix.matmul(*operands, method="crt")
