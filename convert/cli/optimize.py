from typing import Any

import click

from convert import api
from convert.cli.options import recipe_flags
from convert.cli.output import Output, output_flags
from convert.cli.running import run_and_show


@click.command("optimize")
@click.argument("model")
@recipe_flags("optimize")
@output_flags()
def command(model: str, out: Output, **given: Any) -> None:
    """Take an existing ONNX file to a checked bundle.

    MODEL is both the source and the reference, and is not changed.
    """
    from convert.report.text import print_conversion

    with out.exiting([model]):
        run_and_show(lambda progress: api.optimize(model, progress=progress, **given), print_conversion, out)
