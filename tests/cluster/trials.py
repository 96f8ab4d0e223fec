"""Slow jobs with known answers, and ways to watch the processes that run them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import psutil

from tests.solvers.test_hotspot import chip, rodinia
from tests.support import (
    density_by_eigh,
    eigenpair_error,
    job_file,
    relative_error,
    until,
    with_spectrum,
)

TOLERANCE = 1e-8


def _density(random):
    levels = np.r_[random.uniform(-1, -0.1, 20), random.uniform(0.1, 1, 28)]
    h, s = with_spectrum(levels, random), with_spectrum(random.uniform(0.3, 1, 48), random)
    h = np.linalg.cholesky(s) @ h @ np.linalg.cholesky(s).T
    wanted = density_by_eigh(h, s, 20)
    given = {"hamiltonian": h, "overlap": s, "occupied": 20}
    return given, lambda file: relative_error(file["density"][()], wanted)


def _eigs(random):
    matrix = with_spectrum(random.uniform(-1, 2, 120), random)
    return {"matrix": matrix, "count": 5}, lambda file: eigenpair_error(matrix, file)


def _hotspot(random, steps=4000):
    temperature, power = chip(random, 64, 40)
    given = {"temperature": temperature, "power": power, "steps": steps}
    wanted = rodinia(temperature, power, steps)
    return given, lambda file: relative_error(file["temperature"][()], wanted)


KINDS = {"Density": _density, "Eigs": _eigs, "Hotspot": _hotspot}


@dataclass
class Trial:
    job: Path
    out: Path
    _error: Any

    @classmethod
    def made(cls, folder, kind="Hotspot", settings='device = "cpu"', pause=0.03, seed=0):
        given, error = KINDS[kind](np.random.default_rng(seed))
        job = job_file(folder, f"tests.cluster.slow:Slow{kind}", settings, pause=pause, **given)
        return cls(job, folder / "out", error)

    @classmethod
    def brief(cls, folder, settings='device = "cpu"', pause=0.1):
        """Some 60 steps, which are slow only until they are first interrupted."""
        given, error = _hotspot(np.random.default_rng(0), steps=1000)
        given |= {"pause": pause, "hurries": "true"}
        job = job_file(folder, "tests.cluster.slow:SlowHotspot", settings, **given)
        return cls(job, folder / "out", error)

    @property
    def finished(self):
        return (self.out / "result.h5").exists()

    @property
    def checkpoints(self):
        return sorted(self.out.glob("checkpoints/hpcmix-0*"))

    def logged(self):
        """Changes whenever a round ends."""
        with suppress(FileNotFoundError):
            return (self.out / "rounds.jsonl").read_text().splitlines()[1:]
        return []

    def wait_for_a_round(self):
        before = self.logged()
        until(lambda: self.logged() not in (before, []))

    def error(self):
        with h5py.File(self.out / "result.h5") as file:
            return self._error(file)

    @property
    def mark(self):
        """For the environment of the processes that run it."""
        return {"HPCMIX_TRIAL": str(self.out)}

    def processes(self, pattern=""):
        """Those that are alive with its mark, and have this in their command lines."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                marked = self.mark.items() <= process.environ().items()
                if marked and re.search(pattern, " ".join(process.cmdline())):
                    found.append(process)
        return found

    def workers(self):
        return self.processes("spawn_main")

    def ranks(self):
        return self.processes(r"^\S*python\S* (-P )?-m hpcmix")
