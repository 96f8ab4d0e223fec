import json
import re

import numpy as np
import pytest

from hpcmix.cli.bench.calls.kernels import contenders
from hpcmix.cli.bench.cluster.scaling import share
from hpcmix.cli.bench.profile import summary
from tests.cli.test_commands import H, invoke


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """What it printed, and the rows of its JSON by table. It must leave nothing else behind."""
    monkeypatch.chdir(tmp_path)

    def run(*options):
        before = set(tmp_path.iterdir())
        done = invoke("bench", "--seconds", 0, "--json", "figures.json", *options)
        assert done.exit_code == 0, done.exception
        assert {path.stem for path in set(tmp_path.iterdir()) - before} == {"figures"}
        stored = json.loads((tmp_path / "figures.json").read_text(), parse_constant=pytest.fail)
        assert stored["machine"]["NumPy"] == np.__version__
        return done.stdout, stored["tables"]

    return run


def test_each_row_is_timed_beside_a_peer_and_printed_stored_and_drawn(bench, tmp_path):
    np.save(tmp_path / "h.npy", H)
    suites = "--products", "--accuracy", "--size", 64, "--hamiltonian", "h.npy"
    said, tables = bench(*suites, "--plot", "figures.svg")
    (product, density), curve = tables.values()
    assert product["speedup"] == pytest.approx(product["peer ms"] / product["ms"])
    assert re.search(rf"matmul, n = 64 .* {product['speedup']:.3g}  peer \w*BLAS", said)
    assert (density["work"], density["error at most"] < 1e-8) == ("density at 1e-08, n = 12", True)
    assert [row["rtol"] for row in curve] == [10.0**-digits for digits in range(14, 0, -2)]
    drawn = (tmp_path / "figures.svg").read_text()
    assert all(text in drawn for text in ("matmul, n = 64", "rtol", f"NumPy {np.__version__}"))


def test_only_the_rows_that_are_named_run(bench):
    rows = bench("--size", 8, "--size", 9, "--only", "n = 9")[1]["Products"]
    assert [row["work"] for row in rows] == ["matmul, n = 9"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--only", "lu"), "'lu' is in the name of no row"),
        (("--plot", "figures.txt"), "must end in one of .png"),
        (("--json", "absent/figures.json"), "absent is not a directory"),
    ],
)
def test_a_faulty_option_is_refused_before_anything_is_timed(options, message):
    done = invoke("bench", *options)
    assert (done.exit_code, message in done.stderr, "speedup" in done.stdout) == (1, True, False)


@pytest.mark.parametrize(
    ("suite", "names", "count"),
    [
        (("--libraries", "--size", 32), ("einsum", "dask", "solve"), 3),
        (("--calls",), ("3x3 @", "Hermitian", "operator", "prqs", "n = 4", "n = 20"), 8),
        (("--calls",), ("1e+05", "load .mat", "load .h5", "hotspot"), 13),
        (("--processes", "--size", 12), ("import", "kernel", "run density"), 3),
    ],
)
def test_other_interfaces_are_timed(bench, suite, names, count):
    (rows,) = bench(*suite, *(word for name in names for word in ("--only", name)))[1].values()
    assert [row["speedup"] > 0 for row in rows] == [True] * count


def test_each_kernel_does_what_its_plain_expression_does(xp):
    for ours, plain in contenders(xp, 1001).values():
        ours()
        xp.testing.assert_allclose(ours.args[-1], plain(), 1e-6)


def test_growth_is_that_of_time_and_of_peak_memory(bench):
    (rows,) = bench("--growth", "--size", 100)[1].values()
    assert [row["time"] > 0 for row in rows] == [True] * 6
    assert rows[0]["MB"] == pytest.approx(8 * 316**2 / 1e6, rel=0.1)


def test_jobs_are_timed_to_solution(bench):
    said, tables = bench("--jobs", "--only", "eigs", "--only", "density")
    assert re.search(r"eigs at 1e-10.*control and checks.*steps TF32, then FP64", said)
    assert [row["error at most"] < 1e-8 for row in next(iter(tables.values()))] == [True, True]


def test_a_profile_counts_overlaps_once_and_joins_a_kernels_variants():
    events = [
        (0, 4000, "std::enable_if<!(false), void>::type scan<double>(int)"),
        (6000, 10_000, "gemm_f64_nt_tile64"),
        (1000, 2000, "void (anonymous namespace)::scan<float>(int)"),
    ]
    _, cells, kernels = summary("call", events)
    assert (cells["ms"], cells["% idle"], kernels) == (10, 20, {"scan": 5, "gemm_f64": 4})


@pytest.mark.gpu
def test_a_profile_names_the_kernels(bench):
    pytest.importorskip("torch")
    ((row,),) = bench("--profile", "--size", 8192, "--only", "density")[1].values()
    assert 0 < row["multiply_planes"] < row["ms"]


def test_the_simulation_is_labelled(bench):
    ((title, rows),) = bench("--balance")[1].items()
    assert (title.startswith("Simulated"), rows[-1]["ranks"]) == (True, 4096)


@pytest.mark.parametrize("count", [2, 3, 8])
def test_the_scaling_model_counts_the_bytes_that_the_manual_gives(count):
    n, m = 96 * count, 96
    panels, mirrors = count // 2 * m * n, (count - 1) * m * m // 2
    assert share(np, "density", n, count, 0)[1] == 8 * (panels + mirrors)
    assert share(np, "eigs", n, count, 0)[1] == 8 * (count - 1) * m * (n // 32)


def test_checkpoints_are_timed_and_the_model_is_labelled(bench):
    only = "--only", "checkpoints", "--only", "scaling"
    (_, (checkpoint,)), (title, rows) = bench("--cluster", "--size", 64, *only)[1].items()
    assert checkpoint["% of 300 s"] == pytest.approx(checkpoint["s lost"] / 3)
    assert (title.startswith("A MODEL"), len(rows)) == (True, 16)


@pytest.mark.gpu
@pytest.mark.parametrize(("suite", "name"), [("--kernels", "hotspot"), ("--tuning", "binar")])
def test_kernels_are_timed(bench, suite, name):
    rows = next(iter(bench(suite, "--only", name, "--plot", "figures.png")[1].values()))
    assert rows[-1]["work"].startswith("geometric mean")
    assert rows[-1]["speedup"] == pytest.approx(rows[len(rows) // 2 - 1]["speedup"])
