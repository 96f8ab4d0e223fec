"""The scripts in jobs/ that fit hpcmix into other libraries' solvers."""

import re

import pytest

from tests.support import ROOT, python, succeeded


@pytest.mark.parametrize("name", ["pyscf_density", "pyscf_exchange", "scipy_lobpcg"])
def test_emulation_reaches_the_librarys_own_answer(name):
    pytest.importorskip(name.split("_")[0])
    said = succeeded(python(ROOT / "jobs" / f"{name}.py", "crt")).stdout
    ours, theirs = map(float, re.findall(r"-?\d+\.\d{10}", said))
    assert abs(ours - theirs) < 1e-8
    assert "by ['crt']" in said
