"""Checks that some stages give the CPU's bits. They serve a real GPU and the interpreter alike."""

import numpy as np

from hpcmix.core.arrays import to_host
from hpcmix.products.cpu.backend import CpuBackend
from hpcmix.products.formats.slices import Halves, Magnitudes
from hpcmix.products.selftest import stage_results
from hpcmix.products.shape import Symmetry
from hpcmix.products.span import span

CPU = CpuBackend()


def awkward(random, rows, k, parts=1):
    """Rows of many kinds: wide spans, zeros, whole numbers, and very different sizes."""
    size = rows, k * parts
    matrix = random.standard_normal(size) * np.exp(3 * random.standard_normal(size))
    matrix[0], matrix[1], matrix[2] = 0, random.integers(-5, 5, k * parts), -0.3
    matrix[3, ::2] = 5e-324
    matrix *= 2.0 ** random.integers(-300, 300, (rows, 1))
    return matrix.view(complex) if parts == 2 else matrix


def products_agree(stages, form, m, n, k, symmetry=Symmetry.NONE, orders="CF"):
    random = np.random.default_rng(m)
    left = awkward(random, m, k, form.parts)
    right = {Symmetry.SYMMETRIC: left, Symmetry.HERMITIAN: left.conj()}.get(symmetry)
    right = awkward(random, n, k, form.parts) if right is None else right
    left, right = left.copy(orders[0]), right.copy(orders[1])
    wanted = stage_results(CPU, left, right, form, symmetry)
    found = stage_results(stages, *map(stages.xp.asarray, (left, right)), form, symmetry)
    product, expected = found.pop("product"), wanted.pop("product")
    np.testing.assert_equal(found, wanted)
    if isinstance(form, Halves):
        assert (abs(product - expected) <= k * 2.0**-21 * (abs(left) @ abs(right).T)).all()
    elif isinstance(form, Magnitudes):
        np.testing.assert_allclose(product, expected, rtol=k * 2.0**-22)
    else:
        np.testing.assert_array_equal(product, expected)


def spans_agree(stages, parts):
    random = np.random.default_rng(0)
    left, right = awkward(random, 70, 150, parts), awkward(random, 9, 150, parts).copy("F")
    for block in (3, 100):
        on_device = stages.xp.asarray(left), stages.xp.asarray(right)
        for rows, there in zip((left, right), on_device, strict=True):
            found = to_host(stages.exponents(there, block))
            np.testing.assert_array_equal(found, CPU.exponents(rows, block))
        assert int(span(stages, *on_device, block)) == span(CPU, left, right, block)


def plain_kernels_agree(stages, parts):
    random, xp = np.random.default_rng(0), stages.xp
    left, right = (random.standard_normal((rows, 45 * parts)) for rows in (70, 33))
    left, right = (x.view(complex) if parts == 2 else x for x in (left, right))
    a, b, out = xp.asarray(left), xp.asarray(right.copy("F")), xp.zeros((70, 33), left.dtype)
    stages.multiply_fp64(a, b, out, Symmetry.NONE, xp.ones(1, "i"))
    assert not out.any()
    stages.multiply_fp64(a, b, out, Symmetry.NONE, xp.zeros(1, "i"))
    np.testing.assert_allclose(to_host(out), left @ right.T, rtol=0, atol=1e-13)
    for symmetry, turn in ((Symmetry.SYMMETRIC, np.asarray), (Symmetry.HERMITIAN, np.conj))[:parts]:
        gram = xp.full((70, 70), np.nan, left.dtype)
        stages.multiply_fp64(a, xp.asarray(turn(left)), gram, symmetry, xp.zeros(1, "i"))
        np.testing.assert_allclose(to_host(gram), left @ turn(left).T, rtol=0, atol=1e-13)
        np.testing.assert_array_equal(to_host(gram), turn(to_host(gram)).T)

    other = xp.asarray(left.conj().copy("F"))
    same = stages.differences(a, other)
    other[-1, -1] += 1e-9
    different = stages.differences(a, other)
    assert (bool(same.any()), bool(different.any())) == (False, True)
    for symmetry in (Symmetry.SYMMETRIC, Symmetry.HERMITIAN)[:parts]:
        wanted, square = left[:45].copy(), a[:45].copy()
        if symmetry == Symmetry.HERMITIAN:
            stages.mirror(square, symmetry, different)
            np.testing.assert_array_equal(to_host(square), wanted)
        CPU.mirror(wanted, symmetry)
        stages.mirror(square, symmetry, same)
        np.testing.assert_array_equal(to_host(square), wanted)
