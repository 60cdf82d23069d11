"""The entry point of `convert`, `onnx-convert` and `python -m convert`."""

import gc
import io
import sys
from typing import Any

import click

from convert.cli.audit import audit_command
from convert.cli.batch import batch_command
from convert.cli.bench import bench_command
from convert.cli.cache import cache_command
from convert.cli.doctor import doctor_command
from convert.cli.export import export_command
from convert.cli.listing import list_command
from convert.cli.optimize import optimize_command
from convert.cli.run import run_command
from convert.cli.validate import validate_command
from convert.system.processes import tune_process
from convert.version import __version__

EXIT_INTERRUPTED = 130


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            # click would exit 1, which a pipeline reads as "done, and a check failed".
            click.echo("Interrupted.", err=True)
            sys.exit(EXIT_INTERRUPTED)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="convert")
def cli() -> None:
    """Take a trained model to a checked ONNX bundle for an AMD GPU.

    \b
    Exit codes: 0 every check passed, 1 a check failed, 2 bad usage or input,
    3 the environment lacks something, 4 the conversion failed.
    """


for command in (
    export_command,
    optimize_command,
    audit_command,
    validate_command,
    bench_command,
    run_command,
    doctor_command,
    batch_command,
    cache_command,
    list_command,
):
    cli.add_command(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow locale must not fail a finished run
    tune_process()
    try:
        cli(prog_name="convert")
    finally:
        gc.freeze()  # with PyTorch loaded, the collections at exit take a second
