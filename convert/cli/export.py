import sys
from typing import Any

import click

from convert.cli.options import pipeline_options, recipe_options, source_options
from convert.cli.output import ReportFiles, report_error
from convert.cli.running import run_and_exit
from convert.errors import ConvertError


@click.command("export")
@click.argument("source")
@source_options
@pipeline_options
def export_command(
    source: str, as_json: bool, verbose: bool, junit: str | None, markdown: str | None, **given: Any
) -> None:
    """Export a model to a checked ONNX bundle.

    SOURCE is a recipe's name or file, a torchvision model's name, hf:ORG/NAME, timm:NAME, keras:NAME,
    net.py:build, a SavedModel's folder, or a .pt2, .pt, .keras, .h5, .pb or .tflite file.
    """
    from convert.recipe.load import find_recipe, with_options
    from convert.report.text import print_conversion

    reports = ReportFiles("export", junit, markdown)
    try:
        recipe = with_options(find_recipe(source), recipe_options(given))
    except ConvertError as error:
        sys.exit(
            reports.finish(report_error(error, model=source, as_json=as_json, verbose=verbose, to=reports))
        )

    def work(progress: Any) -> dict[str, Any]:
        from convert.commands.export import export_recipe

        return export_recipe(recipe, progress).to_json()

    as_json = as_json or recipe.json
    run_and_exit(work, print_conversion, model=source, as_json=as_json, verbose=verbose, reports=reports)
