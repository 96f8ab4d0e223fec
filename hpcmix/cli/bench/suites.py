"""`hpcmix bench`: it runs the suites that are asked for, and prints and stores their rows."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np

from hpcmix.cli.bench.balance.table import balance_rows
from hpcmix.cli.bench.calls.table import call_entries
from hpcmix.cli.bench.cluster.table import cluster_rows
from hpcmix.cli.bench.growth import growth_rows
from hpcmix.cli.bench.jobs.table import density_entry, job_entries
from hpcmix.cli.bench.kernels.table import kernel_rows
from hpcmix.cli.bench.libraries import library_entries
from hpcmix.cli.bench.machine import machine
from hpcmix.cli.bench.output import Row, lines, tables
from hpcmix.cli.bench.processes import process_entries
from hpcmix.cli.bench.products import accuracy_entries, product_entries
from hpcmix.cli.bench.profile import profile_rows
from hpcmix.cli.bench.races import raced
from hpcmix.cli.bench.timing import Entry
from hpcmix.cli.bench.tuning.table import tuning_rows
from hpcmix.cluster.world import launcher_rank
from hpcmix.core.devices import require_cupy, visible_gpus
from hpcmix.core.errors import InputError, StorageError

_PLOTS = ".png", ".svg", ".pdf"


@dataclass(frozen=True)
class Bench:
    suites: Sequence[str]
    sizes: Sequence[int]
    only: Sequence[str]
    seconds: float
    exhaustive: bool
    hamiltonian: str | None
    occupied: int | None

    def _races(self, xp: ModuleType, suite: str) -> tuple[str, list[Entry]]:
        match suite:
            case "accuracy":
                n = [*self.sizes, 1024 if xp is np else 16384][0]
                return f'matmul at n = {n}, with bound="norm"', accuracy_entries(xp, n)
            case "calls":
                return "Odd, small and awkward calls", call_entries(xp)
            case "processes":
                return "Whole processes, beside a plain script", process_entries(xp, self.sizes)
            case "libraries":
                return "Other libraries", list(library_entries(xp, self.sizes))
            case "jobs":
                return "Jobs, to a checked answer", job_entries(xp, self.hamiltonian, self.occupied)
        density = density_entry(xp, 512 if xp is np else 6144, self.hamiltonian, self.occupied)
        return "Products", [*product_entries(xp, self.sizes), density]

    def _rows(self, xp: ModuleType, suite: str) -> Iterator[Row]:
        match suite:
            case "kernels":
                return kernel_rows(self.only, self.seconds)
            case "tuning":
                return tuning_rows(self.only, self.seconds, self.exhaustive)
            case "cluster":
                return cluster_rows(xp, self.sizes, self.only, self.seconds)
            case "growth":
                return growth_rows(xp, self.sizes, self.only)
            case "profile":
                return profile_rows(self.sizes, self.only)
            case "balance":
                return balance_rows()
        return raced(xp, *self._races(xp, suite), self.only, self.seconds)

    def run(self, json_file: Path | None, plot_file: Path | None) -> Iterator[str]:
        """The lines to print. The files are written after each suite."""
        if plot_file and plot_file.suffix.lower() not in _PLOTS:
            raise InputError(f"--plot {plot_file} must end in one of {', '.join(_PLOTS)}")
        for path in filter(None, (json_file, plot_file)):
            if not path.parent.is_dir():
                raise InputError(f"{path} cannot be written: {path.parent} is not a directory")
        xp, rows = require_cupy() if visible_gpus() else np, list[Row]()
        about = machine(xp)
        yield ", ".join(f"{name} {value}" for name, value in about.items())

        def kept(row: Row) -> Row:
            rows.append(row)
            return row

        for suite in self.suites:
            yield from lines(map(kept, self._rows(xp, suite)))
            if rows and launcher_rank() == 0:
                _store(about, rows, json_file, plot_file)
        if not rows:
            raise InputError(f"--only {self.only[0]!r} is in the name of no row")


def _store(about: dict[str, str], rows: list[Row], data: Path | None, plot: Path | None) -> None:
    try:
        if data:
            data.write_text(json.dumps({"machine": about, "tables": tables(rows)}, indent=1) + "\n")
        if plot:
            from hpcmix.cli.bench.plot import write_plot

            write_plot(about, tables(rows), plot)
    except OSError as error:
        raise StorageError(f"the figures cannot be written: {error}") from error
