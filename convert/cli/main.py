"""The entry point of `convert`, `onnx-convert` and `python -m convert`."""

import atexit
import sys
from typing import Any

import click

from convert.cli import (
    audit,
    batch,
    bench,
    cache,
    doctor,
    evaluate,
    export,
    listing,
    optimize,
    package,
    run,
    validate,
)
from convert.cli.interrupts import EXIT_INTERRUPTED, interruptible
from convert.cli.streams import text_stream
from convert.system.processes import leave_at_once, tune_process
from convert.version import __version__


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


for module in (
    export,
    optimize,
    audit,
    validate,
    evaluate,
    bench,
    run,
    package,
    doctor,
    batch,
    cache,
    listing,
):
    cli.add_command(module.command)


def main() -> None:
    sys.stdout, sys.stderr = (text_stream(at, getattr(sys.stdout, "encoding", None)) for at in (1, 2))
    tune_process()
    codes: list[int] = []
    atexit.register(leave_at_once, codes)  # before the libraries' own, so that it runs after them
    try:
        with interruptible():
            cli(prog_name="convert")
    except SystemExit as stop:
        codes += [stop.code] if isinstance(stop.code, int) else []
        raise
