import json
import re

import numpy as np
import pytest

import hpcmix
from hpcmix.core.arrays import to_host
from tests.support import ROOT, python, relative_error, succeeded

EXAMPLE = ROOT / "jobs" / "own_loop.py"


def test_the_example_takes_ten_lines_and_meets_its_tolerance(tmp_path):
    assert EXAMPLE.read_text().count("  # hpcmix") <= 10
    done = succeeded(python(EXAMPLE, tmp_path, ranks=2))
    assert 1e-12 < float(re.fullmatch(r"relative error (\S+)\n", done.stdout)[1]) <= 1e-6


KILLED = """
import os, signal, sys, numpy as np, hpcmix
from mpi4py import MPI
half = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank > 0)
if MPI.COMM_WORLD.rank:
    x, count, seen = np.arange(half.rank + 2.0), 0, []
    with hpcmix.Controller(half, 1e-6, out=sys.argv[1], inputs=[], checkpoint_seconds=0) as control:
        x, count = control.resume(x, count)
        for step in control.steps(30):
            if step == int(sys.argv[2]):
                os.kill(os.getpid(), signal.SIGKILL)
            seen.append(step)
            x, count = control.advance(x + half.allreduce(step), count + 1)
    assert (count, type(count), x.tolist()) == (30, int, list(np.arange(half.rank + 2) + 870))
    assert 0 < seen[0] <= 20
"""


def test_a_killed_loop_resumes_on_its_own_communicator(tmp_path):
    python("-c", KILLED, tmp_path, 20, ranks=3)
    assert "ranks = 2 there and 1 here" in python("-c", KILLED, tmp_path, -1, ranks=2).stderr
    succeeded(python("-c", KILLED, tmp_path, -1, ranks=3))


UNEQUAL = """
import json, numpy as np, hpcmix
from mpi4py import MPI

@hpcmix.kernel
def wave(i, x, out):
    out[i] = np.sin(x[i])

x, out = np.ones((2, 8192))
sites = {"wave": hpcmix.Narrowed(0.01, len(x))}
with hpcmix.Controller(MPI.COMM_WORLD, 0.0105, sites=sites, errors="each") as control:
    control.resume()
    for _ in control.steps(10**6):
        slow = MPI.COMM_WORLD.rank == (len(control.rounds) >= 6)
        for _ in range(40 if slow else 1):
            wave(x, out)
        control.advance()
        if len(control.rounds) == 12:
            break
if MPI.COMM_WORLD.rank == 0:
    print(json.dumps([entry["plan"]["sites"]["wave"] for entry in control.rounds]))
"""


def test_the_budget_goes_to_whichever_rank_is_slow():
    shares = json.loads(succeeded(python("-c", UNEQUAL, ranks=2)).stdout)
    assert shares[0] == [0.5, 0.5]
    assert shares[5] == shares[11][::-1] == [1, 0]


@hpcmix.kernel
def grow(i, x):
    x[i] = x[i] * 1.1


def narrow_loop(xp, leave_at=None, **options):
    x, seen = xp.ones(5), []
    sites = {"grow": hpcmix.Narrowed(0.0)}
    with hpcmix.Controller(None, 1e-6, sites=sites, errors="each", **options) as control:
        x = control.resume(x)
        for step in control.steps(12):
            seen.append(step)
            grow(x)
            spoilt = step == 3 and hpcmix.planned("grow").split.fp32
            x = control.advance(x + spoilt, measured={"grow": 1.0 if spoilt else 1e-8})
            if step == leave_at:
                break
    return x, seen


def test_a_round_that_breaks_the_budget_is_undone(xp, tmp_path):
    x, seen = narrow_loop(xp, out=tmp_path, inputs=[xp.ones(2)], checkpoint_seconds=0)
    assert seen.count(3) == 2
    assert relative_error(to_host(x), np.full(5, 1.1**12)) < 1e-6
    assert hpcmix.planned("grow").split is None
    again, seen = narrow_loop(xp, out=tmp_path, inputs=[xp.ones(2)])
    assert (again.tolist(), type(again), seen) == (x.tolist(), type(x), [])
    with pytest.raises(hpcmix.StorageError, match="its inputs differs"):
        narrow_loop(xp, out=tmp_path, inputs=[xp.zeros(2)])


def test_leaving_a_broken_round_is_an_error(monkeypatch):
    monkeypatch.setattr("hpcmix.control.balance.rebalance._SHORTEST_ROUND", 99)
    with pytest.raises(hpcmix.AccuracyError, match="broke the budget"):
        narrow_loop(np, leave_at=3)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda c: list(c.steps(2)), "call resume before steps"),
        (lambda c: (c.resume(1), list(c.steps(2))), "without a call to advance"),
        (lambda c: (c.resume(1), c.advance(1)), "once in each step"),
        (lambda c: (c.resume(1), [c.advance(1, 2) for _ in c.steps(2)]), "given 2 values"),
        (lambda c: (c.resume(), [c.advance(measured={"k": 1}) for _ in c.steps(2)]), "'k'"),
        (lambda c: c.resume({"x": 1}), "not dict"),
        (lambda c: hpcmix.Controller(None, 1e-6, out="x"), "out needs inputs"),
        (lambda c: hpcmix.Controller(1e-6, 1e-6), "communicator = 1e-06"),
    ],
)
def test_misuse_is_explained_and_leaves_no_plan_behind(misuse, message):
    with pytest.raises(hpcmix.InputError, match=message), hpcmix.Controller(None, 1e-6) as control:
        misuse(control)
    assert hpcmix.planned().rtol is None
