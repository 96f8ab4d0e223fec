import pickle

import numpy as np
import pytest

import hpcmix
from hpcmix.core.devices import require_cupy
from hpcmix.products import product
from hpcmix.products.choice import Request, outlook
from hpcmix.products.formats.crt import Crt, crt_ladder
from hpcmix.products.formats.slices import Halves, Magnitudes, slices_ladder
from hpcmix.products.route import backend_of
from hpcmix.products.shape import Shape, Symmetry
from tests.products.gpu.agreement import plain_kernels_agree, products_agree, spans_agree
from tests.products.support import normal, same
from tests.support import U, python, succeeded

pytestmark = pytest.mark.gpu


@pytest.fixture
def cp():
    yield require_cupy()
    require_cupy().get_default_memory_pool().free_all_blocks()


@pytest.fixture
def backend():
    return backend_of(0)


@pytest.fixture
def peak(cp, backend):
    """The bytes that a fresh pool has taken from the device, once its rates are known."""
    assert backend.rates
    pool = cp.cuda.MemoryPool()
    with cp.cuda.using_allocator(pool.malloc):
        yield pool.total_bytes


def close(c, a, b):
    return bool((abs(c - a @ b) <= 32 * U * (abs(a) @ abs(b))).all())


@pytest.mark.parametrize("scheme", [*crt_ladder(1), *crt_ladder(2)], ids=str)
def test_every_count_of_moduli_and_level_gives_the_cpus_bits(backend, scheme):
    for levels in range(scheme.most_levels + 1):
        products_agree(backend, Crt(scheme.count, scheme.parts, levels), 270, 130, 530)
    products_agree(backend, scheme, 270, 270, 140, Symmetry(3 - 2 * scheme.parts), "FC")


@pytest.mark.parametrize(
    "form",
    [
        *slices_ladder(1),
        *slices_ladder(2)[::5],
        *(f(1, p) for f in (Halves, Magnitudes) for p in (1, 2)),
    ],
    ids=str,
)
def test_every_count_of_slices_gives_the_cpus_bits(backend, form):
    products_agree(backend, form, 270, 130, 300)


def test_the_other_kernels_agree_with_the_cpu(backend, parts):
    spans_agree(backend, parts)
    plain_kernels_agree(backend, parts)


def test_the_portable_product_gives_the_same_bits(backend, monkeypatch):
    monkeypatch.setattr("hpcmix.products.gpu.stages.HOPPER", None)
    products_agree(backend, Crt(14, 1, 1), 530, 300, 700)
    products_agree(backend, Crt(15, 2), 300, 300, 200, Symmetry.HERMITIAN)
    products_agree(backend, slices_ladder(1)[7], 270, 130, 300)


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("pair", [(-128, -128), (-128, 127), (-1, -1)])
def test_the_worst_residues_do_not_overflow_a_long_sum(cp, backend, monkeypatch, pair, portable):
    if portable:
        monkeypatch.setattr("hpcmix.products.gpu.stages.HOPPER", None)
    left, right = (cp.full((20, 1, 1025, 256, 128), value, np.int8) for value in pair)
    x, y = (value % 256 if backend._hopper else value for value in pair)
    basis, shape = Crt(20, 1).basis, Shape(256, 256, 1025 * 128)
    found = backend.multiply_residues(left, right, basis, shape, slice(0, 20), None).get()
    assert (found == (x * y * shape.k % np.array(basis.moduli))[:, None, None]).all()


def test_auto_emulates_large_products_and_leaves_thin_ones(cp):
    a, b = cp.random.RandomState(0).standard_normal((2, 8192, 8192))
    with hpcmix.record() as log:
        c = hpcmix.matmul(a, b)
        again = hpcmix.matmul(a, b)
        hpcmix.matmul(a[:8], b)
        hpcmix.matmul(a, b, rtol=1e-2)
    assert [call.planes for call in log] == [14, 14, 0, 0]
    assert [call.method for call in log[2:]] == ["native", "fp16"]
    assert 1e-4 < pickle.loads(pickle.dumps(log[1])).seconds == log[1].seconds
    assert cp.array_equal(c, again)
    assert close(c, a, b)


@pytest.mark.parametrize(("m", "k"), [(9, 9), (300, 3000), (2100, 300), (3000, 40), (12000, 64)])
def test_thin_and_small_gram_matrices_are_exactly_symmetric(cp, random, parts, m, k):
    a, b = cp.asarray(normal(random, (2, m, k), parts))
    for other in (a.T, a.conj().T, b.T):
        assert close(hpcmix.matmul(a, other)[::7], a[::7], other)
    for turn in (lambda x: x.T, lambda x: x.conj().T)[:parts]:
        c = hpcmix.matmul(a, turn(a))
        assert cp.array_equal(c, turn(c))


def test_auto_takes_strassen_levels_and_they_change_no_bit(cp):
    a, b = cp.random.RandomState(0).standard_normal((2, 16001, 16001))
    with hpcmix.record() as log:
        c = hpcmix.matmul(a, b)
        strip = hpcmix.matmul(a[-300:], b, method="crt")
    assert log[0].levels > log[1].levels == 0
    assert cp.array_equal(c[-300:], strip)
    assert close(c[::16], a[::16], b)


@pytest.mark.parametrize("method", ["crt", "slices"])
def test_the_last_rows_of_more_than_2_to_the_31_entries_are_right(cp, random, method):
    a, b = random.standard_normal((46_500, 64)), random.standard_normal((64, 46_500))
    if cp.cuda.Device().mem_info[0] < 40e9:
        pytest.skip("needs 40 GB of GPU memory")
    c = hpcmix.matmul(cp.asarray(a), cp.asarray(b), method=method, rtol=1e-5)[-3:].get()
    assert (abs(c - a[-3:] @ b) <= 1e-5 * (abs(a[-3:]) @ abs(b))).all()


def test_the_peak_stays_flat_under_a_cap(cp, random, peak):
    a, b, c = cp.random.RandomState(0).standard_normal((3, 4000, 4000))
    hpcmix.matmul(a[:9], b, method="crt", out=c[:9])
    before = peak()
    with hpcmix.precision(workspace=256 << 20, method="crt"), hpcmix.record() as log:
        for m, n, k in random.integers(1, 4000, (200, 3)):
            hpcmix.matmul(a[:m, :k], b[:k, :n], out=c[:m, :n])
    assert {call.method for call in log} == {"crt"}
    assert peak() - before < 1.4 * (256 << 20)
    assert close(c[:m, :n], a[:m, :k], b[:k, :n])


@pytest.mark.parametrize(("method", "free"), [("crt", 100 << 20), ("slices", 400 << 20)])
def test_a_product_too_large_for_free_memory_is_blocked(cp, method, free):
    a, b, c = cp.random.RandomState(0).standard_normal((3, 4096, 4096))
    wanted, pool = hpcmix.matmul(a, b, method=method), cp.cuda.MemoryPool()
    pool.set_limit(free)
    with cp.cuda.using_allocator(pool.malloc), hpcmix.record() as log:
        hpcmix.matmul(a, b, method=method, out=c)
        hpcmix.gemm(a, b, beta=1, method=method, out=c)
    assert [call.method for call in log] == [method] * 2
    assert cp.array_equal(c, 2 * wanted)


@pytest.mark.parametrize("shape", [(64, 4000), (500, 64, 8)])
def test_results_larger_than_a_workspace_array_pass_through_it(cp, shape):
    random = cp.random.RandomState(0)
    a, b = random.standard_normal((4000, 64)), random.standard_normal(shape)
    out = cp.zeros((a @ b).shape)
    with hpcmix.precision(method="crt", workspace=cp.empty(32 << 20, "B")), hpcmix.record() as log:
        hpcmix.gemm(a, b, beta=b.ndim == 2, out=out)
    assert log[0].method == "crt"
    assert close(out, a, b)


def test_prepared_planes_outlast_their_readers_in_other_streams(cp):
    a, b = cp.random.RandomState(0).standard_normal((2, 4096, 4096))
    prepared, other = hpcmix.prepare(a), cp.cuda.Stream(non_blocking=True)
    with hpcmix.precision(method="slices"):
        wanted = (prepared @ b).get()
        with other:
            found = prepared @ b
        hpcmix.matmul(prepared, b[:, :8], method="crt")
        assert other.done
    assert same(found, wanted)


@pytest.mark.parametrize("method", ["crt", "slices", "fp16"])
def test_a_head_start_changes_no_bit_and_no_kept_planes(cp, random, monkeypatch, method):
    a, other, x = (random.standard_normal(shape) for shape in ((300, 500), (200, 500), (500, 70)))
    spiked, begun, real = x.copy(), [], product.head_start
    spiked[0] = 1e5
    monkeypatch.setattr(product, "head_start", lambda *given: noted(real(*given)))

    def noted(finish):
        begun.append(finish is not None)
        return finish

    first, second = hpcmix.prepare(cp.asarray(a)), hpcmix.prepare(cp.asarray(other))
    turns = [(first, a, x)] * 3 + [(second, other, x)] + [(first, a, y) for y in (spiked, x, x)]
    accuracy = {"rtol": 1e-2, "bound": "norm"} if method == "fp16" else {"rtol": 1e-10}
    with hpcmix.precision(method=method, **accuracy):
        for kept, plain, block in turns:
            found, wanted = (kept @ cp.asarray(block)).get(), hpcmix.matmul(plain, block)
            summing = 1e-4 * (method == "fp16") * abs(wanted).max()  # a CPU's order differs
            assert abs(found - wanted).max() <= summing
    assert begun[-6:-2] == [True, True, False, True]


@pytest.mark.parametrize("method", ["auto", "crt"])
def test_one_matrix_is_never_copied_for_a_batch(cp, peak, method):
    random = cp.random.RandomState(0)
    one, many = random.standard_normal((2000, 2000)), random.standard_normal((1000, 2000, 2))
    for a in (one, cp.broadcast_to(one, (1000, 2000, 2000))):
        assert close(hpcmix.matmul(a, many, method=method)[-1], one, many[-1])
    assert peak() < 20 * one.nbytes


def test_a_gpu_too_full_to_measure_stays_native(cp, tmp_path, monkeypatch):
    from hpcmix.products.gpu.device import GpuBackend

    monkeypatch.setenv("HPCMIX_CACHE", str(tmp_path))
    backend, pool = GpuBackend(0), cp.cuda.MemoryPool()
    pool.set_limit(1 << 20)
    with cp.cuda.using_allocator(pool.malloc):
        request = Request(None, "entry", "auto", None, firm=False, sync=True)
        assert outlook(backend, Shape(8192, 8192, 8192), request).native
    assert not list(tmp_path.iterdir())


def test_work_follows_the_current_stream(cp, random):
    host = random.standard_normal((600, 600))
    wanted = hpcmix.matmul(host, host, method="crt")
    with cp.cuda.Stream(non_blocking=True):
        a, busy = cp.zeros((600, 600)), cp.ones((4096, 4096))
        source = cp.asarray(host)
        busy @ busy
        a += source
        assert np.array_equal(hpcmix.matmul(a, a, method="crt").get(), wanted)


def test_a_tensor_that_is_lazily_conjugated_and_still_being_written(cp, random):
    torch = pytest.importorskip("torch")
    host = normal(random, (300, 300), 2)
    wanted = hpcmix.matmul(host.conj(), host, method="crt")
    source, busy = torch.asarray(host, device="cuda"), torch.ones(8192, 8192, device="cuda")
    hpcmix.matmul(source, source, method="crt")
    with torch.cuda.stream(torch.cuda.Stream()):
        a = torch.zeros_like(source)
        busy @ busy
        a += source
        assert same(hpcmix.matmul(a.conj(), a, method="crt").cpu().numpy(), wanted)


@pytest.mark.parametrize("method", ["auto", "crt", "slices"])
def test_a_captured_graph_decides_afresh_at_each_launch(cp, random, parts, method):
    host = normal(random, (2, 700, 700), parts)
    (a, b), out = cp.asarray(host), cp.empty_like(cp.asarray(host[0]))
    workspace, stream = cp.empty(48 << 20, "B"), cp.cuda.Stream(non_blocking=True)
    cp.cuda.Device().synchronize()
    with stream, hpcmix.record() as log:
        stream.begin_capture()
        hpcmix.matmul(a, b, out=out, method=method, sync=False, workspace=workspace)
        graph = stream.end_capture()
        seen = []
        for factor in (1, 2.0**-600, 2.0**600):
            a[5] *= factor
            bystanders = [cp.ones(size) for size in (3, 700, 4200, 700 * 700)]
            graph.launch()
            assert close(out, a, b)
            assert all((each == 1).all() for each in bystanders)
            seen.append(log[0].method)
    emulated = method.replace("auto", "native")
    assert seen == [emulated, "native", emulated]


def test_without_sync_the_host_never_waits(cp):
    a, b, out = cp.random.RandomState(0).standard_normal((3, 600, 600))
    busy, stream = cp.ones((8192, 8192)), cp.cuda.Stream(non_blocking=True)
    with stream, hpcmix.precision(sync=False, workspace=cp.empty(64 << 20, "B"), method="slices"):
        for _ in range(2):
            cp.cuda.Device().synchronize()
            for _ in range(20):
                busy @ busy
            hpcmix.matmul(a, b, out=out)
            waited = stream.done
        assert not waited
        assert close(out, a, b)


@pytest.mark.parametrize(
    ("workspace", "message"),
    [
        (lambda cp, a: None, "allocated beforehand, not workspace = None"),
        (lambda cp, a: cp.empty(999, "B"), "workspace = 999 bytes is too small"),
        (lambda cp, a: a, "workspace overlaps a"),
    ],
)
def test_a_workspace_that_cannot_serve_is_named(cp, workspace, message):
    a = cp.ones((300, 300))
    with pytest.raises(hpcmix.InputError, match=message):
        hpcmix.matmul(a, a, method="slices", sync=False, workspace=workspace(cp, a))


_UNDER_EMULATION = """
import cupy as cp, hpcmix
a, b = cp.random.RandomState(0).standard_normal((2, 2048, 2048))
exact = hpcmix.matmul(a, b, method="crt")
print(float(abs(a @ b - exact).max()))
with hpcmix.precision(method="native"):
    for c, wanted in (
        (hpcmix.matmul(a, b), exact),
        (hpcmix.matmul(a, b, out=cp.empty_like(a).T), exact),
        (hpcmix.matmul(a[0], b), exact[0]),
        (hpcmix.matmul(a, b[:, 0]), exact[:, 0]),
        (hpcmix.matmul(a.reshape(2, 1024, 2048), b), exact.reshape(2, 1024, 2048)),
        (hpcmix.matmul(cp.stack([a, a]), cp.stack([b, b])), exact),
        (hpcmix.gemm(a, b, alpha=2) / 2, exact),
        (hpcmix.matmul(a, a.T), hpcmix.matmul(a, a.T, method="crt")),
    ):
        print(float(abs(c - wanted).max()))
"""


def test_native_is_native_whatever_cublas_is_told():
    told = {
        "CUBLAS_EMULATE_DOUBLE_PRECISION": "1",
        "CUBLAS_EMULATION_STRATEGY": "eager",
        "CUBLAS_FIXEDPOINT_EMULATION_MANTISSA_BIT_COUNT": "20",
    }
    theirs, *ours = map(float, succeeded(python("-c", _UNDER_EMULATION, env=told)).stdout.split())
    if theirs < 1e-9:
        pytest.skip("this cuBLAS does not emulate")
    assert max(ours) < 1e-10


def test_the_plan_moves_the_work_but_not_the_result(cp, random):
    a = random.standard_normal((50, 50))
    with hpcmix.record() as log:
        with hpcmix.precision(device="gpu", method="crt"):
            from_gpu = hpcmix.matmul(a, a)
        with hpcmix.precision(device="cpu", method="crt"):
            from_cpu = hpcmix.matmul(cp.asarray(a), cp.asarray(a))
    assert [call.device for call in log] == ["gpu", "cpu"]
    assert np.array_equal(from_gpu, from_cpu.get())
    with pytest.raises(hpcmix.InputError, match="a is on the host, but b is on GPU 0"):
        hpcmix.matmul(a, cp.asarray(a))
