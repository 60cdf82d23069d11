from typing import Any

import click

from convert.cli.options import recipe_flags
from convert.cli.output import Output, output_flags
from convert.cli.running import quietly


@click.command("bench")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option(
    "--provider",
    "providers",
    multiple=True,
    metavar="P",
    help="migraphx, rocm, cuda or cpu. Repeatable.  [default: each AMD provider that is installed, and cpu]",
)
@click.option("--runs", type=int, default=100, show_default=True, help="Timed runs.")
@click.option("--warmup", type=int, default=10, show_default=True, help="Runs before those.")
@click.option(
    "--seconds", type=float, default=10, show_default=True, help="Stop timing a slow model after this."
)
@click.option("--framework/--no-framework", default=True, help="Time a bundle's source too.  [default: on]")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "markdown", "json"], case_sensitive=False),
    default="table",
)
@recipe_flags("bench", without=["provider", "samples", "set", "cache"])
@output_flags("as_json", "verbose")
def command(
    models: tuple[str, ...], providers: tuple[str, ...], framework: bool, form: str, out: Output, **given: Any
) -> None:
    """Time models on each provider: compile time, latency and throughput.

    MODEL is a bundle's folder or an ONNX file. Give several to compare precisions or batch sizes.
    """
    from convert.commands.bench import Bench, Effort, bench_backends
    from convert.recipe.load import settings_from
    from convert.report.bench import bench_markdown, print_bench
    from convert.report.terminal import console
    from convert.system.progress import Timeline

    out.as_json |= form == "json"
    with out.exiting(models):
        effort, results = Effort(*map(given.pop, ("runs", "warmup", "seconds"))), []
        settings = settings_from(given)
        bench = Bench(settings, bench_backends(settings, providers), effort, framework)
        for model in models:
            with out.catching([model]):  # one bad file must not stop the rest
                with quietly(out.verbose) as progress:
                    results += (measured := bench.measure(model, Timeline(progress)))
                for each in measured:
                    out.add(each)
        if results and form == "markdown" and not out.as_json:
            click.echo(bench_markdown(results), nl=False)
        elif results and not out.as_json:
            print_bench(results, console())
