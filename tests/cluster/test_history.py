"""What checkpoints keep beside the arrays: a long run's rounds, and its tuners."""

import json

import h5py
import numpy as np
import pytest

import hpcmix
from hpcmix.cli.report.page import write_report
from hpcmix.cli.summary import steps_taken
from hpcmix.cluster import history
from hpcmix.cluster.files import publish
from hpcmix.core.arrays import to_host
from hpcmix.solvers.nbody import plummer


@pytest.fixture(autouse=True)
def _short_rounds_and_little_room(monkeypatch):
    monkeypatch.setattr("hpcmix.control.balance.rebalance._MOST_STEPS", 1)
    monkeypatch.setattr(history, "_MOST_REPORTS", 16)
    monkeypatch.setattr(history, "_FEWEST_ROUNDS", 16)


def stop_at(steps):
    def progress(state):
        if state.steps == steps:
            raise KeyboardInterrupt

    return {"progress": progress, "checkpoint_seconds": 0}


def logged(out):
    return [json.loads(line) for line in (out / "rounds.jsonl").read_text().splitlines()[1:]]


def fail_once(errors, action):
    def failing(*arguments):
        if errors:
            raise errors.pop()
        action(*arguments)

    return failing


def total(rounds, key):
    return sum(entry["reports"][0][key] for entry in rounds)


@pytest.mark.parametrize("log_is_lost", [False, True])
def test_a_long_run_keeps_few_rounds_with_the_right_totals(tmp_path, monkeypatch, log_is_lost):
    job, out = (
        hpcmix.Nbody(**hpcmix.Nbody.example() | {"bodies": plummer(40), "steps": 90}),
        tmp_path / "out",
    )
    with pytest.raises(KeyboardInterrupt):
        hpcmix.run(job, out=out, tolerance=1e-4, **stop_at(60))
    write_report(out, tmp_path / "page.html")
    with monkeypatch.context() as patch:  # a failed copy must not give way to the merged rounds
        patch.setattr("hpcmix.cluster.journal.publish", fail_once([OSError("full")], publish))
        with pytest.raises(hpcmix.StorageError, match="full"):
            hpcmix.run(job, out=out, tolerance=1e-4)
    if log_is_lost:
        (out / "rounds.jsonl").unlink()
    result = hpcmix.run(job, out=out, tolerance=1e-4)
    assert len(result.rounds) <= 16 < len(logged(out))
    assert steps_taken(result.rounds, 1, "cpu") == steps_taken(logged(out), 1, "cpu")
    assert steps_taken(result.rounds, 1, "cpu").startswith("90,")
    for key in "flops", "emulated_flops", "seconds":
        assert total(result.rounds, key) == pytest.approx(total(logged(out), key))
    again = {"out": tmp_path / "again", "replay": out, "tolerance": 1e-4}
    if log_is_lost:
        with pytest.raises(hpcmix.InputError, match="only a summary"):
            hpcmix.run(job, **again)
    else:
        assert np.array_equal(hpcmix.run(job, **again)["positions"], result["positions"])


@hpcmix.kernel
def wave(i, x, out):
    out[i] = np.sin(x[i]) * np.exp(x[i])


class Tuning(hpcmix.Job):
    def solver(self, shard, tolerance):
        return TuningSolver(shard.xp)


class TuningSolver(hpcmix.Solver):
    latest = None

    def __init__(self, xp):
        self.x, self.out, TuningSolver.latest = xp.linspace(0, 1, 4096), xp.empty(4096), self
        self.fast = hpcmix.tune(wave, self.x, self.out, tolerance=1e-2)
        self.searching = hpcmix.Bisecting(wave, tolerance=3e-8)

    def begin(self):
        self.state = {"left": 12}

    def outlook(self):
        return hpcmix.Outlook("go", self.state["left"])

    def step(self):
        self.fast(self.x, self.out)
        self.searching(self.x, self.out)
        self.state["left"] -= 1

    def finish(self):
        return hpcmix.Answer({"out": self.out}, 0.0, {}, "")


def test_a_solvers_tuners_go_on_where_they_were(tmp_path, device):
    with pytest.raises(KeyboardInterrupt):
        hpcmix.run(Tuning(), out=tmp_path, device=device, **stop_at(11))
    first = TuningSolver.latest
    with h5py.File(max(tmp_path.glob("checkpoints/*/shard-0.h5"))) as file:
        assert json.loads(file.attrs["tuners"]).keys() == {"fast", "searching"}
    result = hpcmix.run(Tuning(), out=tmp_path, device=device)
    solver = TuningSolver.latest
    assert (solver.searching.finished, solver.searching.split) == (True, first.searching.split)
    assert solver.fast.tuning.model_dump_json() == first.fast.tuning.model_dump_json()
    assert solver.fast.progress()["calls"] >= first.fast.progress()["calls"]
    x = to_host(solver.x)
    np.testing.assert_allclose(result["out"], np.sin(x) * np.exp(x), atol=1e-5)


def test_a_loops_tuners_are_restored_unless_their_tolerance_has_changed(tmp_path):
    def loop(tolerance):
        x, out = np.linspace(0, 1, 4096), np.empty(4096)
        searching = hpcmix.Bisecting(wave, tolerance=tolerance)
        with hpcmix.Controller(
            None, 1e-6, out=tmp_path, inputs=[], checkpoint_seconds=0
        ) as control:
            control.resume(tuners=[searching])
            restored = searching.finished
            for _ in control.steps(10):
                searching(x, out)
                control.advance()
        return restored

    assert [loop(3e-8), loop(3e-8), loop(1e-9)] == [False, True, False]
