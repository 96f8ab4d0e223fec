"""File systems that are full, slow, or without locks."""

import shutil
import subprocess
import threading

import h5py
import numpy as np
import pytest

import hpcmix
from hpcmix.cluster import lock, shard_file
from tests.cluster.trials import TOLERANCE, Trial
from tests.support import command, python, started, succeeded, until

FILLING = """
import os, shutil, subprocess, sys, hpcmix
from contextlib import suppress
from itertools import product
from pathlib import Path
from hpcmix.control.balance import rebalance
rebalance._MOST_STEPS = 4
job, disk, keep = map(Path, sys.argv[1:])
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk], check=True)

def fill(state):
    if state.steps >= 3 and not (disk / "filler").exists():
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - room))

def interrupt(state):
    if state.steps >= 3:
        raise KeyboardInterrupt

# With no more checkpoints due, it is the log or the result that meets the end of the disk.
for number, (interval, room) in enumerate(product((0, 99), range(0, 65536, 4096))):
    with suppress(KeyboardInterrupt):
        hpcmix.run(job, out=disk / "out", progress=interrupt, checkpoint_seconds=0)
    try:
        hpcmix.run(job, out=disk / "out", progress=fill, checkpoint_seconds=interval)
    except hpcmix.StorageError as error:
        print(error)
        assert not list(disk.glob("out/**/*draft"))
    (disk / "filler").unlink(missing_ok=True)
    hpcmix.run(job, out=disk / "out")
    shutil.move(disk / "out", keep / f"out-{number}")
"""


def test_a_full_disk_is_named_and_keeps_the_last_checkpoint(tmp_path):
    alone = "unshare", "--map-root-user", "--mount"
    if subprocess.run([*alone, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace, for a small disk")
    trial = Trial.made(tmp_path, "Density", pause=0)
    (tmp_path / "disk").mkdir()
    done = succeeded(python("-c", FILLING, trial.job, tmp_path / "disk", tmp_path, under=alone))
    messages = done.stdout.splitlines()
    assert all(name in done.stdout for name in ("shard-0.h5", "rounds.jsonl", "result.h5.draft"))
    assert all(": No space left on device. Mend that, and run again" in one for one in messages)
    assert not done.stderr
    for number in range(32):
        trial.out = tmp_path / f"out-{number}"
        assert hpcmix.run(trial.job, out=trial.out).resumed_at >= 3
        assert trial.error() <= TOLERANCE


@pytest.fixture
def no_locks(tmp_path):
    """The environment of a process to which every lock gives ENOLCK, as NFS may."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    source = "#include <errno.h>\nint flock(int f, int o) { errno = ENOLCK; return -1; }"
    compiling = "cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "shim.so"
    subprocess.run(compiling, input=source, text=True, check=True)
    return {"LD_PRELOAD": str(tmp_path / "shim.so")}


def test_without_locks_a_run_works_and_a_second_is_still_refused(tmp_path, no_locks):
    trial = Trial.made(tmp_path, pause=0.2)
    with h5py.File(tmp_path / "power.h5", "w") as file:
        file["power"] = np.load(tmp_path / "power.npy")
    arguments = "run", trial.job, "--out", trial.out, "--set", f"power={tmp_path}/power.h5"
    with started("-m", "hpcmix", *arguments, env=no_locks) as first:
        trial.wait_for_a_round()
        assert f"another run (process {first.pid} on" in command(*arguments, env=no_locks).stderr
        first.terminate()
        first.wait()
    assert "resumed after" in succeeded(command(*arguments, "--set=pause=0", env=no_locks)).stdout
    assert trial.error() <= TOLERANCE


def test_a_run_on_another_node_counts_only_while_it_is_alive(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_BEAT", 0.05)
    monkeypatch.setattr(lock, "_SILENCE", 1)
    monkeypatch.setattr("fcntl.flock", lambda *_: None)  # as if each node had locks of its own
    monkeypatch.setattr("socket.gethostname", lambda: "n1")
    with lock.locked(tmp_path):
        claim = (tmp_path / ".lock").read_bytes()
        monkeypatch.setattr("socket.gethostname", lambda: "n2")
        with pytest.raises(hpcmix.StorageError, match="on n1"):
            hpcmix.run("nbody", out=tmp_path)
    (tmp_path / ".lock").write_bytes(claim)
    assert hpcmix.run("nbody", out=tmp_path).converged


def test_a_run_that_was_taken_over_while_suspended_writes_no_more(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_BEAT", 99)
    monkeypatch.setattr(lock, "_SILENCE", 0)
    theirs = '{"host": "elsewhere", "process": 1, "beat": 0}'
    with pytest.raises(hpcmix.StorageError, match="taken over"):
        hpcmix.run(
            "nbody", out=tmp_path, progress=lambda _: (tmp_path / ".lock").write_text(theirs)
        )
    assert (tmp_path / ".lock").read_text() == theirs
    assert len((tmp_path / "rounds.jsonl").read_text().splitlines()) == 2


def test_steps_go_on_while_a_checkpoint_is_written_and_do_not_change_it(
    tmp_path, monkeypatch, device
):
    monkeypatch.setattr("hpcmix.control.balance.rebalance._MOST_STEPS", 1)
    trial, released = Trial.made(tmp_path, "Density", "", pause=0), threading.Event()
    write = shard_file.Saver._write
    monkeypatch.setattr(shard_file.Saver, "_write", lambda *a: released.wait(60) and write(*a))
    options = {"out": trial.out, "device": device, "checkpoint_seconds": 1e-9}

    def progress(state):
        if trial.checkpoints:
            assert state.steps > 9
            raise KeyboardInterrupt
        if state.steps == 9:
            released.set()
            until(lambda: list(trial.out.glob("checkpoints/*/*.h5")))

    with pytest.raises(KeyboardInterrupt):
        hpcmix.run(trial.job, progress=progress, **options)
    assert hpcmix.run(trial.job, **options).resumed_at == 1
    assert trial.error() <= TOLERANCE


HUGE = """
import sys, numpy as np, hpcmix

class Huge(hpcmix.Job):
    def solver(self, shard, tolerance):
        return Solver(shard)

class Solver(hpcmix.Solver):
    def __init__(self, shard):
        self.shard = shard
    def begin(self):
        local = np.zeros((self.shard.index, 2**28 + 9))
        local[:, -1] = 7
        self.state = {"row": hpcmix.RowMatrix(self.shard, local, 1), "left": 1}
    def outlook(self):
        return hpcmix.Outlook("pass", self.state["left"])
    def step(self):
        self.state.update(left=0, seen=sum(p[:, -1].sum() for _, p in self.state["row"].panels()))
    def finish(self):
        last = self.shard.sum(self.state["row"].local[:, -1].sum())
        return hpcmix.Answer({"found": np.array([last, self.state["seen"]])}, 0.0, {}, "")

result = hpcmix.run(Huge(), out=sys.argv[1], device="cpu", checkpoint_seconds=0)
assert result["found"].tolist() == [7, 7] and bool(result.resumed_at) == (result.shards == 1)
"""


def test_a_shard_of_more_than_2_gib_is_passed_saved_and_restored(tmp_path):
    try:
        succeeded(python("-c", HUGE, tmp_path, ranks=2))
        (tmp_path / "result.h5").unlink()
        succeeded(python("-c", HUGE, tmp_path))
    finally:
        shutil.rmtree(tmp_path)
