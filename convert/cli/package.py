from typing import Any

import click

from convert import api
from convert.cli.output import Output, output_flags
from convert.cli.running import run_and_show


@click.command("package")
@click.argument("bundle")
@click.option("--format", required=True, type=click.Choice(["triton", "mlflow"], case_sensitive=False))
@click.option(
    "--output", "-o", required=True, metavar="DIR", help="Triton's repository, or the MLflow model."
)
@click.option("--name", help="The model's name in Triton.  [default: the bundle's]")
@click.option("--max-batch", type=int, metavar="N", help="For Triton, with an open batch.  [default: 8]")
@click.option("--compile-cache", metavar="DIR", help="Where the server keeps its compiled programs.")
@click.option("--require-gpu", is_flag=True, help="Refuse a bundle that has not passed on an AMD GPU.")
@click.option("--allow-failed", is_flag=True, help="Take a bundle that has failed a check.")
@click.option("--allow-random", is_flag=True, help="Take a bundle with random weights.")
@output_flags("as_json", "verbose")
def command(bundle: str, out: Output, **given: Any) -> None:
    """Write a bundle as the folder that Triton or MLflow loads."""
    from convert.report.package import print_package

    with out.exiting([bundle]):
        run_and_show(lambda _: api.package(bundle, **given), print_package, out)
