from typing import Any

import click

from convert import api
from convert.cli.options import recipe_flags
from convert.cli.output import Output, output_flags
from convert.cli.running import run_and_show


@click.command("evaluate")
@click.argument("model")
@click.option("--against", metavar="OTHER", help="The bundle or ONNX file to compare MODEL with.")
@recipe_flags("evaluate", without=["set"])
@output_flags()
def command(model: str, out: Output, **given: Any) -> None:
    """Measure a model's accuracy on labelled data, beside another model's.

    MODEL is a bundle's folder or an ONNX file. It fails when it is worse than OTHER by more than --max-drop.
    """
    from convert.report.text import print_evaluation

    with out.exiting([model]):
        run_and_show(lambda progress: api.evaluate(model, progress=progress, **given), print_evaluation, out)
