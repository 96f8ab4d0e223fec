"""A format for each block, the ambient plan, and the record."""

import numpy as np
import pytest

import hpcmix
from hpcmix import Split
from hpcmix.core.arrays import to_host
from hpcmix.core.devices import require_cupy
from hpcmix.core.formats import rounded
from hpcmix.core.split import BLOCK, COMPUTE
from tests.kernels.support import TILINGS, run


@hpcmix.kernel
def same(i, x, out):
    out[i] = x[i]


def formats_used(xp, kernel, shape):
    """Of each block, told by how it rounds a third."""
    found = run(xp, kernel, np.full(shape, 1 / 3), np.zeros(shape)).ravel()
    names = {float(rounded(1 / 3, name)): name for name in COMPUTE}
    blocks = [set(found[start : start + BLOCK]) for start in range(0, found.size, BLOCK)]
    return [names[value] for (value,) in blocks]


def test_plain_calls_are_fp64_whatever_the_rtol_and_the_storage(xp):
    @hpcmix.kernel
    def third(i, x, out):
        out[i] = x[i] / 3

    with hpcmix.precision(rtol=1e-2):
        assert run(xp, third, np.ones(1, "f2"), np.zeros(1)) == 1 / 3


@pytest.mark.parametrize("tiling", TILINGS, ids=str)
@pytest.mark.parametrize("shape", [(8 * BLOCK - 5,), (90, 88)])
def test_each_block_takes_its_format(xp, shape, tiling):
    kernel = same.using(**tiling)
    found = formats_used(xp, kernel.using(Split(fp32=0.25, fp16=0.5, bf16=0.125)), shape)
    assert found == ["bf16", *["fp16"] * 4, "fp32", "fp32", "fp64"]
    assert formats_used(xp, kernel.using(Split.of_blocks(found[::-1])), shape) == found[::-1]


def test_a_mixed_loop_keeps_its_place_in_the_stream(xp):
    @hpcmix.kernel
    def slowly(i, x, out):
        out[i] = hpcmix.loop(20 if xp is np else 200_000, lambda j, v: np.minimum(v, x[i]), 1.0)

    x, out = xp.zeros((2, 8 * BLOCK))
    busy, split = xp.ones((8 if xp is np else 4096,) * 2), Split(fp16=0.5, fp32=0.25)
    for value in (0.25, 0.5):
        x += (busy @ busy)[0, 0] * 0 + 0.25
        slowly.using(split)(x, out)
        assert (out == value).all()


@pytest.mark.parametrize("count", [500, 100_000])
def test_scattered_blocks_are_even_and_nested(count):
    before = np.zeros(count, bool)
    for share in (0.01, 0.1, 0.37, 0.5, 1):
        narrow = Split(fp16=share, order="scattered").codes(count) > 0
        assert narrow.mean() == pytest.approx(share, abs=1 / 512)
        assert abs(narrow.reshape(10, -1).mean(axis=1) - share).max() <= 0.05
        assert (narrow >= before).all()
        before = narrow


def test_a_kernels_own_split_beats_the_ambient_one_and_both_are_recorded(xp):
    with hpcmix.precision(split=Split(fp16=0.5, fp32=0.25, math="fast")), hpcmix.record() as log:
        assert formats_used(xp, same, 4 * BLOCK) == ["fp16", "fp16", "fp32", "fp64"]
        assert formats_used(xp, same.using(Split()), 9) == ["fp64"]
    mixed, plain = log
    assert (mixed.name, mixed.method, mixed.math, mixed.native_share) == (
        "same",
        "fp16",
        "fast",
        0.25,
    )
    assert mixed.shares == {"fp64": 0.25, "fp32": 0.25, "fp16": 0.5}
    assert (plain.method, plain.native_share, plain.seconds > 0) == ("native", 1, True)


def test_the_record_counts_operations():
    @hpcmix.kernel
    def dots(i, x, out):
        out[i] = hpcmix.sum(x.shape[0], lambda j: x[i] * x[j]) / 2

    with hpcmix.record() as log:
        dots(np.ones(10), np.ones(10))
    assert log[0].flops == 10 * (2 * 10 + 1)


@pytest.mark.gpu
def test_a_new_split_or_scalar_compiles_nothing(monkeypatch):
    cp = require_cupy()
    formats_used(cp, same.using(Split(fp32=0.3, fp16=0.3)), 99 * BLOCK)
    monkeypatch.setattr("hpcmix.kernels.cuda.compiling.cubin", pytest.fail)
    split = Split(fp32=0.1, fp16=0.6, order="scattered")
    assert formats_used(cp, same.using(split), 90 * BLOCK).count("fp16") == 54


@pytest.mark.gpu
def test_a_captured_scattered_split_outlives_the_caches():
    cp, split = require_cupy(), Split(fp16=0.5, order="scattered")
    with cp.cuda.Stream(non_blocking=True) as stream:
        x, (wanted, out) = cp.full(64 * BLOCK, 1 / 3), cp.zeros((2, 64 * BLOCK))
        same.using(split)(x, wanted)
        stream.begin_capture()
        same.using(split)(x, out)
        graph = stream.end_capture()
        for count in range(65, 400):
            same.using(split)(*cp.zeros((2, count * BLOCK)))
        graph.launch(stream)
        assert (out == wanted).all()


@pytest.mark.gpu
def test_the_plan_moves_the_work_and_the_outputs_come_back():
    cp, split = require_cupy(), Split(bf16=1)
    for xp, device in ((np, "gpu"), (cp, "cpu")):
        x, out = xp.full(5, 1 / 3), xp.zeros((5, 2))
        with hpcmix.precision(device=device, split=split), hpcmix.record() as log:
            same(x, out[:, 1])
        assert log[0].device == device
        assert to_host(out).tolist() == [[0, float(rounded(1 / 3, "bf16"))]] * 5
    with pytest.raises(hpcmix.InputError, match="on the host and GPU 0"):
        same(np.ones(1), cp.ones(1))


@pytest.mark.gpu
def test_more_than_2_to_the_31_indices():
    @hpcmix.kernel
    def count(i, out):
        out[i] = i % 251

    out = require_cupy().zeros(2**31 + 1001, np.uint8)
    count(out)
    assert out[-2000:].tolist() == [i % 251 for i in range(out.size - 2000, out.size)]
