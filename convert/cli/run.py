from typing import Any

import click

from convert import api
from convert.cli.options import recipe_flags
from convert.cli.output import Output, output_flags
from convert.cli.running import run_and_show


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
@recipe_flags("run", without=["output", "set"])
@output_flags("as_json", "verbose")
def command(model: str, files: tuple[str, ...], out: Output, **given: Any) -> None:
    """Run a model on pictures or arrays.

    MODEL is a bundle's folder or an ONNX file. INPUT is a picture, an .npz or .npy file, or a folder of them.
    Classes are shown, boxes and masks are drawn on the picture, and arrays are written as .npz.
    """
    from convert.report.run import print_run

    with out.exiting([model]):
        run_and_show(lambda progress: api.run(model, *files, progress=progress, **given), print_run, out)
