"""The choice of method, fed with rates like those of real devices. These are models."""

import numpy as np
import pytest

import hpcmix
from hpcmix.products import choice, product, route, tiers
from hpcmix.products.blocks import Pair
from hpcmix.products.choice import Request, outlook
from hpcmix.products.cpu.backend import CpuBackend
from hpcmix.products.formats.crt import Crt
from hpcmix.products.operand import Operand
from hpcmix.products.rates import Rates, remembered
from hpcmix.products.schedule import Setting, schedule
from hpcmix.products.shape import Shape
from hpcmix.products.tiers import certify
from tests.products.support import normal, spread, within_contract

HOPPER = Rates(55e12, 50e12, 2.8e12, int8=1600e12, fp16=650e12, latency=2e-4)
WEAK_FP64 = Rates(1.3e12, 60e12, 1e12, int8=600e12, fp16=150e12, latency=2e-4)
CPU = Rates(100e9, 200e9, 20e9)


def device(rates):
    backend = CpuBackend()
    backend.rates, backend.emulates, backend.workspace = rates, rates.int8 > 0, 40 << 30
    return backend


def view(rates, size, rtol=None, kept=(False, False)):
    request = Request(rtol, "entry", "auto", None, firm=bool(rtol), sync=True)
    return outlook(device(rates), Shape(*size), request, kept)


@pytest.mark.parametrize(
    ("size", "rates", "rtol", "method"),
    [
        ((8192, 8192, 8192), HOPPER, None, "crt"),
        ((1024, 1024, 1024), HOPPER, None, "native"),
        ((32, 8192, 8192), HOPPER, None, "native"),
        ((8192, 8192, 128), HOPPER, None, "native"),
        ((8192, 8192, 8192), HOPPER, 1e-2, "fp16"),
        ((8192, 8192, 8192), HOPPER, 1e-3, "crt"),
        ((1024, 1024, 1024), WEAK_FP64, None, "crt"),
        ((900, 900, 900), WEAK_FP64, 1e-4, "fp32"),
        ((2000, 2000, 2000), CPU, 1e-3, "fp32"),
        ((2000, 2000, 2000), CPU, 1e-5, "native"),
        ((2000, 2000, 100), CPU, 1e-3, "native"),
    ],
)
def test_the_method_expected_to_win(size, rates, rtol, method):
    found = view(rates, size, rtol)
    first = found.ladders[0][0].method if found.ladders else "fp32" if found.single else "native"
    assert first == method


def test_a_prepared_operand_pays_on_thinner_products():
    assert view(HOPPER, (16384, 384, 16384)).native
    assert not view(HOPPER, (16384, 384, 16384), kept=(True, False)).native


def test_auto_runs_fp32_on_a_cpu(random, monkeypatch):
    monkeypatch.setattr(choice, "_LEAST_WORK", 0)
    monkeypatch.setattr(route, "backend_of", lambda _: device(CPU._replace(memory=1e15)))
    a, b = random.standard_normal((11, 97)), random.standard_normal((97, 13))
    assert within_contract(np, a, b, method="auto", rtol=1e-4).method == "fp32"
    route.route.cache_clear()


def test_a_product_that_pays_only_if_hermitian_is_looked_at(random, monkeypatch):
    backend, a = device(HOPPER), normal(random, (13, 7), 2)
    monkeypatch.setattr(route, "backend_of", lambda _: backend)
    for module in (route, product, choice):  # as if it were this large
        monkeypatch.setattr(module, "outlook", at_size(8192, 8192, 300))
    assert within_contract(np, a, a.conj().T, method="auto", rtol=1e-13).method == "crt"
    assert within_contract(np, a, 2 * a.conj().T, method="auto", rtol=1e-13).method == "native"
    route.route.cache_clear()


def at_size(m, n, k):
    def weighed(backend, shape, *rest):
        large = outlook(backend, shape._replace(m=m, n=n, k=k), *rest)
        return large._replace(setting=large.setting._replace(shape=shape))

    return weighed


def certified(a):
    """As if these few rows were those of a large product."""
    found, rows = view(HOPPER, (8192, 8192, a.shape[1])), Operand(device(HOPPER), a)
    setting = found.setting._replace(shape=Shape(len(a), len(a), a.shape[1]))
    return certify(Pair(rows, rows, setting, None), found, "entry")


def test_one_hard_row_goes_native_rather_than_raise_every_rows_moduli(random):
    a = random.standard_normal((400, 4096))
    a[7, 0] = 1e5
    chosen = certified(a)
    assert (chosen.scheme.count, chosen.certificate) == (14, "rows")
    assert np.flatnonzero(~chosen.rows).tolist() == [7]


def test_the_second_tier_is_bought_only_where_it_pays(random, monkeypatch):
    half_zeros = spread(random, (100, 8192), 1) * (random.random((100, 8192)) < 0.4)
    assert certified(half_zeros).certificate == "magnitudes"
    monkeypatch.setattr(tiers, "magnitudes_certificate", pytest.fail)
    assert certified(spread(random, (100, 8192), 1)).certificate == "rows"
    assert certified(spread(random, (100, 8192), 12)) is None


def test_large_products_take_a_strassen_level():
    sizes = [(n, n, n) for n in (4096, 16384, 65536)]
    plans = [schedule(Crt(14, 1), Setting(Shape(*size), 1 << 42, HOPPER)) for size in sizes]
    assert [plan.form.levels for plan in plans] == [0, 1, 1]


@pytest.mark.parametrize("seed", range(20))
def test_blocks_fit_the_workspace(seed):
    random = np.random.default_rng(seed)
    m, n, k = map(int, 2 ** random.uniform(0, (22, 22, 15)))
    workspace = int(2 ** random.uniform(28, 36))
    assert schedule(Crt(14, 1), Setting(Shape(m, n, k), workspace, HOPPER)).memory <= workspace


def test_rates_are_measured_once_and_a_spoilt_cache_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCMIX_CACHE", str(tmp_path))
    assert remembered("one", lambda: HOPPER) == HOPPER
    assert remembered("one", pytest.fail) == HOPPER
    for spoilt in (b"", b"[]", next(tmp_path.iterdir()).read_bytes().replace(b"55", b"56")):
        next(tmp_path.iterdir()).write_bytes(spoilt)
        assert remembered("one", lambda: WEAK_FP64) == WEAK_FP64
    assert remembered("another", lambda: CPU) == CPU
    monkeypatch.setenv("HPCMIX_CACHE", str(next(tmp_path.iterdir())))
    assert remembered("one", lambda: CPU) == CPU


def test_the_cpus_own_rates_choose_within_the_bound(random):
    a = random.standard_normal((1500, 1500))
    with hpcmix.record() as log:
        c = hpcmix.matmul(a, a, rtol=1e-3)
    assert (abs(c - a @ a) <= 2 * log[0].bound * (abs(a) @ abs(a))).all()
    assert log[0].reason in ("faster", "native is faster for this shape")
