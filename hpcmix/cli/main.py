"""The commands and their options. Each imports what it needs when it runs, to keep --help quick."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import hpcmix
from hpcmix.cli.overrides import overrides
from hpcmix.cluster.world import launcher_rank
from hpcmix.core.errors import HpcmixError, LaunchError, Stopped

app = typer.Typer(
    help="State the accuracy a result needs, and get the fastest arithmetic that delivers it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Typer's tables give every flag a <bool>, as if it took a value
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"hpcmix {hpcmix.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None: ...


@contextmanager
def _reported() -> Iterator[None]:
    """Every rank raises the same error, so one of them prints it."""
    try:
        yield
    except HpcmixError as error:
        # Tasks that MPI has not joined cannot wait for one another, and the first ends the rest.
        if launcher_rank() == 0 or isinstance(error, LaunchError):
            typer.echo(f"hpcmix: error: {error}", err=True)
        raise typer.Exit(1) from None
    except Stopped as stopped:
        raise typer.Exit(os.EX_TEMPFAIL) from stopped


JobName = Annotated[
    str,
    typer.Argument(
        metavar="JOB", help="A TOML job file; density, eigs, hotspot or nbody; or file.py:Class."
    ),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The output directory.", show_default="results/JOB"),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting or a parameter."),
]
Workers = Annotated[
    int, typer.Option(min=0, metavar="N", help="Run on N CPU workers for each rank.")
]


@app.command()
def run(
    job: JobName,
    out: Out = None,
    assignments: Assignments = None,
    workers: Workers = 0,
    replay: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Follow the plans of the run in DIR, to the same bits."),
    ] = None,
) -> None:
    """Run a job, or resume it, and write DIR/result.h5. Works alone, under mpiexec or srun."""
    from hpcmix.cli.progress import progress_display
    from hpcmix.cli.summary import summary

    with _reported():
        given = overrides(assignments or [])
        with progress_display(shown=launcher_rank() == 0) as show:
            result = hpcmix.run(
                job, out=out, workers=workers, progress=show, replay=replay, **given
            )
        if launcher_rank() == 0:
            typer.echo(summary(result))


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def submit(
    context: typer.Context,
    job: JobName,
    out: Out = None,
    assignments: Assignments = None,
    workers: Workers = 0,
    nodes: Annotated[str | None, typer.Option(metavar="N", help="As for sbatch.")] = None,
    gpus_per_node: Annotated[str | None, typer.Option(metavar="N", help="As for sbatch.")] = None,
    time: Annotated[
        str | None, typer.Option(metavar="H:MM:SS", help="The limit for each turn in the queue.")
    ] = None,
    rank_per_gpu: Annotated[
        bool, typer.Option("--rank-per-gpu", help="Start a rank for each GPU, not for each node.")
    ] = False,
    requeues: Annotated[
        int, typer.Option(min=0, metavar="N", help="How often it may go back in the queue.")
    ] = 20,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the script.")] = False,
) -> None:
    """Write DIR/hpcmix.sbatch and submit it to Slurm. Other options after JOB go to sbatch."""
    from hpcmix.cli.submit import batch_for, submit

    named = {"--nodes": nodes, "--gpus-per-node": gpus_per_node, "--time": time}
    words = [f"{name}={value}" for name, value in named.items() if value is not None]
    with _reported():
        choices = {"rank_per_gpu": rank_per_gpu, "workers": workers, "requeues": requeues}
        batch = batch_for(job, out, assignments or [], words + context.args, **choices)
        typer.echo(os.fsencode(batch.script() if dry_run else submit(batch)), nl=False)


@app.command()
def doctor() -> None:
    """Check the GPU, Triton, NCCL, Dask, MPI and Slurm. Says how to mend what is wrong."""
    from hpcmix.cli.doctor.visit import findings

    failed = False
    for name, (verdict, seen, advice) in findings():
        failed |= verdict == "FAILED"
        typer.echo(f"{name:8}{verdict:8}{seen}" + f"\n{'':16}-> {advice}" * bool(advice))
    raise typer.Exit(int(failed))


@app.command()
def report(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A run's output directory.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The page to write.", show_default="DIR/report.html"),
    ] = None,
) -> None:
    """Write one HTML page about a run, finished or not.

    It shows the run's precision, error, speed and balance.
    """
    from hpcmix.cli.report.page import write_report

    with _reported():
        write_report(directory, page := out or directory / "report.html")
        typer.echo(page)


def _suite(name: str, help: str) -> Any:
    return typer.Option(f"--{name}", help=f"Suite: {help}")


@app.command()
def bench(
    context: typer.Context,
    products: Annotated[bool, _suite("products", "matmul. This is the default.")] = False,
    accuracy: Annotated[bool, _suite("accuracy", "matmul, from tight rtols to loose.")] = False,
    libraries: Annotated[bool, _suite("libraries", "einsum, solve and others' arrays.")] = False,
    calls: Annotated[bool, _suite("calls", "odd, small and awkward calls.")] = False,
    processes: Annotated[bool, _suite("processes", "cold starts and whole commands.")] = False,
    growth: Annotated[bool, _suite("growth", "inputs ten times as large.")] = False,
    profile: Annotated[bool, _suite("profile", "GPU kernels' times. It needs PyTorch.")] = False,
    kernels: Annotated[bool, _suite("kernels", "nine kernels. It needs a GPU.")] = False,
    tuning: Annotated[bool, _suite("tuning", "six tuned kernels. It needs a GPU.")] = False,
    jobs: Annotated[bool, _suite("jobs", "eigs, density and nbody, to solution.")] = False,
    balance: Annotated[bool, _suite("balance", "the controller, on unequal ranks.")] = False,
    cluster: Annotated[bool, _suite("cluster", "checkpoints, memory and scaling.")] = False,
    size: Annotated[
        list[int] | None,
        typer.Option(
            min=1, metavar="N", help="A matrix size; repeatable.", show_default="by device"
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Run the rows that have this in their name; repeatable."),
    ] = None,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="With --tuning, time every variant too.")
    ] = False,
    hamiltonian: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The input for density.", show_default="tight binding"),
    ] = None,
    occupied: Annotated[
        int | None, typer.Option(metavar="N", help="Its occupied states.", show_default="half")
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=0, metavar="S", help="How long to time each contender.")
    ] = 2.0,
    json: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Store the figures too.")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Draw the speedups: .png, .svg or .pdf."),
    ] = None,
) -> None:
    """Time hpcmix beside the fastest FP64 alternative on this machine."""
    from hpcmix.cli.bench.suites import Bench

    flags = (name for name, given in context.params.items() if given is True)
    suites = [name for name in flags if name != "exhaustive"] or ["products"]
    with _reported():
        order = Bench(suites, size or [], only or [], seconds, exhaustive, hamiltonian, occupied)
        for line in order.run(json, plot):
            if launcher_rank() == 0:
                typer.echo(line)
