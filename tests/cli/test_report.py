import re
import shutil

import numpy as np
import pytest

import hpcmix
from tests.cli.test_commands import H, invoke
from tests.cluster.test_storage import FORMATS
from tests.support import command, job_file, succeeded


def page(out):
    done = invoke("report", out)
    assert (done.exit_code, done.stdout) == (0, f"{out / 'report.html'}\n"), done.exception
    text = (out / "report.html").read_text(encoding="utf-8")
    links = re.findall(r'(?:href|src)="(.{5})', text) + re.findall(r"url\((.)", text)
    assert all(link.startswith(("#", "data:")) for link in links)
    return text


def test_a_killed_run_and_then_its_end_on_fewer_ranks(tmp_path):
    settings = 'method = "crt"\ndevice = "cpu"\ncheckpoint_seconds = 0'
    job = job_file(tmp_path, "tests.cluster.jobs:Doomed", settings, hamiltonian=H, occupied=6)
    command("run", job, "--out", tmp_path, ranks=2, env={"DOOM": "9 1 kill"})
    with (tmp_path / "rounds.jsonl").open("a") as log:
        log.write('{"attempt": 1, "pha')
    text = page(tmp_path)
    for part in ("There is no result", "on 2 CPU shards", " moduli", "spent", "slowest over mean"):
        assert part in text
    succeeded(command("run", job, "--out", tmp_path))
    assert re.search("(?s)Finished.*resumed after step.*slowest over mean", page(tmp_path))


def test_a_running_job_is_not_disturbed(tmp_path):
    pages = []
    result = hpcmix.run(
        "nbody",
        out=tmp_path,
        tolerance=1e-4,
        device="cpu",
        steps=2,
        progress=lambda _: pages.append(page(tmp_path)),
    )
    assert result.converged
    assert "There is no result" in pages[0]
    assert "narrow blocks" in pages[0]


def test_an_unconverged_run_says_so(tmp_path):
    with pytest.raises(hpcmix.AccuracyError):
        hpcmix.run("eigs", out=tmp_path, max_steps=2, diagonalise=False)
    assert re.search("Unconverged: .*max_steps = 2", page(tmp_path))


@pytest.mark.parametrize("steps", [0, 3])
def test_a_users_text_stays_text(tmp_path, steps):
    name = "<script>$\\x$</script>"
    with hpcmix.Controller(None, 0.1, out=tmp_path, inputs=[], sites={}) as loop:
        loop.resume()
        for _ in loop.steps(steps):
            hpcmix.matmul(np.eye(2), np.eye(2), name=name)
            loop.advance()
    text = page(tmp_path)
    assert "<script" not in text
    assert ("&lt;script&gt;" if steps else "No round has ended") in text


def test_a_stored_result_of_format_1(tmp_path):
    shutil.copytree(FORMATS / "1" / "finished", tmp_path, dirs_exist_ok=True)
    assert "Finished" in page(tmp_path)
    refused = invoke("report", tmp_path, "--out", tmp_path / "result.h5")
    assert "is not a report" in refused.stderr
    assert "Finished" in page(tmp_path)


def test_other_directories_are_refused_and_their_files_kept(tmp_path):
    assert "not the output of a run" in invoke("report", tmp_path).stderr
    (tmp_path / "rounds.jsonl").write_text('{"mine": 1}\n')
    assert "not a log that hpcmix can read" in invoke("report", tmp_path).stderr
    assert invoke("run", "eigs", "--out", tmp_path).exit_code == 1
    assert (tmp_path / "rounds.jsonl").read_text() == '{"mine": 1}\n'
