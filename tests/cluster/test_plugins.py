import shutil

import numpy as np
import pytest

import hpcmix
from hpcmix.cluster.plugins import import_file
from hpcmix.cluster.result import read_result
from tests.cluster.jobs import Lazy
from tests.solvers.sweep import posterior
from tests.support import ROOT, command, readings, relative_error, succeeded

PLUGIN = ROOT / "jobs" / "gaussian_process.py"


def test_the_gaussian_process_shares_one_budget_on_real_data(tmp_path, device):
    pytest.importorskip("sklearn")
    result = hpcmix.run(PLUGIN.with_suffix(".toml"), out=tmp_path, device=device)
    for name, wanted in posterior(*import_file(PLUGIN).diabetes(), 3.0, 0.5).items():
        assert relative_error(result[name], wanted) <= result.error <= 1e-4
    (kernel,), products = readings(result, "covariance"), readings(result, "solve")
    assert (kernel["method"], {one["method"] for one in products}) == ("fp32", {"crt"})
    assert 0 < kernel["error"] < result.rounds[-1]["spent"] <= 1e-4


def test_a_file_reaches_workers_and_may_move(tmp_path):
    (folder := tmp_path / "my jobs").mkdir()
    (folder / "base.py").write_text("from hpcmix import Eigs")
    (folder / "random.py").write_text("import base\nclass Mine(base.Eigs): pass")
    arguments = "--out", tmp_path / "out", "--set", "count=2"
    succeeded(command("run", f"{folder}/random.py:Mine", *arguments, "--workers", 2))
    assert read_result(tmp_path / "out" / "result.h5").identity["job"] == "random.py:Mine"
    shutil.move(folder, tmp_path / "moved")
    again = command("run", "moved/random.py:Mine", *arguments, cwd=tmp_path)
    assert "nothing was run" in succeeded(again).stdout


def test_an_input_that_the_solver_reads_by_itself_still_tells_jobs_apart(tmp_path):
    job, out = Lazy(vector=tmp_path / "v.npy"), tmp_path / "out"
    np.save(job.vector, np.ones(3))
    assert (hpcmix.run(job, out=out).reused, hpcmix.run(job, out=out).reused) == (False, True)
    np.save(job.vector, np.zeros(3))
    with pytest.raises(hpcmix.StorageError, match="its vector differs"):
        hpcmix.run(job, out=out)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("diverges", "it diverged"), ("listed", r"state\['more'\] is not"), ("nested", "key 'old/x'")],
)
def test_a_faulty_solver_ends_with_the_reason(tmp_path, fault, message):
    np.save(tmp_path / "v.npy", np.ones(3))
    with pytest.raises(hpcmix.HpcmixError, match=message):
        hpcmix.run(Lazy(vector=tmp_path / "v.npy", **{fault: True}), out=tmp_path, method="crt")


def test_an_entry_point_names_a_job(tmp_path, monkeypatch):
    (info := tmp_path / "offer-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: offer\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[hpcmix.jobs]\nlevels = offered:Levels\neigs = no:No")
    (tmp_path / "offered.py").write_text("import hpcmix\nclass Levels(hpcmix.Eigs): pass")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    result = hpcmix.run("levels", count=1)
    assert result.path == tmp_path / "results" / "levels" / "result.h5"
    assert hpcmix.run("offered:Levels", count=1).reused
    assert hpcmix.run("eigs", count=1)["values"] == result["values"]


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "cannot be read"), ("def (", "line 1"), ("", "defines no Mine"), ("import no", "'no'")],
)
def test_a_faulty_file_is_explained(tmp_path, text, message):
    if text is not None:
        (tmp_path / "mine.py").write_text(text)
    with pytest.raises(hpcmix.InputError, match=message):
        hpcmix.run(f"{tmp_path}/mine.py:Mine")
