import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import hpcmix
from hpcmix.cluster.exchange import Alone
from hpcmix.core.arrays import to_host


@pytest.fixture(autouse=True)
def _short_runs(monkeypatch):
    monkeypatch.setattr("hpcmix.cluster.loading._RUN_BYTES", 200)


def test_every_format_and_sharding_gives_the_same_rows_and_digest(tmp_path, random, xp, parts):
    matrix = random.standard_normal((41, 6)).view(complex if parts == 2 else float)
    np.save(tmp_path / "a.npy", np.asfortranarray(matrix))
    scipy.io.mmwrite(tmp_path / "a.mtx", scipy.sparse.coo_array(matrix), precision=17)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", data=matrix, chunks=(9, 2), compression="gzip")
    digests = set()
    for count, source in enumerate([matrix, *map(str, tmp_path.iterdir())], 1):
        shards = [hpcmix.Shard(index, count, xp, Alone()) for index in range(count)]
        rows = [to_host(shard.load("a", source, real=False).local) for shard in shards]
        assert np.array_equal(np.vstack(rows), matrix)
        digests.add(np.bitwise_xor.reduce([shard.digests["a"] for shard in shards], dtype=object))
    assert len(digests) == 1


def test_the_first_bad_entry_is_the_one_named(xp):
    matrix = np.ones((90, 5))
    matrix[[37, 38, 80], [4, 0, 1]] = np.inf, np.nan, np.nan
    with pytest.raises(hpcmix.InputError, match="holds inf at row 38, column 5"):
        hpcmix.Shard(0, 1, xp, Alone()).load("a", matrix)
