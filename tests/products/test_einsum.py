"""Against NumPy, on seeded random calls, of which many are wrong."""

import tracemalloc

import numpy as np
import pytest

import hpcmix
from hpcmix.core.arrays import to_host
from tests.support import exact_errors, yardstick

DTYPES = [*"ddddDDfF", "i8", "i4", "?"]


def drawn(random, shape, dtype=None):
    """Small whole numbers, so that every order of summing is exact, in any layout."""
    dtype, order = np.dtype(dtype or random.choice(DTYPES)), random.permutation(len(shape))
    whole = random.integers(-3, 4, (2, *(2 * shape[axis] for axis in order)))
    array = np.asarray(whole[0] + 1j * whole[1] if dtype.kind == "c" else whole[0]).astype(dtype)
    steps = [random.choice([2, -2]) if random.random() < 0.2 else 0 for _ in order]
    parts = (
        slice(None, None, s) if s else slice(shape[a]) for s, a in zip(steps, order, strict=True)
    )
    view = array[(*parts, ...)]
    return (view if any(steps) else view.copy()).transpose(np.argsort(order))


def assert_alike(xp, ours, theirs, *arguments):
    """Returns whether NumPy takes the call."""
    given = [xp.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments]
    try:
        wanted = theirs(*arguments)
    except (ValueError, IndexError):
        with pytest.raises(hpcmix.InputError):
            ours(*given)
        return False
    found = ours(*given)
    assert type(found) is (type(wanted) if xp is np else xp.ndarray) or wanted.ndim == 0
    np.testing.assert_array_equal(to_host(found), np.asarray(wanted), strict=True)
    return True


def random_einsum(random):
    sizes = dict(zip("abcde", random.choice([0, 1, 2, 2, 3, 3, 4, 5, 5], 5), strict=True))
    batch, terms, arrays = random.integers(1, 4, 2), [], []
    for _ in range(random.integers(1, 5)):
        labels = list(random.choice(list(sizes), random.integers(0, 4)))
        # NumPy lets any size follow a 0 on a diagonal.
        odd = [random.random() < 0.07 and (sizes[x] or labels.count(x) == 1) for x in labels]
        shape = [random.integers(1, 3) if o else sizes[x] for x, o in zip(labels, odd, strict=True)]
        if random.random() < 0.2:
            at = random.integers(len(labels) + 1)
            labels[at:at], shape[at:at] = ["..."], batch[random.integers(3) :]
        terms.append("".join(labels))
        arrays.append(drawn(random, shape))
    formula = ",".join(terms)
    if random.random() < 0.7:
        pool = [*sorted(set(formula) - set(",.")), *["z"] * (random.random() < 0.05)]
        dots = "..." * ("." in formula and random.random() < 0.9)
        formula += f"->{dots}" + "".join(random.permutation(pool)[: random.integers(4)])
    return formula, *arrays


@pytest.mark.parametrize("method", ["auto", "crt"])
def test_einsum_follows_numpy(xp, random, method):
    with hpcmix.precision(method=method):
        calls = (random_einsum(random) for _ in range(500 if xp is np else 100))
        taken = [assert_alike(xp, hpcmix.einsum, np.einsum, *call) for call in calls]
    assert 0.6 < np.mean(taken) < 0.95


def test_tensordot_and_matmul_follow_numpy(xp, random):
    taken = []
    for _ in range(600 if xp is np else 100):
        a, b = (drawn(random, random.choice([0, 1, *[2] * 9, 3], random.integers(5))) for _ in "ab")
        count = random.integers(3)
        listed = [random.integers(-3, 3, count).tolist() for _ in "ab"]
        axes = [int(count), listed, (-1, 0)][random.integers(3)]
        taken.append(assert_alike(xp, hpcmix.tensordot, np.tensordot, a, b, axes))
        taken.append(assert_alike(xp, hpcmix.matmul, np.matmul, a, b))
    assert 0.2 < np.mean(taken) < 0.8


def test_numpys_other_forms_are_taken(random):
    a, b, c = (drawn(random, (4, 4), "d") for _ in "abc")
    path = np.einsum_path("ij,jk,kl", a, b, c)[0]
    for optimize in True, False, "greedy", ("greedy", 99), path, [(0, 1, 2)]:
        assert np.array_equal(hpcmix.einsum("ij, jk, kl", a, b, c, optimize=optimize), a @ b @ c)
    assert np.array_equal(hpcmix.einsum(a, [0, 1], b, [1, ...], [..., 0]), (a @ b).T)
    assert np.array_equal(hpcmix.einsum(a, [30, 1], hpcmix.prepare(b), [1, 2]), (a @ b).T)
    assert np.array_equal(hpcmix.einsum(",ij", 2, a.tolist()), 2 * a)
    for formula in "ij,jk->ik", "ij,jk->ki", "ij,ij->ji":
        wanted, out = np.einsum(formula, a, b), a.copy()
        assert hpcmix.einsum(formula, out, b, out=out) is out
        assert np.array_equal(out, wanted)


@pytest.mark.parametrize("bound", ["entry", "norm"])
def test_a_contraction_is_one_recorded_product_within_its_bound(xp, random, bound):
    t, c = random.standard_normal((3, 20, 5, 8)), random.standard_normal((8, 6, 20))
    with hpcmix.precision(rtol=1e-7, bound=bound, method="crt"), hpcmix.record() as log:
        found = to_host(hpcmix.einsum("pjqk,klj->lpq", xp.asarray(t), xp.asarray(c), name="it"))
    a, b = t.transpose(0, 2, 1, 3).reshape(15, 160), c.transpose(2, 0, 1).reshape(160, 6)
    errors = exact_errors(a, b, found.reshape(6, 15).T) / yardstick(a, b, bound)
    assert 1e-13 < errors.max() <= 1e-7
    assert [(call.method, call.name) for call in log] == [("crt", "it")]


@pytest.mark.parametrize("formula", ["pij,jk->pik", "pij,kj->kpi", "pij,pik->jk", "jpi,jk->pik"])
def test_a_product_in_disguise_copies_nothing(formula):
    sizes, (*terms, result) = (
        {"p": 8, "i": 64, "j": 128, "k": 96},
        formula.replace("->", ",").split(","),
    )
    a, b, out = (np.ones([sizes[x] for x in labels]) for labels in (*terms, result))
    hpcmix.einsum(formula, a, b, out=out)
    tracemalloc.start()
    hpcmix.einsum(formula, a, b, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000
    assert np.array_equal(out, np.einsum(formula, a, b))


def test_an_array_with_itself_is_exactly_symmetric(random):
    half = random.standard_normal((7, 30, 9))
    with hpcmix.record() as log:
        exchange = hpcmix.einsum("pik,pjk->ij", half, half)
    assert log[0].symmetric
    assert np.array_equal(exchange, exchange.T)


@pytest.mark.parametrize("formula", ["ij,j->", "ij,ij->j", "ij,k->ijk"])
def test_an_rtol_that_a_native_step_cannot_meet_is_refused(formula):
    a = np.full((2000, 2), 0.1, "f")
    with pytest.raises(hpcmix.AccuracyError, match="below the native bound"):
        hpcmix.einsum(formula, a, a if ",ij" in formula else a[0], rtol=1e-7)


def test_nothing_is_dropped_and_no_snapshot_is_exposed():
    a = np.ones((3, 3))
    with pytest.raises(hpcmix.InputError, match="all 3 operands"):
        hpcmix.einsum("ij,ij,ij->ij", a, a, a, optimize=["einsum_path", (0, 1)])
    with pytest.raises(hpcmix.InputError, match="out must be an array"):
        hpcmix.einsum("ij,j", a, a[0], out=[0.0] * 3)
    kept = hpcmix.prepare(a)
    hpcmix.einsum("ij->ji", kept)[:] = 0
    assert np.array_equal(kept @ a, a @ a)
