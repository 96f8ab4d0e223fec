import hpcmix
from tests.support import python, succeeded


def test_import_and_a_cpu_product_load_no_cuda_mpi_or_dask():
    heavy = {"cupy", "triton", "mpi4py", "dask", "distributed", "scipy", "h5py", "pydantic"}
    script = "import sys, hpcmix; hpcmix.matmul([[1.]], [[2.]], method='crt'); print(*sys.modules)"
    assert not heavy & set(succeeded(python("-c", script)).stdout.split())


def test_a_density_job_loads_none_of_scipys_large_packages():
    script = (
        "import sys, hpcmix; hpcmix.density([[0., 1], [1, 0]], occupied=1); print(*sys.modules)"
    )
    assert not {"scipy.linalg", "scipy.sparse"} & set(
        succeeded(python("-c", script)).stdout.split()
    )


def test_every_public_name_resolves():
    assert all(getattr(hpcmix, name) is not None for name in hpcmix.__all__)


def test_the_commands_help_and_version_load_no_numpy():
    for option, said in {"--help": "submit", "--version": f"hpcmix {hpcmix.__version__}"}.items():
        done = succeeded(python("-X", "importtime", "-m", "hpcmix", option))
        assert (said in done.stdout, "numpy" in done.stderr) == (True, False)
