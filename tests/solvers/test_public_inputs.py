"""`hpcmix run` on public Hamiltonians, in every arrangement of processes, against eigh."""

import numpy as np
import pytest

import hpcmix
from hpcmix.cluster.result import read_result
from hpcmix.core.devices import require_cupy
from tests.support import command, density_by_eigh, job_file, python, relative_error, succeeded

TOLERANCES = [1e-4, 1e-8, 1e-10]


def emulated_share(result):
    reports = [report for entry in result.rounds for report in entry["reports"]]
    return sum(r["emulated_flops"] for r in reports) / sum(r["flops"] for r in reports)


@pytest.fixture(scope="module")
def water_density(data):
    return density_by_eigh(*(hpcmix.load(data / f"h2o_300_{name}.mtx") for name in "HS"), 400)


@pytest.mark.parametrize(
    ("shape", "method", "tolerance"),
    [
        *(("alone", "crt", tolerance) for tolerance in TOLERANCES),
        ("alone", "auto", 1e-10),
        ("3 ranks", "auto", 1e-10),
        ("2 ranks of 2 workers", "crt", 1e-4),
        ("2 stand-in GPUs", "auto", 1e-8),
    ],
)
def test_water_on_the_cpu(tmp_path, data, water_density, shape, method, tolerance):
    settings = f'tolerance = {tolerance}\nmethod = "{method}"\ndevice = "cpu"'
    inputs = {"hamiltonian": data / "h2o_300_H.mtx", "overlap": data / "h2o_300_S.mtx"}
    arguments = (
        "run",
        job_file(tmp_path, settings=settings, occupied=400, **inputs),
        "--out",
        tmp_path,
    )
    ranks, workers = {"3 ranks": (3, 0), "2 ranks of 2 workers": (2, 2)}.get(shape, (1, 0))
    if shape == "2 stand-in GPUs":
        pytest.importorskip("dask_cuda")
        done, workers = succeeded(python("-m", "tests.cluster.stand_in", "cpu", *arguments)), 2
        assert "LocalCUDACluster, worker 0,1 tls, worker 1,0 tls" in done.stdout
    else:
        succeeded(command(*arguments, "--workers", workers, ranks=ranks))
    result = read_result(tmp_path / "result.h5")
    assert relative_error(result["density"], water_density) <= tolerance
    assert result["energy"] == pytest.approx(-4837.561505939, rel=tolerance)
    assert result.shards == ranks * max(workers, 1)
    assert emulated_share(result) == (method == "crt")


@pytest.fixture(scope="module")
def polymer_density(data):
    cupy = require_cupy()
    states = cupy.linalg.eigh(cupy.asarray(hpcmix.load(data / "poly.512.mtx")))[1][:, :3072]
    return (states @ states.T).get()


@pytest.mark.gpu
@pytest.mark.parametrize("tolerance", TOLERANCES)
@pytest.mark.parametrize("ranks", [1, 2])
def test_polymer_on_the_gpu(tmp_path, data, polymer_density, ranks, tolerance):
    # Two ranks that share one GPU measure its rates amiss, so they are told the method.
    settings = f'tolerance = {tolerance}\nmethod = "{"auto" if ranks == 1 else "crt"}"'
    job = job_file(tmp_path, settings=settings, hamiltonian=data / "poly.512.mtx", occupied=3072)
    print(succeeded(command("run", job, "--out", tmp_path, ranks=ranks)).stdout)
    result = read_result(tmp_path / "result.h5")
    print("true error", error := relative_error(result["density"], polymer_density))
    assert error <= tolerance
    assert np.isclose(result["energy"], -43662.00508790, rtol=tolerance, atol=0)
    assert (result.device, result.shards, emulated_share(result)) == ("gpu", ranks, 1)
