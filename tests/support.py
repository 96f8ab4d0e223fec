"""Independent answers, and ways to start the product as users do."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import h5py
import numpy as np
import scipy.linalg

ROOT = Path(__file__).parents[1]
U = 2.0**-53

# Left alone, MPICH's transports listen on the machine's network address.
_ON_THIS_MACHINE = {"UCX_TLS": "self,sm", "FI_TCP_IFACE": "lo", "FI_SOCKETS_IFACE": "lo"}
# Ranks outnumber the cores, so one that spins holds up the one that it waits for.
_NO_SPINNING = {
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "64",
}
# gforker spins for up to 2 s if the ranks' output ends before it has reaped them all.
_OPEN_UNTIL_REAPED = "sh", "-c", '(env -i tail --pid=$$ -s 0.05 -f /dev/null &); exec "$@"', "sh"


def _as_integers(matrix):
    """Python integers, and the power of two that they are to be divided by."""
    ratios = [value.as_integer_ratio() for value in matrix.ravel().tolist()]
    common = max(denominator for _, denominator in ratios)
    whole = [numerator * (common // denominator) for numerator, denominator in ratios]
    return np.array(whole, object).reshape(matrix.shape), common


def exact_errors(a, b, c):
    """|c - a @ b|, in exact arithmetic."""
    if c.dtype.kind == "c":
        both = np.hstack([a.real, a.imag])
        real = exact_errors(both, np.vstack([b.real, -b.imag]), c.real)
        return np.hypot(real, exact_errors(both, np.vstack([b.imag, b.real]), c.imag))
    (x, x_scale), (y, y_scale) = _as_integers(a), _as_integers(b)
    errors = [
        float(abs(Fraction(found) - Fraction(whole, x_scale * y_scale)))
        for found, whole in zip(c.ravel().tolist(), (x @ y).ravel(), strict=True)
    ]
    return np.reshape(errors, c.shape)


def yardstick(a, b, bound):
    if bound == "entry":
        return abs(a) @ abs(b)
    return np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=0))


def density_by_eigh(hamiltonian, overlap, occupied):
    driver = "evd" if overlap is None else "gvd"
    _, states = scipy.linalg.eigh((hamiltonian + hamiltonian.conj().T) / 2, overlap, driver=driver)
    return states[:, :occupied] @ states[:, :occupied].conj().T


def eigenpair_error(matrix, found):
    """The worst of the residuals, the values' errors and the vectors' skew."""
    values, vectors, exact = found["values"][()], found["vectors"][()], np.linalg.eigvalsh(matrix)
    residuals = np.linalg.norm(matrix @ vectors - vectors * values, axis=0)
    worst = max(residuals.max(), abs(values - exact[: len(values)]).max()) / (abs(exact).max() or 1)
    return max(worst, abs(vectors.conj().T @ vectors - np.eye(len(values))).max())


def readings(result, site):
    """Of every round and shard in which the site ran."""
    found = (one["sites"].get(site) for entry in result.rounds for one in entry["reports"])
    return [reading for reading in found if reading and reading["flops"]]


def relative_error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def with_spectrum(values, random, parts=1):
    entries = random.standard_normal((len(values), parts * len(values)))
    basis = np.linalg.qr(entries.view(complex) if parts == 2 else entries)[0]
    return (basis * values) @ basis.conj().T


def stored(out, name):
    with h5py.File(Path(out) / "result.h5") as file:
        return file[name][()]


def job_file(folder, job="density", settings="", **parameters):
    """A job file whose array parameters are saved beside it."""
    lines = [f'job = "{job}"', settings, "[parameters]"]
    for name, value in parameters.items():
        if isinstance(value, np.ndarray):
            np.save(folder / f"{name}.npy", value)
            value = f"{name}.npy"
        lines.append(
            f"{name} = {str(value)!r}" if isinstance(value, str | Path) else f"{name} = {value}"
        )
    (folder / "job.toml").write_text("\n".join(lines))
    return folder / "job.toml"


def mpiexec(ranks):
    """A launcher that stays on loopback: the mpich wheel's, or else the machine's Open MPI."""
    if ranks == 1:
        return []
    if gforker := shutil.which("mpiexec.gforker", path=Path(sys.executable).parent):
        return [gforker, "-n", str(ranks), *_OPEN_UNTIL_REAPED]
    options = "--allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader"
    return ["mpiexec", *options.split(), "--mca", "oob_tcp_if_include", "lo", "-n", str(ranks)]


def environment(more=None):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return os.environ | _ON_THIS_MACHINE | _NO_SPINNING | {"PYTHONPATH": path} | (more or {})


def until(condition, seconds=90):
    """What `condition` gives, once that is true."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"nothing happened in {seconds} s"
        time.sleep(0.05)
    return value


@contextmanager
def started(*arguments, ranks=1, under=(), env=None, cwd=None):
    """Python with these arguments. It and all its children are ended after the block."""
    with subprocess.Popen(
        [*mpiexec(ranks), *under, sys.executable, *map(str, arguments)],
        env=environment(env),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def python(*arguments, **options):
    with started(*arguments, **options) as process:
        stdout, stderr = process.communicate(timeout=200)
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def command(*arguments, **options):
    return python("-m", "hpcmix", *arguments, **options)


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done
