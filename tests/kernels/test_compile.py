"""The generated CUDA, with no GPU needed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hpcmix
from hpcmix.cli.bench.kernels.suite import cases
from hpcmix.control.rehearsal import Rehearsal
from hpcmix.control.sweep import stored_as
from hpcmix.core import nvrtc
from hpcmix.core.cache import cached
from hpcmix.core.formats import DTYPES
from hpcmix.kernels.arguments import layouts_of
from hpcmix.kernels.cuda.compiling import cubin, options
from hpcmix.kernels.cuda.source import cuda_source
from hpcmix.kernels.cuda.variant import Tiling, variant_for
from tests.kernels.support import applying
from tests.kernels.test_operations import PUBLIC, by_name, takes
from tests.kernels.test_rewrites import attempted, count, long_sums, slope

pytest.importorskip("cuda.bindings.nvrtc")
CASES = cases(np, 64)
VARIANTS = [("fp64", "accurate")] + [
    (format, math)
    for format in ("fp32", "fp16", "bf16")
    for math in ("accurate", "fast", "approximate")[: 2 + (format != "fp32")]
]


def ptx(kernel, arguments, compute, math="fast"):
    """For a real architecture NVRTC assembles it too, and fails if it cannot."""
    source = kernel.source(*arguments, compute=compute, math=math)
    return nvrtc.compiled(source, *options(90), wanted="PTX").decode()


@pytest.mark.parametrize("name", CASES)
def test_every_variant_compiles_with_packed_arithmetic_and_vector_loads(name):
    kernel, arguments, _ = CASES[name]()
    rehearsal = Rehearsal(kernel, arguments)
    for format, math in VARIANTS:
        stored, width = stored_as(rehearsal, format), 16 // DTYPES[format].itemsize
        code = ptx(kernel.using(width=width), stored, format, math)
        assert f".rn.{format.replace('p', '')}{'x2' * format.endswith('16')} " in code
        assert any(
            f"ld.global.nc.{vector}" in code for vector in ("v4.", "v2.f64", "v2.b64", "v2.u64")
        )
        assert ("ld.shared" in code) == (name in ("nbody", "mri_q", "coulomb", "kmeans"))
        assert format == "fp64" or "fma.rn.f64" not in code


@pytest.mark.parametrize("capability", [80, 90, 100, 120])
@pytest.mark.parametrize("format", ["fp64", "fp32", "fp16", "bf16"])
def test_every_operation_compiles_for_every_architecture(capability, format):
    @hpcmix.kernel(over="x")
    def everything(i, x, small, large, out, total):
        results = [by_name(name)(x[i], x[i + 1]) for name in PUBLIC if takes(name, "d")]
        for whole in (small, large):
            results += [by_name(name)(whole[i], 3) for name in PUBLIC if takes(name, "l")]
        for at, result in enumerate(results):
            out[at, i] = result
        hpcmix.atomic_add(total, 0, large[i])
        hpcmix.atomic_add(total, x[i].astype(int), 1)

    arrays = np.ones(8), np.ones(8, "i1"), np.ones(8, int), np.ones((200, 8)), np.ones(1, int)
    source = everything.using(width=2).source(*arrays, compute=format)
    assert cubin(source, capability).startswith(b"\x7fELF")


@pytest.mark.parametrize("capability", [80, 90, 120])
def test_rewritten_programs_compile(monkeypatch, capability):
    codes = []

    def compile_instead(lowered, binding, _):
        layouts = layouts_of(binding.values)
        source = cuda_source(lowered, variant_for(lowered, layouts, Tiling(width=4)))
        codes.append(nvrtc.compiled(source, *options(capability), wanted="PTX").decode())
        return lambda _: None

    monkeypatch.setattr("hpcmix.kernels.ready.Evaluation", compile_instead)
    x, rough = np.ones((512, 512)), {"metric": "l2", "split": hpcmix.Split(fp32=0.5, fp16=0.5)}
    attempted(slope, hpcmix.prepare(x), np.ones(x.shape, "u1"), fuse=(2, 4), bits=4, **rough)
    attempted(count, x.astype("u1"), np.zeros(9, int), metric="l2", discard=4)
    attempted(long_sums, x, x.copy(), **rough)
    for instruction in ("st.global.v", ".shared.add", "shfl.sync", "f16x2", "%ctaid.y"):
        assert any(instruction in code for code in codes)


@pytest.mark.parametrize("format", ["e4m3", "e5m2"])
def test_fp8_is_converted_in_pairs(format):
    x = np.ones(64, DTYPES[format])
    code = ptx(applying(np.add).using(width=16), (x, x.copy(), x.copy()), "fp16")
    assert f"cvt.rn.f16x2.{format}x2" in code
    assert f"cvt.rn.satfinite.{format}x2.f32" in code


def test_the_source_shows_the_users_lines():
    source = applying(np.add).source(*np.ones((3, 4)))
    assert "// support.py" in source
    assert "out[i] = function(x[i], y[i])" in source


def test_racing_on_the_cache_gives_whole_files_and_leaves_one(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCMIX_CACHE", str(tmp_path))
    content = np.random.default_rng(0).bytes(1 << 22)

    def race(turn):
        return cached("kernel", str(turn // 8), lambda: content) == content

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(race, range(32)))
    assert len(list(tmp_path.iterdir())) == 4
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:-1])
    assert all(map(race, range(0, 32, 8)))
