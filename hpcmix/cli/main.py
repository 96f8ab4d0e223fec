"""The commands and their options. Each imports what it needs when it runs, to keep --help quick."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from hpcmix.cluster.world import launcher_rank
from hpcmix.core.errors import HpcmixError, InputError

app = typer.Typer(
    help="State the accuracy a result needs, and get the fastest arithmetic that delivers it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@contextmanager
def _reported() -> Iterator[None]:
    """Every rank raises the same error, so one of them prints it."""
    try:
        yield
    except HpcmixError as error:
        if launcher_rank() == 0:
            typer.echo(f"hpcmix: error: {error}", err=True)
        raise typer.Exit(1) from None


def _assignment(text: str) -> tuple[str, Any]:
    """KEY=VALUE. A value that is not TOML is a string, so that paths need no quotes."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise InputError(f"--set {text!r} must have the form KEY=VALUE")
    if key in ("out", "workers", "client", "progress", "replay"):
        raise InputError(f"--set {key}: that is not a key of a job file; see hpcmix run --help")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


@app.command()
def run(
    job: Annotated[
        str,
        typer.Argument(help="A TOML job file; density, eigs, hotspot or nbody; or file.py:Class."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The output directory.", show_default="results/JOB"),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override a setting or a parameter."),
    ] = None,
    workers: Annotated[
        int, typer.Option(min=0, metavar="N", help="Run on N CPU workers for each rank.")
    ] = 0,
    replay: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Follow the plans of the run in DIR, to the same bits."),
    ] = None,
) -> None:
    """Run a job, or resume it, and write DIR/result.h5. Works alone, under mpiexec or srun."""
    import hpcmix
    from hpcmix.cli.progress import progress_display
    from hpcmix.cli.summary import summary

    with _reported():
        overrides = dict(map(_assignment, assignments or []))
        with progress_display(shown=launcher_rank() == 0) as show:
            result = hpcmix.run(
                job, out=out, workers=workers, progress=show, replay=replay, **overrides
            )
        if launcher_rank() == 0:
            typer.echo(summary(result))


@app.command()
def report(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A run's output directory.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The page to write.", show_default="DIR/report.html"),
    ] = None,
) -> None:
    """Write one HTML page of a run's precision, error, speed and balance. It may still be going."""
    from hpcmix.cli.report.page import write_report

    with _reported():
        write_report(directory, page := out or directory / "report.html")
        typer.echo(page)


@app.command()
def bench(
    size: Annotated[
        list[int] | None,
        typer.Option(min=1, help="A size for matmul; repeatable.", show_default="by device"),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Run the rows that have this in their name; repeatable."),
    ] = None,
    kernels: Annotated[
        bool, typer.Option("--kernels", help="Time the nine kernels instead. It needs a GPU.")
    ] = False,
    tuning: Annotated[
        bool, typer.Option("--tuning", help="Time the six tuned kernels instead. It needs a GPU.")
    ] = False,
    jobs: Annotated[
        bool, typer.Option("--jobs", help="Time eigs, density and nbody to solution instead.")
    ] = False,
    balance: Annotated[
        bool, typer.Option("--balance", help="Try the controller on unequal ranks instead.")
    ] = False,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="With --tuning, time every variant too.")
    ] = False,
    hamiltonian: Annotated[
        str | None, typer.Option(help="The input for density.", show_default="tight binding")
    ] = None,
    occupied: Annotated[
        int | None, typer.Option(help="Its occupied states.", show_default="half")
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to time each contender.")] = 2.0,
) -> None:
    """Time hpcmix beside the fastest FP64 alternative on this machine."""
    from hpcmix.cli.bench.balance.table import balance_tables
    from hpcmix.cli.bench.kernels.table import kernel_tables
    from hpcmix.cli.bench.table import benchmark
    from hpcmix.cli.bench.tuning.table import tuning_tables

    with _reported():
        lines = benchmark(size, only or [], hamiltonian, occupied, seconds, jobs)
        if kernels or tuning:
            lines = chain(
                kernel_tables(only or [], seconds) if kernels else (),
                tuning_tables(only or [], seconds, exhaustive) if tuning else (),
            )
        for line in balance_tables() if balance else lines:
            if launcher_rank() == 0:
                typer.echo(line)
