"""The kernels without a GPU: compiled for each architecture, and interpreted."""

import numpy as np
import pytest

from hpcmix.products.formats.crt import Crt
from hpcmix.products.formats.slices import Halves, Magnitudes, Slices
from hpcmix.products.selftest import stage_results
from hpcmix.products.shape import Symmetry
from hpcmix.products.span import span
from tests.products.gpu.interpret import CHECKS
from tests.support import python, succeeded

triton = pytest.importorskip("triton")


class Compiler:
    """A launcher that only compiles."""

    processors = 1

    def __init__(self, capability, ptx):
        self.capability, self.ptx, self.code, self.shared = capability, ptx, {}, 0

    def __call__(self, kernel, programs, *arguments, **constants):
        from hpcmix.products.gpu.launch import CudaKernel, compile_kernel

        compiled = compile_kernel(kernel, self.capability, arguments, constants)
        self.shared = max(self.shared, compiled.shared)
        assert compiled.cubin.startswith(b"\x7fELF")
        if isinstance(kernel, CudaKernel):
            code = kernel.source
            parameters = code.split(f"{compiled.name}(")[1].split(")")[0].count(",") + 1
        else:
            code = self.ptx[compiled.cubin]
            parameters = code.split(".entry")[1].split(")")[0].count(".param")
        assert parameters == len(arguments) + len(compiled.extras)
        self.code[compiled.name] = code


@pytest.fixture
def ptx(tmp_path, monkeypatch):
    """Of all that Triton is asked for, by its cubin."""
    found, compile = {}, triton.compile

    def watched(*arguments):
        compiled = compile(*arguments)
        found[compiled.asm["cubin"]] = compiled.asm["ptx"]
        return compiled

    monkeypatch.setenv("HPCMIX_CACHE", str(tmp_path))
    monkeypatch.setattr(triton, "compile", watched)
    return found


def test_a_compiled_kernel_is_kept_for_its_types_constants_and_gpu(ptx):
    from hpcmix.products.gpu.fp64 import mirror_lower
    from hpcmix.products.gpu.launch import compile_kernel

    def compiled(capability=90, n=1, size=16, warps=4):
        constants = {"PARTS": 1, "SYMMETRY": 1, "SIZE": size, "num_warps": warps}
        return compile_kernel(
            mirror_lower, capability, (np.ones(1), np.ones(1, "i"), n, 1), constants
        )

    kinds = [compiled(), compiled(80), compiled(n=np.int32(1)), compiled(size=8), compiled(warps=2)]
    assert len(ptx) == len(kinds)
    ptx.clear()
    assert (compiled(), ptx) == (kinds[0], {})


@pytest.mark.parametrize(
    ("capability", "form", "shared_kib"),
    [
        (80, Crt(20, 2, 1), 99),
        (90, Crt(14, 1, 1), 227),
        (100, Crt(9, 2), 227),
        (120, Crt(20, 1), 99),
    ],
)
@np.errstate(all="ignore")  # nothing runs, so arrays hold anything
def test_every_kernel_compiles_and_the_product_uses_int8_tensor_cores(
    capability, form, shared_kib, ptx
):
    from hpcmix.products.gpu.stages import KernelStages

    compiler, a = Compiler(capability, ptx), np.ones((4, 4), "dD"[form.parts - 1])
    stages = KernelStages(np, compiler)
    stage_results(stages, a, a.T, form)
    for other in (Crt(form.count, form.parts), Slices(8, form.parts), Halves(1, form.parts)):
        stage_results(stages, a, a, other, Symmetry.SYMMETRIC)
    stage_results(stages, a, a, Magnitudes(1, form.parts))
    span(stages, a, a, 64)
    stages.differences(a, a.T)
    stages.multiply_fp64(a, a.T, a, Symmetry.SYMMETRIC, np.zeros(1, "i"))
    product = compiler.code["multiply_planes"]
    assert "mma" in product
    assert (".s32.u8.u8" if capability == 90 else ".s32.s8.s8") in product or "kind::i8" in product
    assert compiler.shared <= shared_kib << 10


@pytest.mark.parametrize("check", CHECKS)
def test_interpreted_kernels_give_the_cpus_bits(check):
    succeeded(python("-m", "tests.products.gpu.interpret", check, env={"TRITON_INTERPRET": "1"}))
