import h5py
import numpy as np
import pytest

import hpcmix

A = np.array([[1.5, -2e-3], [-2e-3, 4.0]])
BANNER = "%%MatrixMarket matrix coordinate real general\n"
CLEAN = BANNER + "% a comment\n2 2 4\n1 1 1.5\n1 2 -2e-3\n2 1 -2e-3\n2 2 4\n"


def load_text(folder, text):
    (folder / "a.mtx").write_bytes(text.encode())
    return hpcmix.load(folder / "a.mtx")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "%" + CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        CLEAN.replace("\n", " \n\n"),
        CLEAN.replace("\n", "\n  ").replace(" -", "\t-"),
        CLEAN.replace("e-3", "D-03").replace("1.5", "+.15d+1"),
        CLEAN.upper(),
        BANNER.replace("general", "symmetric") + "2 2 3\n1 1 1.5\n2 1 -0.002\n2 2 4.\n",
        "%%MatrixMarket matrix array real symmetric\n2 2\n1.5\n-.002\n4\n",
    ],
)
def test_matrix_market_as_people_write_it(tmp_path, text):
    assert np.array_equal(load_text(tmp_path, text), A)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.5", "1,5"), "line 4: '1 1 1,5'"),
        (CLEAN.replace("1.5", "1.5-100"), "line 4"),
        (CLEAN.replace("1.5", "1.5 2.5"), "line 4"),
        (CLEAN.replace("real", "integer"), "line 4"),
        (CLEAN.replace("general", "symmetric"), "entries twice"),
        (CLEAN[:-6], "Truncated"),
        (CLEAN + "1 1 1\n", "Too many lines"),
        ("%%MatrixMarket matrix array real general\n2 2\n1\n2\n", "Truncated"),
        ("%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n", "triangle needs 3"),
        (CLEAN.replace("2 2 4\n1", "9000000 9000000 4\n1"), "GB of memory is free"),
        ("%%MatrixMarket matrix array real general\n0 2\n", "empty matrix"),
        ("", "a.mtx cannot be read"),
    ],
)
def test_matrix_market_that_could_be_misread_is_refused(tmp_path, text, message):
    with pytest.raises(hpcmix.InputError, match=message):
        load_text(tmp_path, text)


def test_public_matrices(data):
    water = hpcmix.load(data / "h2o_300_H.mtx")
    assert (water.shape, water[0, 1]) == ((600, 600), -12.8430532936782)
    assert hpcmix.load(data / "young1c.mtx").dtype == complex
    skew = hpcmix.load(data / "skew_fp64.mtx")
    assert np.array_equal(skew, -skew.T)


@pytest.mark.parametrize("stored", [A, A.astype(">f8"), np.asfortranarray(A + np.tri(2))])
def test_npy_and_hdf5(tmp_path, stored):
    folder = tmp_path / "12:30"
    folder.mkdir()
    np.save(folder / "a.npy", stored)
    with h5py.File(folder / "a.h5", "w") as file:
        file["group/a"] = stored
    for source in ("a.npy", "a.h5:/group/a", "a.h5"):
        found = hpcmix.load(folder / source)
        assert np.array_equal(found, stored)
        assert (type(found), found.dtype.isnative, found.flags.writeable) == (
            np.ndarray,
            True,
            True,
        )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.npy", "no such file"),
        ("two.h5", r"needs a dataset.*\['/a', '/words'\]"),
        ("two.h5:/c", "has no dataset /c"),
        ("two.h5:/words", "not numbers"),
        ("cut.npy", "cannot be read"),
        ("pickled.npy", "cannot be read"),
        ("cut.npy:/a", "not an HDF5 file"),
        ("notes.doc", "is not Matrix Market"),
    ],
)
def test_a_bad_source_is_explained(tmp_path, source, message):
    with h5py.File(tmp_path / "two.h5", "w") as file:
        file["a"], file["words"] = A, "text"
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    np.save(tmp_path / "cut.npy", A)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-8])
    (tmp_path / "notes.doc").touch()
    with pytest.raises(hpcmix.InputError, match=message):
        hpcmix.load(tmp_path / source)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("grid.txt", "\ufeff# two by two\r\n 1.5\t-2e0\r\n\r\n3 4\r\n"),
        ("temp_2", "1.5 -2\n3 4"),
        ("grid.csv", '"1.5","-2",\n,,\n3, 4,\n'),
        ("grid.CSV", "1.5;-2\n3;4\n"),
    ],
)
def test_text_grids(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert hpcmix.load(tmp_path / name).tolist() == [[1.5, -2], [3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [("#N/A,2\n3,4", "'#N/A'"), ("1,5;2\n", "'1,5'"), ("1,2\n3", "columns"), ("\n", "no numbers")],
)
def test_a_spoilt_grid_is_refused(tmp_path, text, message):
    (tmp_path / "grid.csv").write_text(text)
    with pytest.raises(hpcmix.InputError, match=message):
        hpcmix.load(tmp_path / "grid.csv")
