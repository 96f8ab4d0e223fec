import gzip
import io
import pickle
import tracemalloc
from zipfile import ZipFile

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import hpcmix
from hpcmix.cluster.exchange import Alone
from hpcmix.io.arrays import open_array

A = np.array([[1.5, -2e-3], [-2e-3, 4.0]])
WIDE = np.array([[1.25, 0, -3.5], [0, 5.125, 6.75]])
SPARSE = scipy.sparse.coo_array(WIDE)
WRITERS = {
    "a.npy": lambda path: np.save(path, WIDE.astype(">f8")),
    "a.npz": lambda path: np.savez(path, np.asfortranarray(WIDE)),
    "packed.npz": lambda path: np.savez_compressed(path, WIDE.astype(">f4")),
    "sparse.npz": lambda path: scipy.sparse.save_npz(path, SPARSE),
    "a.mat": lambda path: scipy.io.savemat(path, {"a": WIDE}),
    "old.mat": lambda path: scipy.io.savemat(path, {"a": WIDE}, format="4"),
    "packed.mat": lambda path: scipy.io.savemat(path, {"a": SPARSE}, do_compression=True),
    "a.mtx": lambda path: scipy.io.mmwrite(path, WIDE),
    "sparse.mtx": lambda path: scipy.io.mmwrite(path, SPARSE),
    "a.txt": lambda path: np.savetxt(path, WIDE),
    "a.csv": lambda path: np.savetxt(path, WIDE, delimiter=","),
}


def written(folder, name):
    plain = folder / name.removesuffix(".gz")
    WRITERS[plain.name](plain)
    if name != plain.name:
        (folder / name).write_bytes(gzip.compress(plain.read_bytes()))
    return folder / name


def npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


@pytest.fixture
def peak():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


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
        ("two.h5", r"name of one dataset.*\['/a', '/words'\]"),
        ("two.h5:/c", "has no dataset /c"),
        ("two.h5:/words", "not numbers"),
        ("cut.npy", "is truncated"),
        ("pickled.npy", "pickled objects"),
        ("cut.npy:/a", "not an HDF5, .npz or .mat file"),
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
    "name", [*list(WRITERS)[:-2], "a.npy.gz", "sparse.mtx.gz", "a.txt.gz", "a.csv.gz"]
)
def test_a_file_is_read_whole_and_refused_wherever_it_is_cut(tmp_path, name):
    path = written(tmp_path, name)
    found, content = hpcmix.load(path), path.read_bytes()
    assert np.array_equal(found, WIDE)
    assert (found.dtype.isnative, found.flags.writeable, found.flags.forc) == (True,) * 3
    with open_array(path) as stored:
        assert np.array_equal(rows := stored.read(), WIDE)
        assert (rows.dtype.isnative, rows.flags.c_contiguous) == (True, True)
    # A short last number with no line end is what people type.
    for length in range(content.rfind(b"\n", 0, -1) + 2 if name.endswith(".mtx") else len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(hpcmix.InputError, match=name):
            hpcmix.load(path)


@pytest.mark.parametrize("name", ["a.npz", "a.mat", "a.mtx"])
def test_a_dense_array_is_held_once(tmp_path, monkeypatch, peak, name):
    monkeypatch.setitem(globals(), "WIDE", np.ones((1000, 1500)))
    path = written(tmp_path, name)
    tracemalloc.reset_peak()
    assert hpcmix.load(path).nbytes == WIDE.nbytes
    assert peak() < 2.6 * WIDE.nbytes  # one is the original


@pytest.mark.parametrize("name", ["a.npy.gz", "a.mtx.gz", "a.txt.gz"])
def test_the_checksum_of_gzip_is_verified(tmp_path, name):
    content = bytearray(written(tmp_path, name).read_bytes())
    content[-8] ^= 1
    (tmp_path / name).write_bytes(content)
    with pytest.raises(hpcmix.InputError, match="CRC"):
        hpcmix.load(tmp_path / name)


def test_an_array_of_an_npz_is_chosen_by_name(tmp_path):
    np.savez(tmp_path / "a.npz", a=A, wide=WIDE, one=2.5)
    assert np.array_equal(hpcmix.load(tmp_path / "a.npz:wide"), WIDE)
    assert hpcmix.load(tmp_path / "a.npz:one") == 2.5
    for source in ("a.npz", "a.npz:b"):
        with pytest.raises(hpcmix.InputError, match=r"holds \['a', 'wide', 'one'\]"):
            hpcmix.load(tmp_path / source)


@pytest.mark.parametrize("layout", ["csr", "csc", "bsr", "dia", "coo"])
def test_every_sparse_layout(tmp_path, layout):
    scipy.sparse.save_npz(tmp_path / "a.npz", (1j * SPARSE).asformat(layout))
    assert np.array_equal(hpcmix.load(tmp_path / "a.npz"), 1j * WIDE)


def test_a_sparse_index_beyond_the_shape_is_refused(tmp_path):
    parts = {"data": [1.0], "indices": [10**8], "indptr": [0, 1, 1]}
    np.savez(tmp_path / "a.npz", format="csc", shape=(2, 2), **parts)
    with pytest.raises(hpcmix.InputError, match="indices must be < 2"):
        hpcmix.load(tmp_path / "a.npz")


def test_nothing_is_unpickled(tmp_path, monkeypatch):
    objects = np.array([{}])
    np.savez(tmp_path / "a.npz", objects)
    np.savez(tmp_path / "sparse.npz", format="coo", shape=(1, 1), data=objects, row=[0], col=[0])
    with gzip.open(tmp_path / "a.npy.gz", "wb") as file:
        np.save(file, objects)
    for name in ("bare.npy", "bare.npz"):
        (tmp_path / name).write_bytes(pickle.dumps(A))
    for name in ("load", "loads"):
        monkeypatch.setattr(pickle, name, lambda *_, **__: pytest.fail("unpickled"))
    for path in tmp_path.iterdir():
        with pytest.raises(hpcmix.InputError):
            hpcmix.load(path)


@pytest.mark.parametrize("fields", [("real", "imag"), ("imag", "real"), ("Re", "Im")])
@pytest.mark.parametrize("kind", [">f8", "f4", "i2"])
def test_an_hdf5_compound_is_complex(tmp_path, fields, kind):
    pairs = np.zeros((1, 2), [(field, kind) for field in fields])
    for field in fields:
        pairs[field] = [1, 2] if field[0] in "rR" else [3, -4]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a"], file["one"] = pairs, pairs[0, 0]
    assert hpcmix.load(tmp_path / "a.h5:a").tolist() == [[1 + 3j, 2 - 4j]]
    assert hpcmix.load(tmp_path / "a.h5:one") == 1 + 3j


def test_a_header_beyond_memory_is_refused_before_allocating(tmp_path, peak):
    side = 10**7
    (tmp_path / "a.npy").write_bytes(npy_header((side, side)))
    (tmp_path / "a.npy.gz").write_bytes(gzip.compress(npy_header((side, side))))
    with ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("a.npy", npy_header((side, side)))
    corner = scipy.sparse.coo_array(([1.0], ([0], [0])), (side, side))
    scipy.sparse.save_npz(tmp_path / "sparse.npz", corner)
    scipy.io.mmwrite(tmp_path / "a.mtx", corner)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", (side, side), float, chunks=(8, 8))
    content = written(tmp_path, "a.mat").read_bytes()
    claim = content.replace(np.int32([2, 3]).tobytes(), np.int32([side, side]).tobytes())
    (tmp_path / "a.mat").write_bytes(claim)
    for path in tmp_path.iterdir():
        with pytest.raises(hpcmix.InputError, match=rf"shape \({side}, {side}\).* takes"):
            hpcmix.load(path)
    assert peak() < side


@pytest.mark.parametrize(
    ("name", "start", "repeated"),
    [
        ("a.txt.gz", b"", b"1 2 3 4 5 6 7 8\n"),
        ("a.csv.gz", b"", b"1,2,3,4,5,6,7,8,"),
        ("a.mtx.gz", b"%%MatrixMarket matrix array real general\n1 1\n", b"% comment line\n"),
    ],
)
def test_gzip_that_expands_beyond_memory_is_refused(tmp_path, monkeypatch, name, start, repeated):
    monkeypatch.setattr("hpcmix.io.lazy.free_memory", lambda: 2 * 10**6)
    (tmp_path / name).write_bytes(gzip.compress(start + repeated * 10**6))
    with pytest.raises(hpcmix.InputError, match=r"expands to over .* 0\.002 GB of memory is free"):
        hpcmix.load(tmp_path / name)


def test_a_shard_reads_its_rows_of_a_matrix_beyond_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("hpcmix.io.lazy.free_memory", lambda: 10**6)
    diagonal = scipy.sparse.diags_array(np.arange(1.0, 501)).tocsr()
    np.save(tmp_path / "a.npy", diagonal.toarray())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a"] = diagonal.toarray()
    scipy.io.mmwrite(tmp_path / "a.mtx", diagonal)
    scipy.io.savemat(tmp_path / "a.mat", {"a": diagonal})
    scipy.sparse.save_npz(tmp_path / "a.npz", diagonal)
    for path in tmp_path.iterdir():
        rows = hpcmix.Shard(3, 10, np, Alone()).load("a", str(path)).local
        assert np.array_equal(rows, np.diag(np.arange(1.0, 501))[150:200])
        with pytest.raises(hpcmix.InputError, match="memory is free"):
            hpcmix.load(path)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
@pytest.mark.parametrize("name", ["a.npy", "a.h5"])
def test_a_column_is_reshaped_without_reading_all_of_it(tmp_path, peak, shape, name):
    column = np.arange(10**6, dtype=">f8").reshape(shape)
    np.save(tmp_path / "a.npy", column)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", data=column, chunks=(5000, 1)[: len(shape)])
    del column
    tracemalloc.reset_peak()
    with open_array(tmp_path / name) as stored:
        grid = stored.reshaped(500, 2000)
        assert grid.shape == (500, 2000)
        assert np.array_equal(grid.read(slice(7, 9)), np.arange(14000, 18000).reshape(2, -1))
        assert grid.read(slice(9, 9)).shape == (0, 2000)
        with pytest.raises(hpcmix.InputError, match="not a column of 5 x 5"):
            stored.reshaped(5, 5)
    assert peak() < 10**6
