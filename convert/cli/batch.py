from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO

import click

from convert.cli.options import recipe_flags
from convert.cli.output import Output, output_flags
from convert.cli.running import silenced

if TYPE_CHECKING:
    from convert.batching.scheduling import Watch
    from convert.results.batch import JobResult


@click.command("batch")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option(
    "--precision", "precisions", multiple=True, metavar="P,...", help="The precisions, such as fp32,fp16."
)
@click.option("--batch", "batches", multiple=True, metavar="N,...", help="The batch sizes, such as 1,8,64.")
@click.option("--output", "-o", metavar="DIR", help="The folder for the bundles.  [default: artifacts]")
@click.option("--jobs", "-j", type=int, metavar="N", help="Jobs at once.  [default: by cores and memory]")
@click.option("--job-timeout", type=float, metavar="SECONDS", help="Stop a job that builds for longer.")
@click.option("--shard", metavar="I/N", help="Do only the I-th of N parts, counted from 1.")
@click.option("--ray", metavar="ADDRESS", help="Use a Ray cluster: HOST:PORT, ray://HOST:PORT or auto.")
@recipe_flags("export", without=["batch", "output", "precision"])
@output_flags()
def command(sources: tuple[str, ...], shard: str | None, out: Output, **given: Any) -> None:
    """Export many models, in several precisions and batch sizes.

    SOURCE is what export takes, an ONNX file, or a folder of recipes. A job that fails does not stop
    the rest, and a bundle that is up to date is not built again.
    """
    from convert.batching.jobs import expand, shard_of
    from convert.batching.scheduling import Workers, run_batch
    from convert.report.batch import print_batch
    from convert.report.terminal import console

    with out.exiting(sources):
        start, workers = time.monotonic(), Workers(*map(given.pop, ("jobs", "ray", "job_timeout")))
        precisions, batches = _words(given.pop("precisions")), _words(given.pop("batches"))
        sizes: list[Any] = [int(word) if word.isdecimal() and len(word) < 10 else word for word in batches]
        todo = shard_of(expand(sources, precisions, sizes, given), shard)
        with (
            silenced(out.verbose) as stderr,
            _progress_bar(stderr, len(todo), animated=not out.verbose) as watch,
        ):
            jobs = run_batch(todo, workers, watch).jobs
        for job in jobs:
            out.add(job, if_failed=job.exit_code)
        print_batch(jobs, time.monotonic() - start, console(stderr=out.as_json))


def _words(values: tuple[str, ...]) -> list[str]:
    return [word for value in values for word in value.replace(",", " ").split() or [value]]


@contextmanager
def _progress_bar(stream: TextIO, total: int, *, animated: bool) -> Iterator[Watch]:
    """A line for each job that ends and, on a terminal, a bar below them."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
    from rich.table import Column

    from convert.report.batch import job_line
    from convert.report.terminal import console, printable

    terminal = console(file=stream)
    names = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = BarColumn(24), MofNCompleteColumn(), TimeElapsedColumn(), names
    bar = Progress(
        *columns, console=terminal, transient=True, expand=True, redirect_stdout=False, redirect_stderr=False
    )
    task = bar.add_task("", total=total)

    def watch(running: list[str], ended: JobResult | None) -> None:
        bar.update(task, description=printable(", ".join(running)), advance=bool(ended))
        if ended:
            terminal.print(job_line(ended, int(bar.tasks[0].completed), total), soft_wrap=True)

    if animated and terminal.is_terminal:
        bar.start()
    try:
        yield watch
    finally:
        bar.live.stop()
