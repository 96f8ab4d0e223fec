import numpy as np
import pytest

import hpcmix
from hpcmix.cluster.result import read_result
from tests.solvers.test_nbody import methods
from tests.support import ROOT, command, job_file, relative_error, succeeded


def rodinia(temperature, power, steps, cuts=1):
    t, (h, w) = 0.0005, (0.016 / n for n in temperature.shape)
    capacity, step = 0.5 * 1.75e6 * t * w * h, 0.001 * 0.5 * t * 1.75e6 / 3e6 / cuts
    rx, ry, rz = w / (200 * t * h), h / (200 * t * w), t / (100 * h * w)
    for _ in range(steps * cuts):
        e = np.pad(temperature, 1, "edge")
        flow = np.diff(e[:, 1:-1], 2, axis=0) / ry + np.diff(e[1:-1], 2, axis=1) / rx
        temperature = temperature + step / capacity * (power + flow + (80 - temperature) / rz)
    return temperature


def chip(random, *shape):
    return random.uniform(310, 340, shape), random.uniform(0, 0.1, shape)


@pytest.mark.parametrize(
    ("tolerance", "used"), [(1e-4, {"fp32"}), (2e-6, {"fp32", "native"}), (1e-12, {"native"})]
)
def test_it_narrows_while_its_bound_allows(tmp_path, random, device, tolerance, used):
    temperature, power = chip(random, 30, 44)
    job = hpcmix.Hotspot(temperature=temperature, power=power, steps=700 if len(used) > 1 else 70)
    result = hpcmix.run(job, out=tmp_path, tolerance=tolerance, device=device)
    error = relative_error(result["temperature"], rodinia(temperature, power, job.steps))
    assert error <= result.error + 1e-15 <= tolerance
    assert methods(result) == used


def test_shards_and_resuming_change_no_bit(tmp_path, random, device):
    temperature, power = chip(random, 23, 16)
    settings = f'device = "{device}"\ntolerance = 1e-4\ncheckpoint_seconds = 0'
    job = job_file(tmp_path, "hotspot", settings, temperature=temperature, power=power, steps=40)

    def interrupt(_):
        raise KeyboardInterrupt

    alone = hpcmix.run(job, out=tmp_path / "alone")["temperature"]
    with pytest.raises(KeyboardInterrupt):
        hpcmix.run(
            job, out=tmp_path / "out", progress=lambda state: state.steps > 1 and interrupt(0)
        )
    succeeded(command("run", job, "--out", tmp_path / "out", ranks=3))
    result = read_result(tmp_path / "out" / "result.h5")
    assert (result.shards, result.resumed_at > 0) == (3, True)
    np.testing.assert_array_equal(result["temperature"], alone)


def test_a_fine_grid_takes_shorter_steps(tmp_path, random, device):
    temperature, power = chip(random, 4, 4096)
    job = hpcmix.Hotspot(temperature=temperature, power=power, steps=3)
    found = hpcmix.run(job, out=tmp_path, device=device)["temperature"]
    assert relative_error(found, rodinia(temperature, power, 3, cuts=5)) < 1e-14


@pytest.mark.parametrize(("tolerance", "workers"), [(1e-5, 2), (1e-10, 0)])
def test_rodinias_grids(tmp_path, data, device, tolerance, workers):
    files = {"temperature": data / "hotspot_temp_512.txt", "power": data / "hotspot_power_512.txt"}
    settings = f'device = "{device}"\ntolerance = {tolerance}'
    job = job_file(tmp_path, "hotspot", settings, steps=20, **files)
    succeeded(command("run", job, "--out", tmp_path, "--workers", workers * (device == "cpu")))
    start, power = (np.loadtxt(file).reshape(512, 512) for file in files.values())
    found, wanted = read_result(tmp_path / "result.h5")["temperature"], rodinia(start, power, 20)
    assert relative_error(found, wanted) <= tolerance
    assert relative_error(found - start, wanted - start) <= 1e-3  # it has not stalled


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"power": np.ones((5, 6))}, r"power has shape \(5, 6\), but temperature has \(64, 64\)"),
        ({"power": np.ones(4095)}, "a column of 4095 values"),
        ({"steps": 0}, "steps = 0"),
    ],
)
def test_bad_input(tmp_path, change, message):
    with pytest.raises(hpcmix.InputError, match=message):
        hpcmix.run(ROOT / "jobs" / "hotspot.toml", out=tmp_path, device="cpu", **change)


def test_heating_that_cancels_cooling_is_not_vouched_for(tmp_path):
    job = hpcmix.Hotspot(temperature=np.full((4, 4), 1e-6), power=np.full((4, 4), -256.0), steps=50)
    with pytest.raises(hpcmix.AccuracyError, match="out of reach"):
        hpcmix.run(job, out=tmp_path, tolerance=1e-12, device="cpu")
