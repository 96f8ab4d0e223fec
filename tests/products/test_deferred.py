"""sync=False: the device certifies, picks the count and falls back."""

import pickle

import numpy as np
import pytest

import hpcmix
from hpcmix.core.arrays import to_host
from hpcmix.products import batches
from hpcmix.products.cpu.backend import CpuBackend
from tests.products.support import EMULATIONS, multiply, normal, same, spread, within_contract
from tests.support import U


@pytest.fixture
def unsynced(xp):
    with hpcmix.precision(sync=False, workspace=None if xp is np else xp.empty(1 << 26, "B")):
        yield


@pytest.mark.usefixtures("unsynced")
@pytest.mark.parametrize("method", EMULATIONS)
@pytest.mark.parametrize(("bound", "rtol"), [("entry", None), ("entry", 1e-7), ("norm", 1e-4)])
def test_it_gives_the_bits_of_the_mode_that_waits(xp, random, parts, method, bound, rtol):
    a, b = normal(random, (9, 1000), parts), normal(random, (1000, 7), parts)
    options = {"method": method, "bound": bound} | ({"rtol": rtol} if rtol else {})
    call = within_contract(xp, a, b, **options)
    waited, other = multiply(xp, a, b, sync=True, **options)
    assert (call.method, call.planes, call.native_share) == (method, other.planes, 0)
    assert same(multiply(xp, a, b, **options)[0], waited)
    assert pickle.loads(pickle.dumps(call)).planes == call.planes


@pytest.mark.usefixtures("unsynced")
def test_the_span_sets_the_slices_until_fp64_takes_over(xp, random, parts):
    a, b = spread(random, (6, 400), 0, parts) + 1, spread(random, (400, 5), 0, parts) + 1
    a[:, 128:], calls = 0, []
    for reach in (0, 8, 16, 24, 60):
        d = np.where(np.arange(400) < 64, 1, 2.0**reach)
        calls.append(within_contract(xp, a * d, b / d[:, None], method="slices"))
    assert [call.certificate for call in calls] == ["span"] * 4 + [None]
    assert 7 <= calls[0].planes < calls[2].planes < calls[3].planes
    assert (calls[-1].method, calls[-1].native_share) == ("native", 1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.usefixtures("unsynced")
@pytest.mark.parametrize("method", ["auto", *EMULATIONS])
@pytest.mark.parametrize("special", [np.inf, np.nan, 1e300])
def test_special_values_fall_back(xp, random, method, special):
    a, b = random.standard_normal((2, 70, 70))
    b[3, 4] = special
    c, call = multiply(xp, a, b, method=method)
    assert call.method == "native"
    np.testing.assert_allclose(c, a @ b, rtol=1e-10)


@pytest.mark.usefixtures("unsynced")
@pytest.mark.parametrize("method", EMULATIONS)
def test_symmetry_batches_and_scaling(xp, random, parts, method):
    host = normal(random, (3, 300, 300), parts)
    a = xp.array(host)
    for turn in (lambda x: x.T, lambda x: x.conj().T):
        c, call = multiply(xp, a[0], turn(a[0]), method=method)
        assert call.method == method
        assert same(c, turn(c))
    found = hpcmix.gemm(a[0], a, alpha=2, beta=1, out=a, method=method)
    np.testing.assert_allclose(to_host(found), 2 * host[0] @ host + host, atol=1e-11)


@pytest.mark.usefixtures("unsynced")
@pytest.mark.parametrize("method", EMULATIONS)
def test_each_group_of_a_batch_decides_for_itself_with_no_wait(xp, random, monkeypatch, method):
    monkeypatch.setattr(batches, "_JOINED", 100)
    monkeypatch.setattr(CpuBackend, "synchronize", pytest.fail)
    a, b = random.uniform(1, 2, (3, 100, 16)), random.uniform(1, 2, (16, 8))
    a[0, 0] *= 1e-200
    a[2, :, 0] *= 1e6
    b[0] *= 1e-6
    c, call = multiply(xp, a, b, method=method, rtol=1e-6)
    assert (call.method, call.native_share > 0) == (method, True)
    np.testing.assert_allclose(c, a @ b, rtol=1e-6)


@pytest.mark.usefixtures("unsynced")
def test_an_rtol_below_the_default_is_refused(xp):
    with pytest.raises(hpcmix.AccuracyError, match="sync=False"):
        multiply(xp, np.ones((9, 9)), np.ones((9, 9)), rtol=4 * U)
