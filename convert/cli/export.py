import sys
from typing import Any

import click

from convert.cli.options import pipeline_options, recipe_options, switch
from convert.cli.output import report_error
from convert.cli.running import run_and_exit
from convert.errors import ConvertError


@click.command("export")
@click.argument("source")
@click.option(
    "--weights", metavar="W", help="A torchvision name (DEFAULT), hf:ORG/NAME, a checkpoint file, or random."
)
@click.option(
    "--exporter", metavar="E", help="auto, torchscript or dynamo.  [default: auto, which tries both]"
)
@click.option(
    "--output-name", "outputs", multiple=True, metavar="NAME", help="Export only this output. Repeatable."
)
@click.option("--signature", metavar="NAME", help="A SavedModel's signature.  [default: serving_default]")
@switch("nchw", "Make a TensorFlow model's image inputs channels-first.")
@switch("trust-code", "Load files that run code: pickles, Keras Lambda layers, the hub's Python.")
@pipeline_options
def export_command(source: str, as_json: bool, verbose: bool, **given: Any) -> None:
    """Export a model to a checked ONNX bundle.

    SOURCE is a recipe's name or file, a torchvision model's name, hf:ORG/NAME, timm:NAME, keras:NAME,
    net.py:build, a SavedModel's folder, or a .pt2, .pt, .keras, .h5, .pb or .tflite file.
    """
    from convert.recipe.load import find_recipe, with_options
    from convert.report.text import print_conversion

    try:
        recipe = with_options(find_recipe(source), recipe_options(given))
    except ConvertError as error:
        sys.exit(report_error(error, model=source, as_json=as_json, verbose=verbose))

    def work(progress: Any) -> dict[str, Any]:
        from convert.pipeline.conversion import export_recipe

        return export_recipe(recipe, progress).to_json()

    run_and_exit(work, print_conversion, model=source, as_json=as_json or recipe.json, verbose=verbose)
