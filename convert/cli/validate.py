from typing import Any

import click

from convert.api import validate
from convert.cli.options import comparison_options, recipe_options
from convert.cli.running import run_and_exit


@click.command("validate")
@click.argument("model")
@click.option("--against", metavar="OTHER.onnx", help="The reference to compare MODEL with.")
@comparison_options
def validate_command(model: str, against: str | None, as_json: bool, verbose: bool, **given: Any) -> None:
    """Replay a bundle, or compare two ONNX files.

    MODEL is a bundle's folder or, with --against, an ONNX file.
    """
    from convert.report.text import print_validation

    def work(_progress: Any) -> dict[str, Any]:
        return validate(model, against=against, **recipe_options(given)).to_json()

    run_and_exit(work, print_validation, model=model, as_json=as_json, verbose=verbose)
