"""The entry point of `convert`, `onnx-convert` and `python -m convert`."""

import click

from convert.cli.audit import audit_command
from convert.version import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="convert")
def cli() -> None:
    """Take a trained model to a checked ONNX bundle for an AMD GPU.

    \b
    Exit codes: 0 every check passed, 1 a check failed, 2 bad usage or input,
    3 the environment lacks something, 4 the conversion failed.
    """


cli.add_command(audit_command)


def main() -> None:
    cli(prog_name="convert")
