from typing import Any

import click

from convert import api
from convert.cli.options import recipe_flags
from convert.cli.output import Output, output_flags
from convert.cli.running import run_and_show


@click.command("run")
@click.argument("model")
@click.argument("files", metavar="[INPUT]...", nargs=-1)
@click.option("--text", "texts", metavar="T", multiple=True, help="A text to run it on. Repeatable.")
@click.option("--pair", "pairs", metavar="T", multiple=True, help="The second text of a pair. Repeatable.")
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
    """Run a model on pictures, texts, sounds or arrays.

    MODEL is a bundle's folder or an ONNX file. INPUT is a picture, a sound, a file with one text a line,
    an .npz or .npy file, or a folder of them. Answers are shown, boxes and masks are drawn on the picture,
    and other outputs are written as .npz.
    """
    from convert.report.run import print_run

    with out.exiting([model]):
        run_and_show(lambda progress: api.run(model, *files, progress=progress, **given), print_run, out)
