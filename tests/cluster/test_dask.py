"""Private clusters, the scripts in jobs/, and workers that die."""

import errno
import logging
import multiprocessing.util
import os
import re
import signal
from contextlib import ExitStack

import psutil
import pytest
from distributed import Client, LocalCluster, Security

import hpcmix
from hpcmix.cluster.result import read_result
from hpcmix.cluster.workers import own_workers
from hpcmix.core.errors import WorkerLostError
from tests.cluster.kills import LONGEST_HANG
from tests.cluster.trials import TOLERANCE, Trial
from tests.support import ROOT, python, started, succeeded, until

OFTEN = 'device = "cpu"\ncheckpoint_seconds = 0.1'
KILLED_EARLY = "killed (by signal 9 )?as it started"  # a broken pipe does not tell the signal


def private(count, **options):
    return hpcmix.private_cluster(
        LocalCluster, n_workers=count, silence_logs=logging.CRITICAL, **options
    )


def killing(trial, victims):
    """A `progress` function that kills these processes once there is a checkpoint."""

    def progress(_):
        while trial.checkpoints and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    return progress


def test_a_private_cluster_refuses_strangers_and_has_no_http_port():
    with private(1) as client:
        address, (worker,) = client.scheduler.address, client.nthreads()
        servers = [address, worker, client.scheduler_info()["workers"][worker]["nanny"]]
        listening = {
            f"tls://{link.laddr.ip}:{link.laddr.port}"
            for process in (os.getpid(), *client.run(os.getpid).values())
            for link in psutil.Process(process).net_connections()
            if link.status == "LISTEN"
        }
        assert listening == set(servers)
        closed = client.run(lambda dask_worker: dask_worker.http_server.address)
        assert closed == {worker: "127.0.0.1"}
        # This one trusts the scheduler, so only the scheduler can do the refusing.
        other = Security.temporary()
        other.tls_ca_file = client.security.tls_ca_file
        for at, security in (address.replace("tls", "tcp"), None), (address, other):
            with pytest.raises(OSError, match=r"Timed out|reset|closed|SSL"):
                Client(at, security=security, timeout=1, set_as_default=False)
        with Client(address, security=client.security, set_as_default=False) as friend:
            assert friend.submit(abs, -1).result() == 1


@pytest.mark.parametrize("replaced", [True, False])
def test_a_run_goes_on_with_the_workers_that_remain_or_replace_one(
    tmp_path, caplog, monkeypatch, device, replaced
):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    trial = Trial.brief(tmp_path, OFTEN)
    with private(3) as client:
        if not replaced:
            for nanny in client.cluster.workers.values():
                nanny._on_worker_exit_sync = nanny.process.on_exit = lambda _: None
        progress = killing(trial, [min(client.run(os.getpid).values())])
        options = {"device": device, "wait_seconds": 60 if replaced else 2}
        result = hpcmix.run(trial.job, out=trial.out, client=client, progress=progress, **options)
    assert (result.shards, result.device, result.resumed_at > 0) == (2 + replaced, device, True)
    assert caplog.text.count("Going on from the last checkpoint") == 1
    assert trial.error() <= TOLERANCE


def test_a_job_that_workers_cannot_import_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("import hpcmix\nclass Mine(hpcmix.Nbody): pass")
    with private(1) as client:
        monkeypatch.syspath_prepend(tmp_path)
        with pytest.raises(hpcmix.ClusterError, match=r"cannot import.*only_here"):
            hpcmix.run("only_here:Mine", out=tmp_path / "out", client=client)


def test_a_client_with_no_workers_is_not_waited_for_long(tmp_path):
    with private(0) as client, pytest.raises(hpcmix.ClusterError, match="has no workers"):
        hpcmix.run("density", out=tmp_path, client=client, wait_seconds=0.2)


@pytest.mark.gpu
def test_the_local_script_runs(tmp_path):
    trial = Trial.made(tmp_path, "Density", settings="", pause=0)
    done = succeeded(python(ROOT / "jobs" / "dask_local.py", trial.job, "--out", trial.out))
    assert "gpu shards" in done.stdout
    assert trial.error() <= TOLERANCE


def test_the_local_script_runs_on_stand_in_gpus_and_saves_at_ctrl_c(tmp_path):
    pytest.importorskip("dask_cuda")
    trial = Trial.brief(tmp_path)
    arguments = ROOT / "jobs" / "dask_local.py", trial.job, "--out", trial.out
    env = {"DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC": "1", "DASK_CUDA_TEST_SINGLE_GPU": "1"}
    env |= {"CUDA_VISIBLE_DEVICES": "0"}
    with started(*arguments, env=env) as process:
        trial.wait_for_a_round()
        os.killpg(process.pid, signal.SIGINT)
        assert "with a checkpoint" in process.communicate(timeout=30)[1]
    succeeded(python(*arguments, env=env))
    assert read_result(trial.out / "result.h5").resumed_at
    assert trial.error() <= TOLERANCE


@pytest.fixture
def existing(tmp_path):
    """A scheduler and two workers from Dask's own commands, and the options that reach it."""
    made, ca, key = Security.temporary(), tmp_path / "ca.pem", tmp_path / "key.pem"
    ca.write_text(made.tls_ca_file)
    key.write_text(made.tls_client_key)
    found = tmp_path / "scheduler.json"
    common = "--tls-ca-file", ca, "--tls-cert", ca, "--tls-key", key, "--protocol", "tls"
    common += "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    common += "--scheduler-file", found
    with ExitStack() as stack:
        members = [stack.enter_context(started("-m", "dask", "scheduler", "--port", 0, *common))]
        worker = "-m", "dask", "worker", "--no-nanny", "--nthreads", 1, *common
        members += [stack.enter_context(started(*worker)) for _ in range(2)]
        for member in members[1:]:
            assert any("Registered to" in line for line in member.stderr)
        address = found.read_text().split('"address": "')[1].split('"')[0]
        yield members, (address, "--ca", ca, "--cert", ca, "--key", key)


@pytest.mark.parametrize("victim", ["worker", "scheduler"])
def test_the_script_for_an_existing_scheduler_meets_a_death(tmp_path, existing, victim):
    members, options = existing
    trial = Trial.brief(tmp_path, OFTEN + "\nwait_seconds=2")
    arguments = ROOT / "jobs" / "dask_existing.py", trial.job, *options, "--out", trial.out
    with started(*arguments) as process:
        until(lambda: trial.checkpoints)
        members[victim == "worker"].kill()
        stdout, stderr = process.communicate(timeout=100 if victim == "worker" else LONGEST_HANG)
    if victim == "worker":
        assert "on 1 cpu shards" in stdout, stderr
        assert trial.error() <= TOLERANCE
    else:
        assert "run again to go on" in stderr
        assert process.returncode


def test_the_script_refuses_a_scheduler_without_tls():
    script = ROOT / "jobs" / "dask_existing.py"
    assert "without TLS" in python(script, "density", "127.0.0.1:1", "--ca=a", "--cert=b").stderr


def test_workers_start_on_one_core_and_again_if_one_is_killed_as_it_starts(tmp_path):
    trial, core = Trial.made(tmp_path, "Density", pause=0), min(os.sched_getaffinity(0))
    arguments = "-m", "hpcmix", "run", trial.job, "--out", trial.out, "--workers", 2
    with started(*arguments, under=("taskset", "-c", str(core)), env=trial.mark) as process:
        until(trial.workers)[0].kill()
        stderr = process.communicate(timeout=200)[1]
    losses = re.findall(KILLED_EARLY, stderr)
    assert (process.returncode, len(losses)) == (0, 1), stderr
    assert trial.error() <= TOLERANCE


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("fate", "message"), [("killed", KILLED_EARLY), ("refused", "start: .* no room")]
)
def test_a_worker_that_never_gets_its_orders_is_not_waited_for(monkeypatch, fate, message):
    spawn, fates = multiprocessing.util.spawnv_passfds, [None, fate]

    def spawning(path, arguments, descriptors):
        mine = "--multiprocessing-fork" in arguments and fates.pop()
        if mine == "refused":
            raise OSError(errno.EAGAIN, "no room")
        child = spawn(path, arguments, descriptors)
        if mine:
            os.kill(child, signal.SIGKILL)
            os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)  # multiprocessing must reap it
        return child

    monkeypatch.setattr(multiprocessing.util, "spawnv_passfds", spawning)
    with pytest.raises(hpcmix.ClusterError, match=message) as caught, own_workers((), 2):
        pass
    assert isinstance(caught.value, WorkerLostError) == (fate == "killed")
    assert not multiprocessing.active_children()


def test_a_script_with_no_main_guard_is_told_so(tmp_path):
    (tmp_path / "script.py").write_text("import hpcmix; hpcmix.run('density', workers=1)")
    last = python("script.py", cwd=tmp_path).stderr.splitlines()[-1]
    assert last.endswith('under `if __name__ == "__main__":`')


def test_a_daemon_is_told_that_it_cannot_start_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    with pytest.raises(hpcmix.ClusterError, match=r"cannot start workers$"):
        hpcmix.run("density", out=tmp_path, workers=1)


def test_killed_ranks_and_workers_resume(device):
    done = succeeded(python("-m", "tests.cluster.kills", 3, "--seed", 2, "--device", device))
    assert "were killed" in done.stdout
