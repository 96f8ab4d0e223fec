"""Layouts, `out`, blocking and errors: whatever is asked, the same bits."""

import tracemalloc

import numpy as np
import pytest

import hpcmix
from hpcmix.core.arrays import to_host
from hpcmix.products import blocks
from tests.products.support import EMULATIONS, normal, same, within_contract
from tests.support import U

LAYOUTS = {
    "fortran": lambda xp, x: xp.asfortranarray(x),
    "reversed": lambda xp, x: x[::-1, ::-1].copy()[::-1, ::-1],
    "rows reversed": lambda xp, x: x[::-1].copy()[::-1],
    "strided": lambda xp, x: xp.repeat(xp.repeat(x, 2, 0), 3, 1)[::2, ::3],
    "inset": lambda xp, x: xp.pad(x, 1)[1:-1, 1:-1],
}


@pytest.fixture
def operands(xp, random, parts):
    return (xp.asarray(normal(random, shape, parts)) for shape in ((37, 150), (150, 41)))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("method", [*EMULATIONS, "native"])
def test_layout_does_not_matter(xp, operands, layout, method):
    a, b = operands
    wanted = hpcmix.matmul(a, b, method=method.replace("native", "crt"))
    for x, y in ((layout(xp, a), b), (a, layout(xp, b)), (layout(xp, a), layout(xp, b))):
        for out in (None, layout(xp, xp.full_like(wanted, np.nan))):
            found = hpcmix.matmul(x, y, method=method, out=out)
            assert out is None or found is out
            assert float(abs(found - wanted).max()) <= (1e-13 if method == "native" else 0)
        assert same(x, a)
        assert same(y, b)


def test_gaps_in_a_strided_out_are_left_alone(xp, operands):
    a, b = operands
    whole = xp.full((74, 82), 7, a.dtype)
    hpcmix.matmul(a, b, method="crt", out=whole[::2, ::2])
    assert (whole[1::2] == 7).all()
    assert (whole[:, 1::2] == 7).all()
    for method in (*EMULATIONS, "native"):
        whole[...] = 7
        hpcmix.matmul(a, b, method=method, out=whole[1:38, 1:42])
        whole[1:38, 1:42] = 7
        assert (whole == 7).all()


@pytest.mark.parametrize("method", ["crt", "native"])
def test_a_square_may_overwrite_its_operand(xp, random, method):
    host = random.standard_normal((300, 300))
    x = xp.asarray(host.copy())
    with hpcmix.precision(workspace=5 << 20):
        hpcmix.matmul(x, x, method=method, out=x)
    np.testing.assert_allclose(to_host(x), host @ host, rtol=0, atol=1e-12)


@pytest.mark.parametrize("method", EMULATIONS)
def test_blocks_and_shards_give_the_whole_products_bits(xp, random, parts, method):
    a, b = (xp.asarray(normal(random, s, parts)) for s in ((600, 90), (90, 530)))
    for x, y in ((a, b), (a, a.T), (a, a.T.conj())):
        with hpcmix.precision(method=method, rtol=1e-6), hpcmix.record() as log:
            whole = hpcmix.matmul(x, y)
            with hpcmix.precision(workspace=(2 << 20) * parts**2):
                assert same(hpcmix.matmul(x, y), whole)
            # A mirror image skips other slices than the entry itself would have.
            lower = slice(100 if (parts, method) == (2, "slices") else None)
            assert same(hpcmix.matmul(x[100:400], y)[:, lower], whole[100:400, lower])
        assert len({call.planes for call in log}) == 1


@pytest.mark.parametrize("method", ["crt", "slices", "fp16"])
def test_a_complex_column_of_any_stride(xp, random, method):
    a, b = normal(random, (3, 5), 2), xp.asarray(normal(random, (5, 9), 2))
    for width in range(1, 10):
        column = b[:, :width].copy()[:, :1]
        assert within_contract(xp, a, column, method=method, rtol=5e-3).method == method


@pytest.mark.parametrize(
    ("left", "right", "beta"),
    [((2000, 8), (8, 2000), 0), ((2000, 8), (8, 2000), 1), ((500, 8), (1000, 8, 8), 0)],
)
def test_a_cap_holds_on_the_cpu(random, left, right, beta):
    a, b = random.standard_normal(left), random.standard_normal(right)
    out = np.ones((a @ b).shape)
    tracemalloc.start()
    with hpcmix.record() as log:
        hpcmix.gemm(a, b, beta=beta, out=out, method="crt", rtol=1e-4, workspace=4 << 20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (log[0].method, peak < 16 << 20 < out.nbytes) == ("crt", True)
    assert (abs(out - beta - a @ b) <= 1e-4 * (abs(a) @ abs(b))).all()


def test_blocks_shrink_when_memory_runs_out(random, monkeypatch):
    a, b = random.standard_normal((600, 20)), random.standard_normal((20, 20))
    wanted, sweep, sizes = hpcmix.matmul(a, b, method="crt"), blocks._sweep, []

    def scarce(pair, plan, visit):
        sizes.append(plan.rows)
        if plan.rows > 256:
            raise MemoryError
        sweep(pair, plan, visit)

    monkeypatch.setattr(blocks, "_sweep", scarce)
    assert same(hpcmix.matmul(a, b, method="crt"), wanted)
    assert (sizes[0], sizes[-1]) == (768, 256)


def test_a_narrower_operand_is_promoted_and_emulated(xp, operands):
    a, b = operands
    with hpcmix.record() as log:
        c = hpcmix.matmul(a.real.astype("f4"), b, method="crt")
    assert log[0].method == "crt"
    assert same(c, hpcmix.matmul(a.real.astype("f4").astype(b.dtype), b, method="crt"))


def test_auto_does_not_emulate_on_the_cpu(random):
    a = random.standard_normal((600, 600))
    with hpcmix.record() as log:
        assert same(hpcmix.matmul(a, a, rtol=1e-6), a @ a)
    assert (log[0].method, log[0].bound) == ("native", 602 * U)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: hpcmix.matmul(a, a), r"\(2, 3\) and \(2, 3\)"),
        (
            lambda a: hpcmix.matmul(a, 2.0),
            "b must be a dense array of numbers with an axis, not float",
        ),
        (lambda a: hpcmix.matmul(np.ma.array(a), a.T), "masked"),
        (lambda a: hpcmix.matmul(a, a.T, out=np.empty((3, 3))), r"out is float64 \(3, 3\)"),
        (lambda a: hpcmix.matmul(a, a.T, out=np.empty((2, 2), "f4")), "out is float32"),
        (lambda a: hpcmix.matmul(a, a.T, out=np.broadcast_to(0.0, (2, 2))), "read-only"),
        (lambda a: hpcmix.matmul(a.astype("f4"), a.T.astype("f4"), rtol=1e-9), "float32 at k = 3"),
        (lambda a: hpcmix.matmul(a, a.T, rtol=2), "rtol = 2, but"),
        (lambda a: hpcmix.matmul(a, a.T, workspace=-1), "workspace = -1, but"),
        (lambda a: hpcmix.matmul(a, a.T, workspace=a), r"workspace = an array of shape \(2, 3\)"),
        (lambda a: hpcmix.matmul([a, a], [a.T] * 3), r"\(2, 2, 3\) and \(3, 3, 2\) do not broad"),
        (lambda a: hpcmix.matmul([[1], [1, 2]], a), "a cannot be read as an array"),
        (lambda a: hpcmix.exponent_span(a[0], a), r"a has shape \(3,\), but it must be a matrix"),
        (lambda a: hpcmix.gemm(a, a.T, beta=2), "beta = 2.0 needs an out"),
        (lambda a: hpcmix.gemm(a, a.T, alpha=1j), "alpha = 1j, but the result is float64"),
        (lambda a: hpcmix.gemm(a.astype("f"), a.T.astype("f"), alpha=1e-46), "1e-46, but the res"),
        (lambda a: hpcmix.gemm(a.astype("F"), a.T.astype("f"), alpha=1e40), "is complex64"),
        (lambda a: hpcmix.matmul(a, a.T, rtol=1e-310), "rtol = 1e-310 is below"),
        (lambda a: hpcmix.gemm(a, a.T, alpha=a), "alpha must be a Python or NumPy number"),
        (lambda a: hpcmix.exponent_span(a, a.T * np.inf), "b holds Inf or NaN"),
        (lambda a: hpcmix.exponent_span(a, a.T, 0), "block = 0"),
    ],
)
def test_errors_name_the_values(call, message):
    with pytest.raises(hpcmix.HpcmixError, match=message):
        call(np.ones((2, 3)))


def test_a_workspace_too_small_for_one_block_is_refused(operands):
    with hpcmix.precision(workspace=1000), pytest.raises(hpcmix.InputError, match="1000 bytes"):
        hpcmix.matmul(*operands, method="crt")


class LazilyConjugated:
    """As PyTorch does it: a flag, over memory that is not conjugated."""

    def __init__(self, memory):
        self.memory = memory

    def __array__(self, dtype=None, copy=None):
        return self.memory

    def resolve_conj(self):
        return LazilyConjugated(self.memory.conj())

    def resolve_neg(self):
        return self


def test_a_lazy_conjugate_is_resolved(random):
    a = normal(random, (4, 4), 2)
    assert same(hpcmix.matmul(LazilyConjugated(a), a), a.conj() @ a)
