import pickle

import numpy as np
import pytest

import hpcmix
from hpcmix.products.cpu.backend import CpuBackend
from tests.products.support import EMULATIONS, normal, same


@pytest.mark.parametrize("method", ["auto", *EMULATIONS])
@pytest.mark.parametrize("workspace", [None, 20 << 20], ids=["whole", "in blocks"])
def test_it_stands_for_a_snapshot_on_either_side(xp, random, parts, method, workspace):
    a, x, y = (xp.asarray(normal(random, s, parts)) for s in ((600, 40), (40, 9), (2, 3, 600)))
    changing = a.copy()
    prepared = hpcmix.prepare(changing)
    changing[...] = np.nan

    def products(m):
        return [hpcmix.matmul(*pair) for pair in ((m, x), (y, m), (x.T, m.T), (m, x[:, 0]))]

    with hpcmix.precision(method=method, workspace=workspace):
        for rtol in (None, 1e-6, 1e-6):
            with hpcmix.precision(rtol=rtol):
                for found, wanted in zip(products(prepared), products(a), strict=True):
                    assert float(abs(found - wanted).max()) <= (1e-12 if method == "auto" else 0)
        gram = prepared.T @ prepared
        assert same(gram, gram.T)


def test_it_is_scanned_and_converted_once(random, monkeypatch):
    prepared, seen = hpcmix.prepare(random.standard_normal((50, 40))), []

    def spy(name):
        original = getattr(CpuBackend, name)

        def counted(self, rows, *arguments):
            seen.append((name, len(rows)))
            return original(self, rows, *arguments)

        monkeypatch.setattr(CpuBackend, name, counted)

    spy("scan")
    spy("residues")
    with hpcmix.precision(method="crt", bound="norm"):
        for columns in (3, 4, 5):
            prepared @ (block := random.standard_normal((40, columns)))
            hpcmix.matmul(prepared, block, rtol=1e-2, method="fp16")  # must not evict them
    assert seen.count(("scan", 50)) == seen.count(("residues", 50)) == 1
    assert len(seen) == 11


def test_it_can_be_promoted_pickled_and_used_with_the_operator(random):
    a, z = random.standard_normal((5, 5)), normal(random, (5, 5), 2)
    prepared = pickle.loads(pickle.dumps(hpcmix.prepare(a)))
    assert (prepared.shape, prepared.dtype) == (a.shape, a.dtype)
    with hpcmix.precision(method="crt"):
        assert same(prepared @ z, hpcmix.matmul(a, z))
        assert same(z @ prepared, hpcmix.matmul(z, a))
        assert same(hpcmix.gemm(prepared, prepared, alpha=2), 2 * hpcmix.matmul(a, a))


def test_a_prepared_matrix_is_native_for_a_vector_as_a_plain_one_is(xp, random):
    a, x = xp.asarray(random.standard_normal((70, 50))), xp.asarray(random.standard_normal(50))
    kept, wanted = hpcmix.prepare(a), hpcmix.matmul(a, x)
    a[...] = 0
    assert (kept @ x == wanted).all()
    assert abs(x @ kept.T - wanted).max() < 1e-13
