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
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n2 1", "\n % half way\n2 1") + "% the end",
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
        (BANNER + "2 2 2\n1 1 1.500000e-03\n2 2 4.000000e-0", "line 4: .* looks truncated"),
        (CLEAN.replace("1.5", "1,5"), "line 4: '1 1 1,5'"),
        (CLEAN.replace("1.5", "1.5-100"), "line 4"),
        (CLEAN.replace("1.5", "1.5 2.5"), "line 4"),
        (CLEAN.replace("real", "integer"), "line 4"),
        (CLEAN.replace("general", "symmetric"), "entries twice"),
        (CLEAN[:-6], "truncated: it has 3 entries, but line 3 calls for 4"),
        (CLEAN.replace("2 2 4\n1", "2,2,4\n1"), "line 3: '2,2,4' is not the counts"),
        (CLEAN.replace("\n2 1", "\n\n% note\n3 1"), "Line 8: Row index out of bounds"),
        (CLEAN.replace("2 2 4\n1", "2 2 4000000000000\n1"), "entries.*GB of memory is free"),
        (BANNER.replace("general", "skew-symmetric") + "2 2 1\n1 1 3\n", "diagonal is not zero"),
        ("%%MatrixMarket matrix array real symmetric\n3 2\n1\n", "line 2.*not square"),
        ("%%MatrixMarket matrix array real general\n9000000 9000000\n1\n", "memory is free"),
        (CLEAN + "1 1 1\n", "too long"),
        ("%%MatrixMarket matrix array real general\n2 2\n1\n2\n", "truncated"),
        ("%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n", "calls for 3"),
        (CLEAN.replace("2 2 4\n1", "9000000 9000000 4\n1"), "GB of memory is free"),
        ("%%MatrixMarket matrix array real general\n0 2\n", "empty matrix"),
        ("", "line 1: '' is not a banner"),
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


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("array real general", "2 3|1|2|3|4|5|6", [[1, 3, 5], [2, 4, 6]]),
        ("array integer skew-symmetric", "3 3|1|2|3", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
        ("array complex hermitian", "2 2|1 0|2 3|4 0", [[1, 2 - 3j], [2 + 3j, 4]]),
        ("array complex symmetric", "2 2|1 0|2 3|4 0", [[1, 2 + 3j], [2 + 3j, 4]]),
        ("coordinate complex hermitian", "2 2 1|2 1 2 3D0", [[0, 2 - 3j], [2 + 3j, 0]]),
        ("coordinate real skew-symmetric", "2 2 1|1 2 5", [[0, 5], [-5, 0]]),
        ("coordinate pattern symmetric", "2 2 2|1 1|2 1", [[1, 1], [1, 0]]),
        ("coordinate integer general", "1 2 1|1 2 9007199254740993", [[0, 2**53 + 1]]),
        ("coordinate real general", "1 2 2|1 2 1|1 2 2", [[0, 3]]),
        ("coordinate real general", "1 2 0", [[0, 0]]),
    ],
)
def test_every_storage_field_and_symmetry(tmp_path, kind, body, expected):
    text = f"%%MatrixMarket matrix {kind}|{body}|".replace("|", "\n")
    assert load_text(tmp_path, text).tolist() == expected


@pytest.mark.parametrize("piece", [1, 30, 70])
def test_lines_are_counted_across_pieces(tmp_path, monkeypatch, piece):
    monkeypatch.setattr("hpcmix.io.text._PIECE", piece)
    assert np.array_equal(load_text(tmp_path, CLEAN.replace("\n", "\r\n")), A)
    with pytest.raises(hpcmix.InputError, match="line 6: '2 1 x'"):
        load_text(tmp_path, CLEAN.replace("2 1 -2e-3", "2 1 x"))
    with pytest.raises(hpcmix.InputError, match=r"line 4: .* looks truncated"):
        load_text(tmp_path, BANNER + "2 2 2\n1 1 1.500000e-03\n2 2 4.000000e-0")


def test_a_very_long_number_is_read(tmp_path):
    assert np.array_equal(load_text(tmp_path, CLEAN.replace("1.5", "1.5" + "0" * 200)), A)


@pytest.mark.parametrize(("last", "message"), [("1,5", "line 500002"), ("", "is truncated")])
def test_a_fault_is_refused_after_scipy_has_begun(tmp_path, last, message):
    text = "%%MatrixMarket matrix array real skew-symmetric\n1001 1001\n" + "1.234567\n" * 499999
    with pytest.raises(hpcmix.InputError, match=message):
        load_text(tmp_path, f"{text}{last}\n")
