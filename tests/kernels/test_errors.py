"""Each error names the user's line, and a remedy."""

import math

import numpy as np
import pytest

import hpcmix

TABLE = np.arange(4.0)


def leaking(i, x, out):
    kept = []
    hpcmix.sum(3, lambda j: kept.append(x[i] + 1) or 1)
    out[i] = kept[0]


def counting(i, x, out):
    turns = 0

    def body(j, _):
        nonlocal turns
        turns += 1

    hpcmix.loop(3, body)
    out[i] = turns


def branching(i, x, out):
    if x[i] > 0:
        out[i] = 1


def storing(expression):
    def body(i, x, out):
        out[i] = expression(i, x)

    return body


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (branching, r"`if x\[i\] > 0:`.*np\.where"),
        (storing(lambda i, x: max(x[i], 0)), r"max\(x.*np\.maximum"),
        (storing(lambda i, x: math.exp(x[i])), r"math\.exp\(x.*np\.exp"),
        (storing(lambda i, x: sum(x[j] for j in range(x.shape[0]))), r"range.*hpcmix\.loop"),
        (storing(lambda i, x: x[len(x) - 1]), r"len\(x.*x\.shape\[0\]"),
        (storing(lambda i, x: x * 2), r"x \* 2.*as a whole"),
        (storing(lambda i, x: np.sum(x)), r"np\.sum.*hpcmix\.sum"),
        (storing(lambda i, x: x[i] + x), r"whole array"),
        (storing(lambda i, x: x[i : i + 2]), r"cannot be sliced"),
        (storing(lambda i, x: x[i, i]), r"1 dimensions, but is given 2"),
        (storing(lambda i, x: x[i / 2]), r"i / 2.*astype\(int\)"),
        (storing(lambda i, x: TABLE[i]), r"TABLE.*as an argument"),
        (storing(lambda i, x: np.arcsinh(x[i])), r"no arcsinh: write it with absolute, add"),
        (storing(lambda i, x: x[i] > 0 & x[i]), r"put each comparison in \( \)"),
        (storing(lambda i, x: x[i].astype(np.float32)), r"Split"),
        (storing(lambda i, x: x[i] * 1j), r"this is a complex"),
        (storing(lambda i, x: x[9]), r"x has shape \(4,\), but is subscripted with 9"),
        (storing(lambda i, x: hpcmix.sum(5, lambda j: x[j])), r"with 4 on axis 0"),
        (storing(lambda i, x: hpcmix.loop(2, lambda j, v: (v, v), 0)), r"returns 2 values"),
        (storing(lambda i, x: hpcmix.sum(x[i], lambda j: j)), r"count is a float"),
        (storing(lambda i, x: x.nonsense), r"x\.nonsense.*AttributeError"),
        (counting, r"hpcmix\.loop\(3.*cannot rebind"),
        (leaking, r"kept\[0\].*return it from the loop"),
        (lambda i, x, out: x[i], r"returns nothing"),
        (lambda i, x, out: out.__setitem__(0, x[i]), r'over="x"'),
        (lambda i, x, out: hpcmix.atomic_add(out, 0, x[i]), r'nothing is stored.*over="x"'),
        (lambda i, x, out: out.__setitem__(i, out[i - 1]), r"another index's entries"),
    ],
)
def test_what_cannot_be_traced(function, message):
    out = np.full(4, 7.0)
    with pytest.raises(hpcmix.InputError, match=rf"^test_errors\.py:\d+: .*{message}"):
        hpcmix.kernel(function)(np.ones(4), out)
    assert (out == 7).all()


@hpcmix.kernel
def smooth(i, x, out):
    out[i] = x[i - 1] + x[i]


@hpcmix.kernel(over="x")
def total(i, x, out):
    hpcmix.atomic_add(out, 0, x[i])


@hpcmix.kernel(over="x")
def clobber(i, x, out):
    out[0] = x[i]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: smooth(a, a), r"x\[i - 1\].*x and out are one array.*separate array"),
        (lambda a: smooth(a[1:], a[:-1]), r"out\[i\] = .*x and out overlap in memory.*copy"),
        (lambda a: smooth(a[:3], a.copy()), r"x has shape \(3,\), but is subscripted with 7"),
        (lambda a: smooth(a), r"smooth: missing a required argument: 'out'.*without its index"),
        (lambda a: smooth([1.0], a), "x is a list"),
        (lambda a: smooth(1.0, a), r"out\[i\] = .*not subscriptable"),
        (lambda a: smooth(a + 0j, a), r"pass x\.real and x\.imag"),
        (lambda a: total(a, a[:1].astype("f2")), "too narrow to add into"),
        (lambda a: total(a, a[:1].astype(int)), "holds integers, but a float"),
        (lambda a: total(2.0, a), "x must be an array"),
        (lambda a: clobber(a, a.copy()), r"out\[0\] = .*stored by many indices.*atomic_add"),
        (lambda a: smooth.using(0.5), "takes a hpcmix.Split"),
        (lambda a: smooth.using(threads=100), "threads = 100"),
        (lambda a: hpcmix.Split(fp32=0.7, fp16=0.7), "more than 1"),
        (lambda a: hpcmix.Split(fp16=float("nan")), "fp16 = nan"),
        (lambda a: hpcmix.Split.of_blocks(["fp8"]), "'fp8'"),
        (lambda a: smooth.using(hpcmix.Split.of_blocks(["fp32"] * 2))(a, a.copy()), "has 1 of"),
        (lambda a: hpcmix.kernel(over="y")(lambda i, x: 0), "over = 'y' is not one of"),
        (lambda a: hpcmix.kernel("x"), "takes a function"),
        (lambda a: hpcmix.sum(3, abs), "only inside"),
        (lambda a: hpcmix.convert(a, "fp8"), "format = 'fp8'"),
    ],
)
def test_wrong_arguments(xp, call, message):
    a = xp.ones(8)
    with pytest.raises(hpcmix.InputError, match=message):
        call(a)
    assert (a == 1).all()


def test_outputs_that_cannot_be_written():
    with pytest.raises(hpcmix.InputError, match="out is written, but is read-only"):
        smooth(np.ones(1), np.broadcast_to(1.0, 1))
    with pytest.raises(hpcmix.InputError, match="entries may overlap"):
        smooth(np.ones(3), np.lib.stride_tricks.as_strided(np.ones(1), (3,), (0,)))
    with pytest.raises(hpcmix.InputError, match="holds >f8"):
        smooth(np.ones(3, ">f8"), np.ones(3))


@pytest.mark.parametrize(
    ("factor", "message"),
    [
        (300.0, "90000 overflows fp16"),
        (1e-5, "1e-10 vanishes in fp16"),
        (None, r"1e\+06 overflows"),
    ],
)
def test_a_constant_or_a_scalar_that_does_not_fit(xp, factor, message):
    @hpcmix.kernel
    def scale(i, factor, out):
        out[i] *= 1e6 if factor is None else factor * factor

    out = xp.ones(4096)
    with pytest.raises(hpcmix.AccuracyError, match=rf"out\[i\] \*=.*{message}"):
        scale.using(hpcmix.Split(fp16=0.5))(factor, out)
    assert (out == 1).all()
