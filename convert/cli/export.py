from typing import Any

import click

from convert.cli.options import recipe_flags
from convert.cli.output import Output, output_flags
from convert.cli.running import run_and_show


@click.command("export")
@click.argument("source")
@recipe_flags("export")
@output_flags()
def command(source: str, out: Output, **given: Any) -> None:
    """Export a model to a checked ONNX bundle.

    SOURCE is a recipe's name or file, a torchvision model's name, hf:ORG/NAME, timm:NAME, keras:NAME,
    net.py:build, a SavedModel's folder, or a .pt2, .pt, .keras, .h5, .pb or .tflite file.
    """
    from convert.commands.export import export, recipe_to_export
    from convert.report.text import print_conversion

    with out.exiting([source]):
        recipe = recipe_to_export(source, given)
        out.as_json |= recipe.json
        run_and_show(lambda progress: export(recipe, progress), print_conversion, out)
