import hpcmix
from tests.support import python, succeeded


def test_import_and_a_cpu_product_load_no_cuda_mpi_or_dask():
    heavy = {"cupy", "triton", "mpi4py", "dask", "distributed", "scipy", "h5py", "pydantic"}
    script = "import sys, hpcmix; hpcmix.matmul([[1.]], [[2.]], method='crt'); print(*sys.modules)"
    assert not heavy & set(succeeded(python("-c", script)).stdout.split())


def test_every_public_name_resolves():
    assert all(getattr(hpcmix, name) is not None for name in hpcmix.__all__)
