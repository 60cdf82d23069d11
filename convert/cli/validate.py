from typing import Any

import click

from convert import api
from convert.cli.options import recipe_flags
from convert.cli.output import Output, output_flags
from convert.cli.running import run_and_show


@click.command("validate")
@click.argument("model")
@click.option("--against", metavar="OTHER.onnx", help="The reference to compare MODEL with.")
@click.option("--record/--no-record", default=True, help="Add the result to the bundle.  [default: on]")
@recipe_flags("validate")
@output_flags()
def command(model: str, out: Output, **given: Any) -> None:
    """Replay a bundle on a provider, or compare two ONNX files.

    MODEL is a bundle's folder or, with --against, an ONNX file. It needs no framework.
    """
    from convert.report.text import print_validation

    with out.exiting([model]):
        run_and_show(lambda progress: api.validate(model, progress=progress, **given), print_validation, out)
