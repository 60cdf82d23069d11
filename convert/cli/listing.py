from collections.abc import Iterator
from typing import Any

import click

from convert.cli.output import Output, output_flags
from convert.errors import ConvertError

_TITLES = {"recipe": "Recipes", "target": "Targets", "model": "torchvision models"}


@click.command("list")
@click.option("--models", is_flag=True, help="List the torchvision models that work by name instead.")
@output_flags("as_json")
def command(models: bool, out: Output) -> None:
    """List the recipes and the targets."""
    with out.exiting([""]):
        entries = list(_models() if models else _recipes_and_targets())
        for entry in entries:
            out.print_json(entry)
        if not out.as_json:
            _print(entries, models=models)


def _print(entries: list[dict[str, Any]], *, models: bool) -> None:
    from convert.report.terminal import printable

    width = max(len(entry["name"]) for entry in entries)
    for kind in dict.fromkeys(entry["kind"] for entry in entries):
        click.secho(_TITLES[kind], bold=True)
        for entry in (entry for entry in entries if entry["kind"] == kind):
            click.echo(printable(f"  {entry['name']:<{width}}  {entry['description']}"))
        click.echo()
    if not models:
        click.echo("Most other torchvision models work by name: convert list --models")


def _recipes_and_targets() -> Iterator[dict[str, Any]]:
    from convert.recipe.load import named_recipes, read_recipe
    from convert.targets.registry import TARGETS, get_target

    for name, path in sorted(named_recipes().items()):
        try:
            recipe = read_recipe(path)
            description = ", ".join(
                [*map(str, recipe.inputs), f"weights {(recipe.weights or 'DEFAULT').partition('@')[0]}"]
            )
        except ConvertError as error:
            description = f"unusable: {error.cause}"
        yield {"kind": "recipe", "name": name, "description": description}
    default = get_target(None)
    for target in TARGETS.values():
        description = f"{target.description}; opset up to {target.max_opset}; {target.evidence}"
        yield {
            "kind": "target",
            "name": target.name,
            "description": description + (" (default)" if target is default else ""),
        }


def _models() -> Iterator[dict[str, Any]]:
    from convert.sources.opening import torchvision_models

    for name, task in torchvision_models().items():
        yield {"kind": "model", "name": name, "description": task}
