from typing import Any

import click

from convert.cli.options import recipe_flags
from convert.cli.output import Output, output_flags
from convert.cli.running import run_and_show


@click.command("optimize")
@click.argument("model")
@recipe_flags("optimize")
@output_flags()
def command(model: str, out: Output, **given: Any) -> None:
    """Take an existing ONNX file to a checked bundle.

    MODEL is both the source and the reference, and is not changed. A recipe whose source is an ONNX
    file will do too.
    """
    from convert.commands.export import optimize, recipe_to_optimize
    from convert.report.text import print_conversion

    with out.exiting([model]):
        recipe = recipe_to_optimize(model, given)
        out.as_json |= recipe.json
        run_and_show(lambda progress: optimize(recipe, progress), print_conversion, out)
