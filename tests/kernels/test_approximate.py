"""The 16-bit library on all 65,536 inputs, held to the errors that the manual states."""

import re

import ml_dtypes
import numpy as np
import pytest

from hpcmix.core.formats import DTYPES, HALVES, rounded
from tests.kernels.support import applying, narrowed, run, same_numbers
from tests.support import ROOT

FUNCTIONS = {
    "rsqrt": lambda x: x**-0.5,
    "asin": np.arcsin,
    "acos": np.arccos,
    **{f.__name__: f for f in (np.exp, np.log, np.reciprocal, np.sqrt, np.sin, np.cos, np.tanh)},
}
ABSOLUTE, FLUSHING = ("sin", "cos", "acos"), ("log", "reciprocal", "sqrt", "rsqrt")


@np.errstate(all="ignore")
def measure(xp, name, format):
    function, limits = FUNCTIONS[name], ml_dtypes.finfo(DTYPES[format])
    x = np.arange(2**16, dtype="u2").view(DTYPES[format])
    kernel = narrowed(applying(lambda x, _: function(x)), format, "approximate")
    found = run(xp, kernel, x, x, np.zeros(len(x)))
    if xp is not np:
        reach = abs(x.astype(float)) <= 1e6 if name in ("sin", "cos") else slice(None)
        same_numbers(found[reach], run(np, kernel, x, x, np.zeros(len(x)))[reach])
    x, tiny = x.astype(float), float(limits.tiny)
    if name in FLUSHING:
        x = np.where(abs(x) < tiny, np.copysign(0, x) if name == "reciprocal" else 0, x)
    exact = function(x) if name != "rsqrt" else 1 / np.sqrt(x)
    finite = np.isfinite(rounded(exact, format))
    same_numbers(found[~finite], rounded(exact, format)[~finite])
    if name in ("sin", "cos"):
        assert (abs(found[finite]) <= 1).all()
        finite &= abs(x) <= 1e6
    normal = finite & ((abs(exact) >= 2 * tiny) | (name in ABSOLUTE))
    assert (abs(found - exact)[finite & ~normal] <= tiny).all()
    return (abs(found - exact) / (1 if name in ABSOLUTE else abs(exact)))[normal].max()


@pytest.mark.parametrize("format", HALVES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_manual_states_each_error(xp, name, format):
    manual = (ROOT / "docs" / "precision.md").read_text(encoding="utf-8")
    row = re.search(rf"^\| {name} \| \w+ \| ([\d.]+) \| ([\d.]+) \|", manual, re.M)
    stated = float(row[1 + HALVES.index(format)])
    assert 0.9 * stated <= measure(xp, name, format) <= stated
