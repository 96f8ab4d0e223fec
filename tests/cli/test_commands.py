import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from typer.testing import CliRunner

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


def faulty(folder, message):
    parameters = {"hamiltonian": H, "occupied": 6} | FAULTS[message]
    return "run", job_file(folder, settings='device = "cpu"', **parameters), "--out", folder / "out"


@pytest.mark.parametrize("name", ["", "run", "submit", "doctor", "report", "bench"])
def test_help_is_whole_and_gives_options_no_python_types(name):
    said = invoke(*name.split(), "--help").stdout
    assert "Show this message" in said
    assert not re.search(r"--\S+ +<|\w\.\.\.", said)


@pytest.mark.parametrize("message", FAULTS)
def test_bad_input_gives_its_cause(tmp_path, message):
    done = invoke(*faulty(tmp_path, message))
    assert (done.exit_code, message in done.stderr) == (1, True)


@pytest.mark.parametrize("word", ["unknown key", "nan at row 12", "not positive definite"])
def test_bad_input_gives_one_message_and_fails_every_rank(tmp_path, word):
    """One is found before the workers start, one by the last shard alone, and one in a step."""
    (message,) = (message for message in FAULTS if word in message)
    done = python("-c", EACH_RANK, *faulty(tmp_path, message), ranks=3)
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
