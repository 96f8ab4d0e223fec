"""The rows of `hpcmix bench --processes`: cold starts and whole jobs, with their files."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np

from hpcmix.cli.bench.timing import Entry, Race
from hpcmix.core.errors import HpcmixError
from hpcmix.solvers.tight_binding import tight_binding

_CACHES = "HPCMIX_CACHE", "TRITON_CACHE_DIR"
_PRODUCT = "import {xp} as xp{more}; a = xp.random.rand({n}, {n}); float({call}(a, a.copy())[0, 0])"
_KERNEL = """import {xp} as xp, numpy as np{more}
x, out = xp.random.rand(2, 1000)
def decay(i, x, out):
    out[i] = x[i] * np.exp(-x[i])
{call}
float(out[0])
"""
_DENSITY = """import sys, h5py, {xp} as xp
states = xp.linalg.eigh(xp.load(sys.argv[1]))[1][:, :{occupied}]
with h5py.File("result.h5", "w") as file:
    file["density"] = getattr(xp, "asnumpy", xp.asarray)(states @ states.T)
"""


def _python(*arguments: object, empty: bool = False) -> None:
    """If `empty`, hpcmix finds nothing compiled or measured."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        caches = dict.fromkeys(_CACHES if empty else (), os.path.abspath(folder))
        words, env = [sys.executable, *map(str, arguments)], os.environ | caches
        done = subprocess.run(
            words, cwd=folder, env=env, check=False, capture_output=True, text=True
        )
    if done.returncode:
        raise HpcmixError(f"a process that was being timed failed: {done.stderr}")


def _pair(ours: Sequence[str], peer: str, script: str, empty: bool = False) -> Race:
    return Race(partial(_python, *ours, empty=empty), {peer: partial(_python, "-c", script)}, {})


def _first_product(xp: ModuleType, n: int, empty: bool = False) -> Race:
    script = partial(_PRODUCT.format, xp=xp.__name__, n=n)
    ours = "-c", script(more=", hpcmix", call="hpcmix.matmul")
    return _pair(ours, xp.__name__, script(more="", call="xp.matmul"), empty)


def _first_kernel(xp: ModuleType, empty: bool = False) -> Race:
    script = partial(_KERNEL.format, xp=xp.__name__)
    ours = "-c", script(more=", hpcmix", call="hpcmix.kernel(decay)(x, out)")
    return _pair(ours, xp.__name__, script(more="", call="decay(..., x, out)"), empty)


def _job(xp: ModuleType, n: int, workers: int) -> Race:
    folder = tempfile.TemporaryDirectory(dir=".")  # removed with the closures that hold it
    np.save(Path(folder.name, "h.npy"), tight_binding(n).toarray())

    def ours() -> None:
        given = f"hamiltonian={Path(folder.name, 'h.npy').absolute()}", f"occupied={n // 2}"
        options = "--set", given[0], "--set", given[1], "--workers", workers
        _python("-m", "hpcmix", "run", "density", *options)

    def plain() -> None:
        script = _DENSITY.format(xp=xp.__name__, occupied=n // 2)
        _python("-c", script, Path(folder.name, "h.npy").absolute())

    return Race(ours, {"eigh": plain}, {})


def process_entries(xp: ModuleType, sizes: Sequence[int]) -> list[Entry]:
    product = 1024 if xp is np else 8192
    races = {
        "import hpcmix": partial(_pair, ("-c", "import hpcmix"), "import numpy", "import numpy"),
        "hpcmix --help": partial(_pair, ("-m", "hpcmix", "--help"), "import numpy", "import numpy"),
        f"a first product, n = {product}": partial(_first_product, xp, product),
        "a first kernel call": partial(_first_kernel, xp),
    }
    if xp is not np:
        races["empty caches: that product"] = partial(_first_product, xp, product, empty=True)
        races["empty caches: that call"] = partial(_first_kernel, xp, empty=True)
    for n in sizes or ((100, 2500) if xp is np else (100, 12000)):
        races[f"hpcmix run density, n = {n}"] = partial(_job, xp, n, 0)
        if xp is np:
            races[f"the same on 2 workers, n = {n}"] = partial(_job, xp, n, 2)
    return [Entry(work, race, whole=True) for work, race in races.items()]
