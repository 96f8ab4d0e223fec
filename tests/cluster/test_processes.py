"""Real ranks and real workers."""

import os
import subprocess
import time

import numpy as np
import psutil
import pytest

import hpcmix
from hpcmix.cluster.result import read_result
from hpcmix.cluster.workers import own_workers
from hpcmix.core.devices import visible_gpus
from hpcmix.solvers.tight_binding import tight_binding
from tests.cluster.jobs import Algebra, Doomed
from tests.support import command, job_file, python, started, stored, succeeded, until

CPU = 'device = "cpu"'
LATTICE = {"hamiltonian": tight_binding(60).toarray(), "occupied": 30}


def assert_algebra(result, a, b):
    wanted = {"gram": a @ a.T, "product": a @ b.T, "transposed": a.T, "applied": a}
    wanted |= {"times": a @ b.T, "prepared": np.tile(a @ b.T, 70), "total": a.T @ a}
    for name, value in (wanted | {"dot": (a * a).sum(), "trace": (a * a).sum()}).items():
        np.testing.assert_allclose(result[name], value, rtol=0, atol=1e-12, err_msg=name)
    assert np.array_equal(result["gram"], result["gram"].T)


@pytest.mark.parametrize(("ranks", "rows"), [(1, 5), (3, 11), (4, 3), (4, 13)])
def test_sharded_algebra_matches_numpy(tmp_path, random, device, ranks, rows):
    a, b = random.standard_normal((rows, 7)), random.standard_normal((9, 7))
    job = job_file(
        tmp_path,
        "tests.cluster.jobs:Algebra",
        f'device = "{device}"\ncheckpoint_seconds = 0',
        a=a,
        b=b,
    )
    succeeded(command("run", job, "--out", tmp_path, ranks=ranks))
    result = read_result(tmp_path / "result.h5")
    assert_algebra(result, a, b)
    assert (result.device, result.shards, result.checks["processes"]) == (device, ranks, ranks)
    assert [len(entry["reports"]) for entry in result.rounds] == [ranks]


def test_workers_are_not_ranks_and_listen_on_loopback_only(tmp_path, random):
    a = random.standard_normal((10, 4))
    job = job_file(tmp_path, "tests.cluster.jobs:Algebra", a=a, b=a)
    succeeded(command("run", job, "--out", tmp_path, "--workers", 2, ranks=2))
    result = read_result(tmp_path / "result.h5")
    assert_algebra(result, a, a)
    assert result.checks == {"processes": 4, "ranks": 0, "exposed": 0}


def test_a_users_client_runs_jobs_and_survives_a_failed_one(tmp_path, random, monkeypatch, device):
    a = random.standard_normal((10, 4))
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("DOOM", "2 1 raise")
    with own_workers((), 2) as (client, _):
        processes = client.run(os.getpid)
        with pytest.raises(hpcmix.ClusterError, match=r"(?s)shard 1 failed.*doomed"):
            hpcmix.run(Doomed(**LATTICE), out=tmp_path / "failed", client=client, device=device)
        result = hpcmix.run(Algebra(a=a, b=a), out=tmp_path, client=client, device=device)
        until(
            lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.actors)).values())
        )
        assert client.run(os.getpid) == processes
    assert_algebra(result, a, a)
    assert (result.device, result.checks["processes"]) == (device, 2)


@pytest.mark.parametrize(
    ("ranks", "workers", "fate", "message"),
    [
        (3, 0, "raise", "ZeroDivisionError: doomed"),
        (1, 2, "kill", "3 losses with no checkpoint"),
        pytest.param(2, 0, "kill", "3 losses with no checkpoint", marks=pytest.mark.gpu),
    ],
)
def test_one_shards_failure_ends_every_process(tmp_path, ranks, workers, fate, message):
    settings = CPU if fate == "raise" else ""
    job = job_file(tmp_path, "tests.cluster.jobs:Doomed", settings, **LATTICE)
    arguments = "-m", "hpcmix", "run", job, "--out", tmp_path, "--workers", workers
    with started(*arguments, ranks=ranks, env={"DOOM": f"0 1 {fate}"}) as process:
        family = set()
        while process.poll() is None:
            family.update(psutil.Process(process.pid).children(recursive=True))
            time.sleep(0.2)
        stderr = process.stderr.read()
        left = psutil.wait_procs(family, timeout=3)[1]
        assert not [member for member in left if member.status() != psutil.STATUS_ZOMBIE]
    assert process.returncode
    assert stderr.count(message) == 1, stderr
    assert not (tmp_path / "result.h5").exists()


@pytest.mark.parametrize(
    ("fault", "message"), [("1 / 0", "ZeroDivisionError"), ("hpcmix.load('x')", "no such file")]
)
def test_an_error_in_one_ranks_own_code_ends_the_rest(tmp_path, fault, message):
    script = f"import hpcmix; hpcmix.run('density', device='cpu', progress=lambda _: {fault})"
    done = python("-c", script, ranks=2, cwd=tmp_path)
    assert done.returncode
    assert message in done.stderr


def test_a_check_that_fails_on_any_shard_fails_the_run(tmp_path):
    job = job_file(
        tmp_path, "tests.cluster.jobs:Algebra", CPU, a=np.eye(2), b=np.eye(2), failing_shard=1
    )
    assert "error: it failed" in command("run", job, "--out", tmp_path, ranks=2).stderr


def test_a_run_takes_any_communicator_and_leaves_mpi_usable(tmp_path):
    script = (
        "import hpcmix; from mpi4py import MPI\n"
        "rank, alone = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank)\n"
        "own = hpcmix.run('nbody', out=str(rank), device='cpu', communicator=alone)\n"
        "result = hpcmix.run('density', device='cpu')\n"
        "assert alone.allreduce(own.shards) == 1\n"
        "assert MPI.COMM_WORLD.allreduce(result.shards) == 4"
    )
    succeeded(python("-c", script, ranks=2, cwd=tmp_path))
    assert stored(tmp_path / "results" / "density", "density").shape == (512, 512)


def test_tasks_that_mpi_does_not_join_are_refused(tmp_path):
    done = command("run", "density", env={"SLURM_STEP_NUM_TASKS": "4"}, cwd=tmp_path)
    assert done.returncode
    assert "started 4 tasks, but MPI sees 1" in done.stderr


@pytest.mark.skipif(bool(visible_gpus()), reason="needs a machine with no GPU")
def test_a_dask_cuda_worker_without_its_gpu_is_an_error(tmp_path):
    pytest.importorskip("dask_cuda")
    done = python("-m", "tests.cluster.stand_in", "gpu", "run", "density", cwd=tmp_path)
    assert done.returncode
    assert "cannot use its GPU" in done.stderr


CONTEXTS = """
import ctypes, sys, hpcmix

def contexts():
    driver, count, active = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    driver.cuInit(0), driver.cuDeviceGetCount(ctypes.byref(count))
    flags = ctypes.byref(ctypes.c_uint())
    state = lambda at: driver.cuDevicePrimaryCtxGetState(at, flags, ctypes.byref(active))
    return [state(at) or active.value for at in range(count.value)]

if __name__ == "__main__":
    result = hpcmix.run("nbody")
    assert (result.device, result.shards) == (sys.argv[1], 2) and not any(contexts())
"""


@pytest.mark.gpu
@pytest.mark.parametrize("listed", ["0", "uuid", ""])
def test_ranks_on_one_core_take_any_name_for_a_gpu_and_leave_it_to_workers(tmp_path, listed):
    if listed == "uuid":
        query = "nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"
        listed = subprocess.check_output(query, text=True).split()[0]
    (tmp_path / "script.py").write_text(CONTEXTS)
    core = "taskset", "-c", str(min(os.sched_getaffinity(0)))
    options = {"ranks": 2, "under": core, "env": {"CUDA_VISIBLE_DEVICES": listed}, "cwd": tmp_path}
    succeeded(python("script.py", "gpu" if listed else "cpu", **options))
