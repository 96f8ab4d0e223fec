import numpy as np
import pytest

import hpcmix


@pytest.fixture(params=[1, 1000])
def _pieces(request, monkeypatch):
    monkeypatch.setattr("hpcmix.io.text._PIECE", request.param)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("grid.txt", "\ufeff# two by two\r\n 1.5\t-2e0\r\n\r\n3 4\r\n"),
        ("grid.dat", "% Fortran\r0.15D+01 -2.d0\r3 4E0\r"),
        ("grid.txt", "1.5, -2\n3, 4\n"),
        ("temp_2", "1.5 -2\n3 4"),
        ("grid.csv", '"1.5","-2",\n,,\n3, 4,\n'),
        ("grid.CSV", "1.5;-2\n3;4\n"),
        ("grid.csv", "1.5 -2\n3 4\n"),
        ("grid.tsv", "1.5\t-2\n3\t4\n"),
    ],
)
@pytest.mark.usefixtures("_pieces")
def test_text_grids(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert hpcmix.load(tmp_path / name).tolist() == [[1.5, -2], [3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#N/A,2\n3,4", "line 1: '#N/A' is not a number"),
        ("# note\n\n1;2\n1,5;2\n3;4\n", "line 4: '1,5' .* decimal point"),
        ("1,5 2,5\n", "line 1: '1,5' .* decimal point"),
        ('"1,5","2,5"\n', "line 1: '1,5' .* decimal point"),
        ("323,86\n323,9\n", "line 1: '323,86' may be one number or two"),
        ("width,depth\n1,2\n", "line 1: 'width' .* heading"),
        ("0,1,2\n1.5,2.5,3.5\n", "line 1: '0,1,2' may be column numbers"),
        (",0,1\n0,1.5,2.5\n", "line 1: .* nothing in column 1"),
        ("1\t\t2\n", "line 1: .* nothing in column 2"),
        ("\n1,2\n3\n4,5\n", "line 3: '3' has 1 columns, unlike line 2"),
        ("1\xa0234.5\n", r"line 1: '\\xa0'"),
        ('"1\n2"\n', "line 1: .* unclosed quote"),
        ("1.5-100\n", "line 1: '1.5-100'"),
        ("\n", "no numbers"),
    ],
)
@pytest.mark.usefixtures("_pieces")
def test_a_spoilt_grid_is_refused(tmp_path, text, message):
    (tmp_path / "grid.csv").write_bytes(text.encode())
    with pytest.raises(hpcmix.InputError, match=message):
        hpcmix.load(tmp_path / "grid.csv")


@pytest.mark.parametrize("name", ["a.txt", "a.mtx"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_utf_16_is_explained(tmp_path, name, encoding):
    (tmp_path / name).write_text("1 2\n3 4\n", encoding)
    with pytest.raises(hpcmix.InputError, match="line 1 is not UTF-8"):
        hpcmix.load(tmp_path / name)


def test_a_public_grid(data):
    path = data / "hotspot_temp_512.txt"
    assert np.array_equal(hpcmix.load(path)[:, 0], list(map(float, path.read_text().split())))


@pytest.mark.parametrize("blank", ["\x0c", "\x1f", "\x0b,"])
@pytest.mark.parametrize("more", ["", "# note\n"])
def test_any_blank_first_line_loses_no_row(tmp_path, blank, more):
    (tmp_path / "grid.txt").write_text(f"{blank}\n1 2\n{more}3 4\n")
    assert hpcmix.load(tmp_path / "grid.txt").tolist() == [[1, 2], [3, 4]]
