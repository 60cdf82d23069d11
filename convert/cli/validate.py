from typing import Any

import click

from convert.api import validate
from convert.cli.options import comparison_options, placement_options, recipe_options
from convert.cli.output import ReportFiles
from convert.cli.running import run_and_exit


@click.command("validate")
@click.argument("model")
@click.option("--against", metavar="OTHER.onnx", help="The reference to compare MODEL with.")
@click.option("--record/--no-record", default=True, help="Add the result to the bundle.  [default: on]")
@placement_options
@comparison_options
def validate_command(
    model: str, against: str | None, record: bool, as_json: bool, verbose: bool, junit: str | None,
    markdown: str | None, **given: Any,
) -> None:  # fmt: skip
    """Replay a bundle on a provider, or compare two ONNX files.

    MODEL is a bundle's folder or, with --against, an ONNX file. It needs no framework.
    """
    from convert.report.text import print_validation

    def work(progress: Any) -> dict[str, Any]:
        return validate(
            model, against=against, record=record, progress=progress, **recipe_options(given)
        ).to_json()

    reports = ReportFiles("validate", junit, markdown)
    run_and_exit(work, print_validation, model=model, as_json=as_json, verbose=verbose, reports=reports)
