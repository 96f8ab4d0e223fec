import numpy as np
import pytest

import hpcmix
from hpcmix.cluster.jobfile import read_order

JOB = 'job = "eigs"\r\n[parameters]\r\nmatrix = {}\r\ncount = 1\r\n'


def matrix_of(folder, source, encoding="utf-8-sig"):
    (folder / "données").mkdir()
    np.save(folder / "données/new.npy", np.eye(3))
    (folder / "job.toml").write_bytes(JOB.format(source).encode(encoding))
    return hpcmix.load(read_order(folder / "job.toml", {}).job.matrix)


def test_a_job_file_from_windows(tmp_path):
    assert np.array_equal(matrix_of(tmp_path, '"données/new.npy"'), np.eye(3))


@pytest.mark.parametrize(
    "source",
    [r'"données\new.npy"', r"'données\new.npy'", r'".\données\new.npy"', r'"C:\Users\new.npy"'],
)
def test_backslashes_are_explained(tmp_path, source):
    with pytest.raises(hpcmix.InputError, match="write / between folders"):
        matrix_of(tmp_path, source)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_explained(tmp_path, encoding):
    with pytest.raises(hpcmix.InputError, match="UTF-8"):
        matrix_of(tmp_path, '"données/new.npy"', encoding)
