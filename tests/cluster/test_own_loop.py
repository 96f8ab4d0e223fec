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
    with pytest.raises(hpcmix.StorageError, match="its input differs"):
        narrow_loop(xp, out=tmp_path, inputs=[xp.zeros(2)])


@pytest.mark.parametrize("most_steps", [1, 8])
def test_leaving_a_broken_round_is_an_error(monkeypatch, most_steps):
    monkeypatch.setattr("hpcmix.control.balance.rebalance._SHORTEST_ROUND", 99)
    monkeypatch.setattr("hpcmix.control.balance.rebalance._MOST_STEPS", most_steps)
    with pytest.raises(hpcmix.AccuracyError, match="broke the budget"):
        narrow_loop(np, leave_at=3)


def test_stopping_waits_for_a_round_that_stands_whoever_follows_the_plan():
    with hpcmix.Controller(None, 1e-9, sites={"own": hpcmix.Narrowed(0)}) as control:
        x = control.resume(np.ones(3))
        for _ in control.steps(50):
            narrow = hpcmix.planned("own").split.fp32
            x = x.astype("f" if narrow else "d") / 3
            x = control.advance(x, measured={"own": 1e-7 * narrow}, stop=x[0] < 0.2)
    assert x.tolist() == [1 / 3 / 3] * 3
    assert control.rounds[0]["verdict"] == "rolled back"


def test_a_loop_that_is_run_again_does_not_pass_its_stop(tmp_path):
    for _ in range(2):
        options = {"out": tmp_path, "inputs": [], "checkpoint_seconds": 0}
        with hpcmix.Controller(None, 1e-6, **options) as control:
            x = control.resume(0)
            for _ in control.steps(50):
                x = control.advance(x + 1, stop=x + 1 >= 10)
        assert x == 10


def test_products_that_are_not_listed_are_as_good_as_fp64_in_every_entry():
    a = 10.0 ** -(3 * abs(np.arange(20) - np.arange(20)[:, None]))
    with hpcmix.Controller(None, 1e-3, sites={"rough": hpcmix.Kept()}, method="crt") as control:
        control.resume()
        for _ in control.steps(1):
            rough, other = (hpcmix.matmul(a, a, name=name) for name in ("rough", "other"))
            control.advance()
    assert abs(other / (a @ a) - 1).max() < 1e-14 < 0.5 < abs(rough / (a @ a) - 1).max()


def test_an_error_that_no_plan_mends_is_raised():
    def loop(control):
        control.resume()
        for _ in control.steps(5):
            control.advance(measured={"pinned": 1e-3})

    with pytest.raises(hpcmix.AccuracyError, match="even with no narrow blocks"):
        loop(hpcmix.Controller(None, 1e-6, sites={"pinned": hpcmix.Narrowed(0)}))


def test_a_step_that_is_left_does_not_count_and_leaves_no_plan():
    seen = []
    with hpcmix.Controller(None, 1e-6, method="crt") as control:
        control.resume()
        for count in range(5, 60, 5):
            for step in control.steps(count):
                if step == count - 2:
                    break
                seen.append(step)
                hpcmix.matmul(np.full((9, 9), 0.1), np.full((9, 9), 0.3))
                control.advance()
            assert (hpcmix.planned().rtol, hpcmix.planned().method) == (None, "auto")
    assert seen == list(range(53))
    assert 0 < control.error <= 1e-6


def test_a_checkpoint_keeps_kinds_of_number_and_belongs_to_one_error_model(tmp_path):
    def loop(sensitivity):
        options = {"out": tmp_path, "inputs": [], "checkpoint_seconds": 0}
        with hpcmix.Controller(None, 1e-6, sensitivity=sensitivity, **options) as control:
            values = control.resume(np.float32(1), 1j, True)
            for _ in control.steps(2):
                values = control.advance(*values)
        return list(map(type, values))

    assert loop(1.0) == loop(1 + 1e-12) == [np.float32, complex, bool]
    with pytest.raises(hpcmix.StorageError, match="its error model differs"):
        loop(10.0)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda c: list(c.steps(2)), "call resume before steps"),
        (lambda c: (c.resume(1), list(c.steps(2))), "without a call to advance"),
        (lambda c: (c.resume(1), c.advance(1)), "once in each step"),
        (lambda c: (c.resume(1), [c.advance(1, 2) for _ in c.steps(2)]), "given 2 values"),
        (lambda c: (c.resume(), [c.advance(measured={"k": 1}) for _ in c.steps(2)]), "'k'"),
        (lambda c: (c.resume(), list(c.steps(2.5))), "count = 2.5"),
        (lambda c: c.resume({"x": 1}), "not dict"),
        (lambda c: hpcmix.Controller(None, 1e-6, out="x"), "out needs inputs"),
        (lambda c: hpcmix.Controller(1e-6, 1e-6), "communicator = 1e-06"),
    ],
)
def test_misuse_is_explained_and_leaves_no_plan_behind(misuse, message):
    with pytest.raises(hpcmix.InputError, match=message), hpcmix.Controller(None, 1e-6) as control:
        misuse(control)
    assert hpcmix.planned().rtol is None
