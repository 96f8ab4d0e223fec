from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hpcmix

A = np.random.default_rng(0).standard_normal((20, 30))
B = np.random.default_rng(1).standard_normal((30, 10))


def test_arguments_beat_inner_scopes_which_beat_outer_ones():
    with hpcmix.record() as log:
        with hpcmix.precision(rtol=1e-3, method="crt"):
            hpcmix.matmul(A, B)
            with hpcmix.precision(rtol=1e-9):
                hpcmix.matmul(A, B)
                hpcmix.matmul(A, B, rtol=1e-6)
            hpcmix.matmul(A, B)
        hpcmix.matmul(A, B, name="last")
    outer, inner, argument, outer_again, plain = log
    assert inner.bound <= 1e-9 < argument.bound <= 1e-6 < outer.bound <= 1e-3
    assert outer_again.planes == outer.planes
    assert [call.method for call in log] == ["crt"] * 4 + ["native"]
    assert (plain.name, plain.flops, plain.native_share) == ("last", 12000, 1)


def test_records_nest_and_stay_in_their_thread():
    with hpcmix.record() as outer, ThreadPoolExecutor(1) as pool:
        hpcmix.matmul(A, B)
        with hpcmix.record() as inner:
            hpcmix.matmul(A, B)
        pool.submit(hpcmix.matmul, A, B).result()
    assert (len(outer), len(inner)) == (2, 1)


@pytest.mark.parametrize(
    ("key", "value"),
    [("rtol", 0), ("rtol", 1.5), ("rtol", float("nan")), ("rtol", "1e-8"), ("bound", "row"),
     ("method", "fast"), ("device", "tpu"), ("workspace", -1)],
)  # fmt: skip
def test_a_bad_setting_is_named(key, value):
    with (
        pytest.raises(hpcmix.InputError, match=f"{key} = {value!r}"),
        hpcmix.precision(**{key: value}),
    ):
        pass


def test_a_sites_bound_yields_to_an_inner_block():
    with hpcmix.precision(sites={"a": (1e-3, "norm")}):
        assert (hpcmix.planned("a")[:2], hpcmix.planned("b")[:2]) == (
            (1e-3, "norm"),
            (None, "entry"),
        )
        with hpcmix.precision(bound="entry"):
            assert hpcmix.planned("a")[:2] == (1e-3, "entry")


def test_sites_beat_their_block_and_yield_to_inner_blocks_and_arguments():
    @hpcmix.kernel
    def halve(i, x):
        x[i] = x[i] / 2

    a, sites = (
        np.random.default_rng(0).random((9, 9)),
        {"rough": 1e-3, "halve": hpcmix.Split(fp32=1)},
    )
    with hpcmix.precision(rtol=1e-9, method="crt", sites=sites), hpcmix.record() as log:
        hpcmix.matmul(a, a, name="rough")
        hpcmix.gemm(a, a, name="rough")
        hpcmix.matmul(a, a, name="other")
        hpcmix.matmul(a, a, name="rough", rtol=1e-9)
        with hpcmix.precision(rtol=1e-9):
            hpcmix.matmul(a, a, name="rough")
            halve(a[0])
        with hpcmix.precision(split=hpcmix.Split()):
            halve(a[0])
    assert [call.bound > 1e-9 for call in log[:5]] == [True, True, False, False, False]
    assert [call.method for call in log[5:]] == ["fp32", "native"]
    with (
        pytest.raises(hpcmix.InputError, match=r"sites\['a'\] = 2"),
        hpcmix.precision(sites={"a": 2}),
    ):
        pass
