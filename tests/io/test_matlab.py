import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import hpcmix
from hpcmix.io.arrays import open_array

WIDE = np.array([[1.5, 0, -3], [0, 5, 6]])
NUMBERS = {
    "wide": WIDE,
    "cube": np.arange(24.0).reshape(2, 3, 4),
    "waves": WIDE + 1j * WIDE[::-1],
    "short": np.float32(WIDE),
    "counts": np.int16(WIDE),
    "mask": WIDE > 0,
}
SPARSE = {"s": WIDE, "s_waves": NUMBERS["waves"], "s_mask": WIDE > 0, "s_zero": 0 * WIDE}
CLASSES = {"f": "single", "h": "int16", "?": "logical"}


def as_stored(array):
    if array.dtype.kind == "c":
        return np.rec.fromarrays([array.real, array.imag], names="real,imag")
    return np.uint8(array) if array.dtype == bool else array


def mark(item, kind, **attributes):
    item.attrs.update(MATLAB_class=np.bytes_(kind), **attributes)
    return item


def write_7_3(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in NUMBERS.items():
            stored = file.create_dataset(name, data=as_stored(array.T), compression="gzip")
            mark(stored, CLASSES.get(array.dtype.char, "double"))
        for name, array in SPARSE.items():
            kind, columns = CLASSES.get(array.dtype.char, "double"), scipy.sparse.csc_array(array)
            group = mark(file.create_group(name), kind, MATLAB_sparse=np.uint64(len(array)))
            group["jc"] = np.uint64(columns.indptr)
            if columns.nnz:
                group["data"], group["ir"] = as_stored(columns.data), np.uint64(columns.indices)
        mark(file.create_dataset("words", data=np.uint16([[104], [105]])), "char")
        mark(file.create_dataset("nothing", data=np.uint64([0, 3])), "double", MATLAB_empty=1)
        inner = mark(file.create_dataset("#refs#/a", data=WIDE.T), "double")
        mark(file.create_dataset("cell", data=[[inner.ref]], dtype=h5py.ref_dtype), "cell")
        mark(file.create_group("Problem"), "struct")["A"] = file["s"]


@pytest.fixture(params=["5", "7", "7.3"])
def path(tmp_path, request):
    if request.param == "7.3":
        write_7_3(tmp_path / "a.mat")
    else:
        sparse = {name: scipy.sparse.csc_array(array) for name, array in SPARSE.items()}
        others = {"words": "hi", "nothing": np.zeros((0, 3)), "cell": np.array([1, "a"], object)}
        variables = NUMBERS | sparse | others | {"Problem": {"A": sparse["s"]}}
        scipy.io.savemat(tmp_path / "a.mat", variables, do_compression=request.param == "7")
    return tmp_path / "a.mat"


def test_variables_keep_their_shape_and_type(path):
    for name, expected in (NUMBERS | SPARSE | {"Problem.A": WIDE}).items():
        found = hpcmix.load(f"{path}:{name}")
        assert (found.tolist(), found.dtype) == (expected.tolist(), expected.dtype), name
        with open_array(f"{path}:{name}") as stored:
            assert np.array_equal(stored.read(slice(1, 2)), expected[1:])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (":words", "MATLAB char"),
        (":cell", "MATLAB cell"),
        (":nothing", "is empty"),
        (":Problem", "MATLAB struct|no dataset Problem"),
        (":Problem.B", "not a field|no dataset Problem/B"),
        ("", "needs the name .*mask"),
    ],
)
def test_what_is_not_numbers_is_refused(path, name, message):
    with pytest.raises(hpcmix.InputError, match=message):
        hpcmix.load(f"{path}{name}")


def test_a_cut_in_another_variable_is_noticed(path):
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(hpcmix.InputError, match="truncated"):
        hpcmix.load(f"{path}:wide")


def test_an_object_does_not_hide_the_matrix_after_it(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"a": WIDE})
    content = (tmp_path / "a.mat").read_bytes()
    opaque = struct.pack("=6I2H4s", 14, 24, 6, 8, 17, 0, 1, 4, b"text")
    (tmp_path / "a.mat").write_bytes(content[:128] + opaque + content[128:])
    assert np.array_equal(hpcmix.load(tmp_path / "a.mat"), WIDE)


ANGLES = np.pi / 4 * np.arange(9)[None]
BORDER = np.array([[1.0, 2, 3, 4, 5], [2, 0, 0, 0, 0], [3, 0, 0, 0, 0]])


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("testmatrix_*", BORDER),
        ("testsparse_*", BORDER),
        ("testcomplex_*", np.exp(1j * ANGLES)),
        ("testhdf5_*", ANGLES),
    ],
)
def test_files_that_matlab_wrote(pattern, expected):
    if not (paths := list(Path(scipy.io.matlab.__file__).parent.glob(f"tests/data/{pattern}"))):
        pytest.skip("needs SciPy's test files")
    for path in paths:
        np.testing.assert_allclose(hpcmix.load(path), expected, atol=1e-15, strict=True)
