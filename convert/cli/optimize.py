from typing import Any

import click

from convert.api import optimize
from convert.cli.options import pipeline_options, recipe_options
from convert.cli.output import ReportFiles
from convert.cli.running import run_and_exit


@click.command("optimize")
@click.argument("model")
@pipeline_options
def optimize_command(
    model: str, as_json: bool, verbose: bool, junit: str | None, markdown: str | None, **given: Any
) -> None:
    """Take an existing ONNX file to a checked bundle.

    MODEL is both the source and the reference, and is not changed.
    """
    from convert.report.text import print_conversion

    def work(progress: Any) -> dict[str, Any]:
        return optimize(model, progress=progress, **recipe_options(given)).to_json()

    run_and_exit(
        work,
        print_conversion,
        model=model,
        as_json=as_json,
        verbose=verbose,
        reports=ReportFiles("optimize", junit, markdown),
    )
