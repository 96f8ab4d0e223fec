"""Signals, sent as a terminal, a user or a launcher sends them."""

import os
import re
import signal
import time

import pytest

import hpcmix
from tests.cluster.trials import TOLERANCE, Trial
from tests.support import python, started, succeeded, until


@pytest.mark.parametrize(
    ("ranks", "workers", "number"),
    [
        (1, 0, signal.SIGINT),
        (1, 2, signal.SIGINT),
        (1, 2, signal.SIGTERM),
        (2, 0, signal.SIGTERM),
        pytest.param(2, 0, signal.SIGUSR1, marks=pytest.mark.gpu),
    ],
)
def test_a_signal_saves_the_last_step_and_ends_every_process(tmp_path, ranks, workers, number):
    trial = Trial.made(tmp_path, settings="" if number == signal.SIGUSR1 else 'device = "cpu"')
    arguments = "-m", "hpcmix", "run", trial.job, "--out", trial.out, "--workers", workers
    with started(*arguments, ranks=ranks, env=trial.mark) as process:
        trial.wait_for_a_round()
        if ranks == 1:
            os.killpg(process.pid, number)
        else:
            trial.ranks()[-1].send_signal(number)  # the others must hear of it from this one
        stderr = process.communicate(timeout=30)[1]
        until(lambda: not trial.processes(), 5)
    assert process.returncode == 75, stderr
    (saved,) = re.findall(rf"stopped by {number.name}, with a checkpoint after step (\d+)", stderr)
    assert "Traceback" not in stderr
    assert hpcmix.run(trial.job, out=trial.out, pause=0).resumed_at == int(saved)
    assert trial.error() <= TOLERANCE


def test_a_second_ctrl_c_does_not_wait_for_the_step(tmp_path):
    trial = Trial.made(tmp_path, pause=200)
    with started("-m", "hpcmix", "run", trial.job, "--out", trial.out) as process:
        until((trial.out / "rounds.jsonl").exists)
        for _ in range(2):
            time.sleep(1.5)
            assert process.poll() is None
            process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130


def test_python_gets_an_interrupt_and_its_handlers_back(tmp_path):
    trial, theirs = Trial.made(tmp_path, pause=0), lambda *_: None
    before = signal.signal(signal.SIGUSR1, theirs)

    def interrupt(_):
        assert signal.getsignal(signal.SIGUSR1) is theirs
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as caught:
        hpcmix.run(trial.job, out=trial.out, progress=interrupt)
    assert signal.signal(signal.SIGUSR1, before) is theirs
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert isinstance(caught.value, hpcmix.Stopped)
    assert trial.checkpoints


def test_a_ctrl_c_in_the_last_round_is_not_swallowed(tmp_path):
    def interrupt(state):
        if state.steps == 10:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        hpcmix.run("nbody", out=tmp_path, progress=interrupt)
    assert hpcmix.run("nbody", out=tmp_path).reused


LOOP = """
import signal, sys, time, hpcmix
with hpcmix.Controller(None, 1e-6, out=sys.argv[1], inputs=[]) as control:
    total, seen = control.resume(0), []
    for step in control.steps(100):
        if step == 20:
            signal.raise_signal(signal.SIGTERM)
        seen.append(step)
        total = control.advance(total + step)
assert total == 4950 and seen[0] > 20
"""


def test_a_solvers_own_loop_is_saved_too(tmp_path):
    stopped = python("-c", LOOP, tmp_path)
    assert (stopped.returncode, stopped.stderr.count("\n")) == (75, 1)
    succeeded(python("-c", LOOP, tmp_path))
