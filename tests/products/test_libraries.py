"""PyTorch's and JAX's arrays, SciPy's and CuPy's operators, and host arrays on a GPU."""

import os
from importlib import import_module

import numpy as np
import pytest

import hpcmix
from hpcmix.core.arrays import address, to_host
from hpcmix.core.foreign import adopt
from hpcmix.core.transfer import moved
from hpcmix.products import offload
from tests.products.support import normal
from tests.support import relative_error, yardstick

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@hpcmix.kernel
def double(i, x, out):
    out[i] = 2 * x[i]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    module = pytest.importorskip("jax")
    with module.enable_x64():
        yield module


@pytest.fixture(params=["torch", "jax"])
def theirs(request, device):
    """Makes an array of that library, on the device."""
    module = request.getfixturevalue(request.param)
    if request.param == "jax":
        return lambda array: module.device_put(array, module.devices(device)[0])
    return lambda array: module.tensor(array, device="cuda" if device == "gpu" else "cpu")


def test_every_function_gives_the_same_type_back(theirs, device, random, parts):
    a, b = normal(random, (2, 40, 40), parts)
    h, (x, y) = a + a.conj().T, map(theirs, (a, b))
    with hpcmix.record() as log:
        pairs = [
            (hpcmix.matmul(x, y.T, method="crt"), a @ b.T),
            (hpcmix.matmul(x[0], y[0]), a[0] @ b[0]),
            (hpcmix.prepare(x) @ y, a @ b),
            (hpcmix.gemm(x, y, alpha=2), 2 * a @ b),
            (hpcmix.einsum("ij,kl->ljki", x[:3, :4], y), np.einsum("ij,kl->ljki", a[:3, :4], b)),
            (hpcmix.tensordot(x, y), np.tensordot(a, b)),
            (hpcmix.solve(x, y[0]), np.linalg.solve(a, b[0])),
            (hpcmix.eigs(theirs(h), 3)[0], np.linalg.eigvalsh(h)[:3]),
        ]
    for found, wanted in pairs:
        assert (type(found), found.device, found.shape) == (type(x), x.device, wanted.shape)
        assert relative_error(to_host(adopt("found", found)), wanted) < 1e-11
    assert (log[0].method, {call.device for call in log}) == ("crt", {device})


def test_a_tensor_is_read_and_written_in_place(torch, device, random):
    a = torch.tensor(random.standard_normal((9, 9)), device="cuda" if device == "gpu" else "cpu")
    assert address(adopt("a", a.T)) == a.data_ptr()
    out, wanted = torch.zeros_like(a), a @ a
    assert hpcmix.matmul(a, a, out=out.T).data_ptr() == out.data_ptr()
    double(out[0], out[0])
    wanted[:, 0] *= 2
    torch.testing.assert_close(out.T, wanted)


def test_gradients_are_refused_and_never_go_stale(torch):
    weights, x = torch.ones(3, 3, requires_grad=True), torch.ones(3, 3)
    for call in hpcmix.matmul, hpcmix.solve, hpcmix.tensordot, lambda a, b: double(a[0], b[0]):
        with pytest.raises(hpcmix.InputError, match="needs gradients"):
            call(weights, x)
    loss = (weights * x).sum()
    hpcmix.matmul(x, x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_lazy_conjugate_is_read_but_never_written(torch, random):
    a = torch.tensor(normal(random, (4, 4), 2))
    torch.testing.assert_close(hpcmix.matmul(a.conj(), a), a.conj() @ a)
    with pytest.raises(hpcmix.InputError, match="lazy conjugate"):
        hpcmix.matmul(a, a, out=torch.empty_like(a).conj())
    with pytest.raises(hpcmix.InputError, match="lazy conjugate"):
        double(a.real[0], a.conj().imag[1])


def test_jax_arrays_are_never_written_or_narrowed(jax, device):
    x = jax.device_put(np.ones((3, 3), "f"), jax.devices(device)[0])
    for call in lambda: hpcmix.matmul(x, x, out=x), lambda: double(x[0], x[1]):
        with pytest.raises(hpcmix.InputError, match=r"cannot be changed|read-only"):
            call()
    with jax.enable_x64(False), pytest.raises(hpcmix.InputError, match="jax_enable_x64"):
        hpcmix.matmul(x, adopt("x", x).astype(float))


@pytest.mark.gpu
def test_work_on_tensors_is_queued_in_their_stream(torch):
    a = torch.ones(1024, 1024, dtype=torch.float64, device="cuda")
    hpcmix.matmul(a, a)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        hpcmix.matmul(a, a)
        torch.cuda._sleep(2 * 10**9)
        found = hpcmix.matmul(a + 1, a) + 1
        assert not stream.query()
    stream.synchronize()
    assert found.unique().tolist() == [2049]


def test_an_operator_serves_the_devices_own_solvers(xp, random, parts):
    linalg = import_module(("scipy" if xp is np else "cupyx.scipy") + ".sparse.linalg")
    a, x = normal(random, (30, 20), parts), normal(random, (30, 3), parts)
    operator, y = hpcmix.linear_operator(xp.asarray(a), method="crt"), xp.asarray(x)
    assert isinstance(operator, linalg.LinearOperator)
    with hpcmix.record() as log:
        pairs = [(operator @ y[:20], a @ x[:20]), (operator.H @ y[:, 0], a.conj().T @ x[:, 0])]
    assert all(relative_error(to_host(found), wanted) < 1e-14 for found, wanted in pairs)
    assert [call.method for call in log] == ["crt"] * 2
    gram = a.conj().T @ a
    solution = linalg.cg(hpcmix.linear_operator(xp.asarray(gram)), y[:20, 0].copy())[0]
    assert relative_error(gram @ to_host(solution), x[:20, 0]) < 1e-4


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(3000, 2001), (3, 2_000_001), (2_500_001, 2)])
def test_large_copies_keep_every_value(random, shape):
    array = random.standard_normal(shape)
    for view in array, array.T, array[::-1], array.astype(">f8"):
        assert np.array_equal(moved(moved(view, True), False), view)


@pytest.mark.gpu
@pytest.mark.parametrize("workspace", [None, 48 << 20])
def test_host_matrices_stream_through_a_gpu_that_they_outgrow(random, parts, workspace):
    a, b, c = (normal(random, shape, parts) for shape in [(4500, 900), (900, 2100), (4500, 2100)])
    options = {"device": "gpu", "method": "crt", "workspace": workspace}
    wanted, square = a @ b, c[:2100].copy()
    with hpcmix.precision(**options), hpcmix.record() as log:
        assert (abs(hpcmix.matmul(a, b) - wanted) / yardstick(a, b, "entry")).max() < 1e-14
        out = hpcmix.gemm(np.asfortranarray(a), b, alpha=2, beta=-1, out=c.copy("F"))
        gram = hpcmix.gemm(b.conj().T if parts == 2 else b.T, b, alpha=2)
        hpcmix.matmul(square, c[1:2101], out=square)
    assert relative_error(out, 2 * wanted - c) < 1e-14
    assert relative_error(gram, 2 * b.conj().T @ b) < 1e-14
    assert np.array_equal(gram, gram.conj().T)
    assert relative_error(square, c[:2100] @ c[1:2101]) < 1e-14
    assert [(call.device, call.method) for call in log] == [("gpu", "crt")] * 4


@pytest.mark.gpu
def test_host_matrices_go_to_the_gpu_only_if_that_wins(random):
    a = random.standard_normal((6000, 6000))
    with hpcmix.record() as log:
        found = hpcmix.matmul(a, a[::-1])
        hpcmix.matmul(a, a[:, :8])
        hpcmix.matmul(a[:500, :500], a[:500, :500])
    assert [call.device for call in log] == ["gpu", "cpu", "cpu"]
    assert relative_error(found[::500], a[::500] @ a[::-1]) < 1e-14


def test_a_gpu_is_started_only_once_it_would_have_paid_for_that(monkeypatch):
    asked = []
    monkeypatch.delitem(offload.sys.modules, "cupy", raising=False)
    for name, value in {"_installed": lambda: True, "_forgone": 0.0}.items():
        monkeypatch.setattr(offload, name, value)
    monkeypatch.setattr(offload, "visible_gpus", lambda: asked.append(1))
    flops = 0.8 * offload.backend_of(None).rates.fp64
    assert [offload.pays(flops, lambda _: 0) or len(asked) for _ in range(3)] == [0, 0, 1]
