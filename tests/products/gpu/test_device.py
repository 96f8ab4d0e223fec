import pickle

import numpy as np
import pytest

import hpcmix
from hpcmix.core.devices import require_cupy
from hpcmix.products.cpu import CpuBackend
from hpcmix.products.matmul import current_backend
from hpcmix.products.moduli import MODULI, PLANE_COUNTS
from hpcmix.products.selftest import stage_results
from tests.products.gpu.interpret import assert_same_results, awkward

pytestmark = pytest.mark.gpu


@pytest.fixture
def cp():
    return require_cupy()


@pytest.fixture
def backend():
    return current_backend(gpu=True)


def assert_bits_match(cp, backend, random, planes):
    left, right = awkward(random, 530, 700), np.asfortranarray(awkward(random, 300, 700))
    a, b = cp.asarray(left), cp.asarray(right)
    for on_gpu, on_cpu in (((a, b), (left, right)), ((a, a), (left, left))):
        wanted = stage_results(CpuBackend(), *on_cpu, planes)
        assert_same_results(stage_results(backend, *on_gpu, planes), wanted)


@pytest.mark.parametrize("planes", PLANE_COUNTS)
def test_every_count_of_moduli_gives_the_cpus_bits(cp, backend, random, planes):
    assert_bits_match(cp, backend, random, planes)


def test_the_portable_product_gives_the_same_bits(cp, backend, random, monkeypatch):
    monkeypatch.setattr("hpcmix.products.gpu.stages.HOPPER", None)
    assert_bits_match(cp, backend, random, 14)


@pytest.mark.parametrize("other", [-128, 127])
def test_the_worst_residues_do_not_overflow_a_long_sum(cp, backend, other):
    left, right = (cp.full((20, 1, 1025, 256, 128), value, np.int8) for value in (-128, other))
    wanted = -128 * other * 1025 * 128 % np.array(MODULI)
    assert (backend.multiply(left, right).get() == wanted[:, None, None]).all()


def test_auto_emulates_large_products_and_leaves_thin_ones(cp):
    a, b = cp.random.RandomState(0).standard_normal((2, 8192, 8192))
    with hpcmix.record() as log:
        c = hpcmix.matmul(a, b)
        again = hpcmix.matmul(a, b)
        hpcmix.matmul(a[:8], b)
    assert [call.planes for call in log] == [14, 14, 0]
    assert 1e-4 < pickle.loads(pickle.dumps(log[1])).seconds == log[1].seconds
    assert cp.array_equal(c, again)
    assert (abs(c - a @ b) <= 16 * 2.0**-53 * (abs(a) @ abs(b))).all()


def test_the_last_rows_of_more_than_2_to_the_31_entries_are_right(cp, random):
    a, b = random.standard_normal((46_500, 64)), random.standard_normal((64, 46_500))
    if cp.cuda.Device().mem_info[0] < 40e9:
        pytest.skip("needs 40 GB of GPU memory")
    options = {"method": "crt", "rtol": 1e-5}
    c = hpcmix.matmul(cp.asarray(a), cp.asarray(b), **options)[-3:].get()
    cp.get_default_memory_pool().free_all_blocks()
    assert (abs(c - a[-3:] @ b) <= 1e-5 * (abs(a[-3:]) @ abs(b))).all()


def test_work_follows_the_current_stream(cp, random):
    host = random.standard_normal((600, 600))
    wanted = hpcmix.matmul(host, host, method="crt")
    with cp.cuda.Stream(non_blocking=True):
        a, busy = cp.zeros((600, 600)), cp.ones((4096, 4096))
        source = cp.asarray(host)
        busy @ busy
        a += source
        assert np.array_equal(hpcmix.matmul(a, a, method="crt").get(), wanted)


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
