import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from typer.testing import CliRunner

from hpcmix.cli.bench.cluster.scaling import share
from hpcmix.cli.main import app
from hpcmix.solvers.tight_binding import tight_binding
from tests.support import (
    ROOT,
    command,
    density_by_eigh,
    job_file,
    python,
    relative_error,
    stored,
    succeeded,
)

H = tight_binding(12).toarray()
NAN = H.copy()
NAN[11, 11] = np.nan

FAULTS = {
    "absent.mtx: no such file": {"hamiltonian": "absent.mtx"},
    "unknown key 'overlp' (did you mean overlap?)": {"overlp": H},
    "has shape (12, 5), but it must be square": {"hamiltonian": H[:, :5]},
    "is not symmetric": {"hamiltonian": np.triu(H)},
    "holds nan at row 12, column 12": {"hamiltonian": NAN},
    "overlap is not positive definite": {"overlap": np.eye(12) + H / 3},
    "occupied = 13, but the Hamiltonian has only 12 states": {"occupied": 13},
    "occupied = 0: input should be greater than or equal to 1": {"occupied": 0},
    "no gap at occupied = 6": {"hamiltonian": np.ones((12, 12))},
}

# Runs the command on each rank, and then says how it ended there.
EACH_RANK = """
import sys
from hpcmix.cli.main import app
sys.stdout.write(f"status={app(sys.argv[1:], standalone_mode=False)}\\n")
"""


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize("message", FAULTS)
def test_bad_input_gives_one_message_and_fails_every_rank(tmp_path, message):
    job = job_file(
        tmp_path, settings='device = "cpu"', **{"hamiltonian": H, "occupied": 6} | FAULTS[message]
    )
    alone = invoke("run", job, "--out", tmp_path / "out")
    assert alone.exit_code == 1
    assert message in alone.stderr

    done = python("-c", EACH_RANK, "run", job, "--out", tmp_path / "out", ranks=3)
    assert done.stdout.split() == ["status=1"] * 3
    (line,) = [line for line in done.stderr.splitlines() if not line.startswith("step ")]
    assert line.startswith("hpcmix: error: ")
    assert message in line
    assert not (tmp_path / "out" / "result.h5").exists()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ('job = "density"\ntolerence = 1e-4', [], "did you mean tolerance?"),
        ('job = "densty"', [], "not one of ['density', "),
        ('job = "os:getcwd"', [], "not a subclass of hpcmix.Job"),
        ('job = "density"', [], "hamiltonian is missing; occupied is missing"),
        (
            'job = "density"\noccupied = 3',
            [],
            "occupied is a parameter, so it belongs under [parameters]",
        ),
        ('job = "density"\n[parameters]\ntolerance = 1e-3', [], "belongs above [parameters]"),
        ("job = density", [], "line 1"),
        ('job = "density"', ["--set", "tolerance=nan"], "tolerance = nan"),
        ('job = "density"', ["--set", "tolerence=1e-3"], "did you mean tolerance?"),
        ('job = "density"', ["--set", "method=fast"], "should be 'auto', 'native', 'crt'"),
        ('job = "density"\ncheckpoint_seconds = false', [], "must be a number"),
        ('job = "density"', ["--set", "tolerance"], "KEY=VALUE"),
    ],
)
def test_a_faulty_job_file_is_explained(tmp_path, text, options, message):
    (tmp_path / "job.toml").write_text(text)
    done = invoke("run", tmp_path / "job.toml", *options)
    assert done.exit_code == 1
    assert message in done.stderr


def test_the_built_in_job_runs_anywhere_and_says_what_it_did(tmp_path):
    done = succeeded(command("run", "density", "--set", "method=crt", cwd=tmp_path))
    wanted = density_by_eigh(tight_binding(512).toarray(), None, 256)
    assert relative_error(stored(tmp_path / "results/density", "density"), wanted) < 1e-8
    assert re.match(r"step 1  purify  residual \S+  \d+ moduli  \S+ [GT]FLOPS\n", done.stderr)
    for part in (
        "results/density/result.h5",
        "energy = -",
        "tolerance of 1e-08",
        "100% emulated",
        "solve ",
    ):
        assert part in done.stdout


def test_file_paths_follow_the_job_file_and_set_paths_the_shell(tmp_path, monkeypatch):
    (folder := tmp_path / "my jobs [1]").mkdir()
    job = job_file(folder, hamiltonian=H, occupied=3)
    job.write_bytes(b"\xef\xbb\xbf" + job.read_bytes().replace(b"\n", b"\r\n"))
    np.save(tmp_path / "s.npy", 2 * np.eye(12))
    monkeypatch.chdir(tmp_path)
    assert (
        invoke("run", job, "--set", "overlap=s.npy", "--set", "parameters.occupied=6").exit_code
        == 0
    )
    assert relative_error(stored("results/job", "density"), density_by_eigh(H, None, 6) / 2) < 1e-8


def test_the_generated_lattice_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    succeeded(python(ROOT / "datasets/make_tight_binding.py", 12, "lattice.mtx"))
    assert (
        invoke(
            "run", "density", "--set", "hamiltonian=lattice.mtx", "--set", "occupied=6"
        ).exit_code
        == 0
    )
    assert relative_error(stored("results/density", "density"), density_by_eigh(H, None, 6)) < 1e-8


def test_a_terminal_gets_one_live_line(tmp_path):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    arguments = [sys.executable, "-m", "hpcmix", "run", "density", "--set", "method=crt"]
    arguments += ["--out", tmp_path]
    shown = b""
    with subprocess.Popen(arguments, stdout=theirs, stderr=theirs, cwd=ROOT, env=environment):
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", 0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
    assert re.search(rb"\r\x1b\[2K[^\n]*step \d+  purify", shown)
    assert shown.count(b"\n") <= 8


def test_bench_times_each_row_beside_a_peer(tmp_path):
    np.save(tmp_path / "h.npy", H)
    done = invoke("bench", "--size", 64, "--hamiltonian", tmp_path / "h.npy", "--seconds", 0)
    assert re.search(r"matmul, n = 64 .*BLAS +[\d.]+x", done.stdout)
    assert re.search(r"density at 1e-08, n = 12 .*eigh.*SP2 by syrk", done.stdout)


def test_bench_runs_only_the_rows_that_are_named():
    sizes = "--size", 8, "--size", 9, "--seconds", 0
    assert re.findall(r", n = \d+", invoke("bench", *sizes, "--only", "n = 9").stdout) == [
        ", n = 9"
    ]
    assert (
        "'lu' is in none of the rows: matmul, n = 8"
        in invoke("bench", *sizes, "--only", "lu").stderr
    )


def test_bench_times_the_jobs_to_solution():
    done = invoke("bench", "--jobs", "--only", "eigs", "--only", "density")
    assert re.search(r"eigs at 1e-10.*control and checks.*steps TF32, then FP64", done.stdout)
    assert "density at 1e-08, n = 256" in done.stdout


def test_bench_labels_its_simulation():
    assert re.search(r"(?s)^Simulated.* 4096  data", invoke("bench", "--balance").stdout)


@pytest.mark.parametrize("count", [2, 3, 8])
def test_the_scaling_model_counts_the_bytes_that_the_manual_gives(count):
    n, m = 96 * count, 96
    panels, mirrors = count // 2 * m * n, (count - 1) * m * m // 2
    assert share(np, "density", n, count, 0)[1] == 8 * (panels + mirrors)
    assert share(np, "eigs", n, count, 0)[1] == 8 * (count - 1) * m * (n // 32)


def test_the_cluster_benchmark_times_checkpoints_and_labels_its_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    only = "--only", "checkpoints", "--only", "scaling"
    said = invoke("bench", "--cluster", "--size", 64, "--seconds", 0, *only).stdout
    assert re.search(r"% of 300 s.\nA MODEL.*\n.*(\n(density|eigs) .*){16}", said), said
    assert not list(tmp_path.iterdir())
