"""The Triton kernels without a GPU: compiled for each architecture, and interpreted."""

import numpy as np
import pytest

from hpcmix.products.cpu import CpuBackend
from hpcmix.products.selftest import stage_results
from tests.products.gpu.interpret import assert_same_results, awkward
from tests.support import python, succeeded

pytest.importorskip("triton")


class Compiler:
    """A launcher that only compiles."""

    processors = 1

    def __init__(self, capability):
        self.capability, self.ptx = capability, {}

    def __call__(self, kernel, programs, *arguments, **constants):
        from hpcmix.products.gpu.launch import compile_kernel

        ptx = compile_kernel(kernel, self.capability, arguments, constants).asm["ptx"]
        # The launcher appends exactly two pointers.
        assert ptx.split(".entry")[1].split(")")[0].count(".param") == len(arguments) + 2
        self.ptx[kernel.fn.__name__] = ptx


@pytest.mark.parametrize(("capability", "planes"), [(80, 2), (90, 14), (100, 9), (120, 20)])
def test_every_kernel_compiles_and_the_product_uses_int8_tensor_cores(capability, planes):
    from hpcmix.products.gpu.stages import Stages

    compiler, a, scales = Compiler(capability), np.ones((4, 4)), np.ones(4)
    stages = Stages(np, compiler)
    for symmetric, rows in ((False, a), (True, a.T)):
        stages.scan(rows)
        residues = stages.split(rows, scales, planes)
        stages.combine(stages.multiply(residues, residues), scales, scales, a, symmetric)
    stages.mirror(a)
    product = compiler.ptx["multiply_planes"]
    assert "mma" in product
    assert ".s32.s8.s8" in product or "kind::i8" in product
    assert ("wgmma" in product and "cp.async.bulk.tensor" in product) == (capability == 90)


@pytest.mark.parametrize(
    ("planes", "m", "n", "k"), [(14, 20, 33, 100), (20, 9, 5, 30), (2, 260, None, 290)]
)
def test_interpreted_kernels_give_the_cpus_bits(tmp_path, random, planes, m, n, k):
    case = {"left": awkward(random, m, k)}
    if n:
        case["right"] = np.asfortranarray(awkward(random, n, k))
    np.savez(tmp_path / "in.npz", planes=planes, **case)
    arguments = "-m", "tests.products.gpu.interpret", tmp_path / "in.npz", tmp_path / "out.npz"
    succeeded(python(*arguments, env={"TRITON_INTERPRET": "1"}))
    found, left = np.load(tmp_path / "out.npz"), case["left"]
    assert_same_results(found, stage_results(CpuBackend(), left, case.get("right", left), planes))
    lower = np.tril(left[:, :m])
    assert np.array_equal(found["mirrored"], lower + np.tril(lower, -1).T)
