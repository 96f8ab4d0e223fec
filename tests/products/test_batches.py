"""NumPy's rules for vectors, batches, broadcasting and types."""

import numpy as np
import pytest

import hpcmix
from hpcmix.cli.bench.peak import DevicePeak
from hpcmix.core.arrays import to_host
from hpcmix.products import batches
from hpcmix.products.cpu.backend import CpuBackend
from tests.products.support import normal, same

SHAPES = [
    ((3,), (3,)), ((3,), (3, 4)), ((2, 3), (3,)), ((3,), (5, 3, 4)), ((5, 2, 3), (3,)),
    ((5, 2, 3), (3, 4)), ((2, 3), (5, 3, 4)), ((5, 2, 3), (5, 3, 4)), ((1, 2, 3), (1, 1, 3, 4)),
    ((2, 1, 2, 3), (3, 3, 4)), ((1, 1, 2, 3), (2, 3, 3, 1)), ((2, 3, 1, 3), (1, 3, 4)),
]  # fmt: skip
EMPTY = [((0, 3), (3, 4)), ((3, 0), (0, 4)), ((0,), (0,)), ((0, 2, 3), (3, 4)), ((2, 3), (5, 3, 0))]


@pytest.mark.parametrize(("left", "right"), SHAPES + EMPTY)
@pytest.mark.parametrize("method", ["auto", "crt"])
def test_shapes_follow_numpy(xp, random, monkeypatch, left, right, parts, method):
    monkeypatch.setattr(batches, "_JOINED", 8)
    a, b = ((9 * normal(random, shape, parts)).round() for shape in (left, right))
    wanted, x, y = a @ b, xp.asarray(a), xp.asarray(b)
    out = xp.ones((*wanted.shape, 2), wanted.dtype)[..., 0]
    with hpcmix.record() as log:
        found = hpcmix.matmul(x, y, method=method)
        assert hpcmix.matmul(x, y, method=method, out=out) is out
    for result in (found, out, hpcmix.matmul(x, y, method=method)):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        assert same(result, wanted)
    assert xp is not np or type(found) is type(wanted)
    emulated = method == "crt" and (left, right) in SHAPES
    assert [call.method for call in log] == ["crt" if emulated else "native"] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize(("left", "right"), [((-1,), (-1,)), ((1, -1), (-1,)), ((1, -1), (-1, 1))])
def test_two_vectors_go_to_cublas_with_no_temporary(random, dtype, left, right):
    xp, parts = pytest.importorskip("cupy"), 1 + dtype.isupper()
    a, b = normal(random, (2, 2**20 + 3), parts).round().astype(dtype)
    wanted = a.reshape(left) @ b.reshape(right)
    x, y, out = xp.asarray(a).reshape(left), xp.asarray(b).reshape(right), xp.asarray(0 * wanted)
    with xp.cuda.using_allocator(peak := DevicePeak()):
        results = hpcmix.matmul(x, y), hpcmix.matmul(x, y, out=out)
    assert peak.most < 2**16
    for result in (*results, out):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        assert same(result, wanted)


@pytest.mark.parametrize(
    "types", ["f4 f4", "f2 f4", "i8 i8", "i1 u1", "? ?", "c8 f4", "i4 f4", "c8 f8", "i8 c16"]
)
def test_types_follow_numpy(xp, random, types):
    a, b = (random.integers(0, 9, (3, 3)).astype(dtype) for dtype in types.split())
    with hpcmix.record() as log:
        found = hpcmix.matmul(xp.asarray(a), xp.asarray(b), method="crt")
    assert found.dtype == (a @ b).dtype
    assert same(found, a @ b)
    assert log[0].method == ("crt" if found.dtype.char in "dD" else "native")


def test_a_batchs_record_has_its_worst_bound_and_its_native_share(xp, random):
    a, b = random.standard_normal((2, 4, 10, 10))
    a[1] *= 1e-200
    with hpcmix.record() as log:
        c = hpcmix.matmul(xp.asarray(a), xp.asarray(b), method="crt")
    assert (log[0].method, log[0].native_share, log[0].bound) == ("crt", 0.25, 12 * 2.0**-53)
    np.testing.assert_allclose(to_host(c), a @ b, rtol=1e-10)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("repeated", [False, True], ids=["single", "broadcast"])
def test_one_matrix_against_a_batch_is_converted_once(random, monkeypatch, side, repeated):
    one, many = random.standard_normal((21, 21)), random.standard_normal((1000, 21, 21))
    residues, converted = CpuBackend.residues, []

    def counted(self, rows, *arguments):
        converted.append(len(rows))
        return residues(self, rows, *arguments)

    monkeypatch.setattr(CpuBackend, "residues", counted)
    one = np.broadcast_to(one, many.shape) if repeated else one
    a, b = (one, many) if side == "left" else (many, one)
    found = hpcmix.matmul(a, b, method="crt", rtol=1e-3, bound="norm")
    np.testing.assert_allclose(found, a @ b, atol=0.05)
    assert converted.count(21) == 1
    assert sum(converted) == 21 * 1001


def test_both_sides_may_repeat(xp, random):
    a, b = (xp.broadcast_to(xp.asarray(x), (3, 4, 4)) for x in random.standard_normal((2, 4, 4)))
    for method in ("auto", "crt"):
        found = hpcmix.matmul(a, b, method=method)
        np.testing.assert_allclose(to_host(found), to_host(a) @ to_host(b), atol=1e-14)
