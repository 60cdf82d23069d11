from typing import Any

import click

from convert.api import run
from convert.cli.options import labels_option, provider_options, recipe_options, shape_options, task_option
from convert.cli.output import json_option, verbose_option
from convert.cli.running import run_and_exit


@click.command("run")
@click.argument("model")
@click.argument("files", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "--output",
    "-o",
    metavar="PATH",
    help="A folder or, for one input, an .npz, .png or .jpg file.  [default: artifacts/NAME-outputs]",
)
@click.option("--top", type=int, default=5, show_default=True, help="How many classes to show.")
@click.option("--threshold", type=float, default=0.5, show_default=True, help="The least score of a box.")
@labels_option
@task_option
@shape_options
@provider_options
@json_option
@verbose_option
def run_command(
    model: str, files: tuple[str, ...], top: int, threshold: float, as_json: bool, verbose: bool, **given: Any
) -> None:
    """Run a model on pictures or arrays.

    MODEL is a bundle's folder or an ONNX file. INPUT is a picture, an .npz or .npy file, or a folder of them.
    Classes are shown, boxes and masks are drawn on the picture, and arrays are written as .npz.
    """
    from convert.report.run import print_run

    def work(progress: Any) -> dict[str, Any]:
        return run(
            model, *files, top=top, threshold=threshold, progress=progress, **recipe_options(given)
        ).to_json()

    run_and_exit(work, print_run, model=model, as_json=as_json, verbose=verbose)
