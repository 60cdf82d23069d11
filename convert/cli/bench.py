import sys
from typing import Any

import click

from convert.cli.options import device_options, recipe_options, shape_options, switch
from convert.cli.output import json_option, print_json, report_error, verbose_option
from convert.cli.running import quietly
from convert.errors import EXIT_CHECK_FAILED


@click.command("bench")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option(
    "--provider",
    "providers",
    multiple=True,
    metavar="P",
    help="migraphx, rocm, cuda or cpu. Repeatable.  [default: each AMD provider that is installed, and cpu]",
)
@device_options
@shape_options
@click.option("--runs", type=int, default=100, show_default=True, help="Timed runs.")
@click.option("--warmup", type=int, default=10, show_default=True, help="Runs before those.")
@click.option(
    "--seconds", type=float, default=10, show_default=True, help="Stop timing a slow model after this."
)
@click.option("--framework/--no-framework", default=True, help="Time a bundle's source too.  [default: on]")
@switch("trust-code", "Also time a source that is code, such as net.py:build.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "markdown", "json"], case_sensitive=False),
    default="table",
)
@json_option
@verbose_option
def bench_command(
    models: tuple[str, ...],
    providers: tuple[str, ...],
    runs: int,
    warmup: int,
    seconds: float,
    framework: bool,
    form: str,
    as_json: bool,
    verbose: bool,
    **given: Any,
) -> None:
    """Time models on each provider: compile time, latency and throughput.

    MODEL is a bundle's folder or an ONNX file. Give several to compare precisions or batch sizes.
    """
    from convert.commands.bench import Bench, Effort, bench_backends
    from convert.recipe.load import settings_from
    from convert.report.bench import bench_markdown, print_bench
    from convert.report.terminal import console
    from convert.system.progress import Timeline

    as_json = as_json or form == "json"
    try:
        settings = settings_from(recipe_options(given))
        bench = Bench(settings, bench_backends(settings, providers), Effort(runs, warmup, seconds), framework)
    except Exception as error:
        sys.exit(report_error(error, model=models, as_json=as_json, verbose=verbose))
    results, exit_code = [], 0
    for model in models:
        try:
            with quietly(verbose) as progress:
                results.append(bench.measure(model, Timeline(progress)).to_json())
        except Exception as error:  # one bad file must not stop the rest
            exit_code = max(exit_code, report_error(error, model=model, as_json=as_json, verbose=verbose))
            continue
        exit_code = max(exit_code, 0 if results[-1]["passed"] else EXIT_CHECK_FAILED)
        if as_json:
            print_json(results[-1])
    if results and form == "markdown" and not as_json:
        click.echo(bench_markdown(results), nl=False)
    elif results and not as_json:
        print_bench(results, console())
    sys.exit(exit_code)
