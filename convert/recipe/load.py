"""Finding and reading recipe files, and laying options over them."""

import dataclasses
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from convert.errors import BadInputError
from convert.graph.input_spec import BATCH
from convert.precision import PRECISIONS
from convert.recipe.batch_axis import batched
from convert.recipe.buckets import check_count
from convert.recipe.source_spec import TRANSFORMERS, parse_source
from convert.recipe.tables import Tolerances
from convert.recipe.types import OPTIONS, RECIPE_FORMAT, Recipe
from convert.recipe.values import parse_table
from convert.system.text_files import read_text

_BATCH_KEYS = ("batch", "dynamic_batch", "buckets")
_PACKAGE = Path(__file__).parent.parent
# A wheel holds the recipes inside the package; a checkout has them beside it.
BUILT_IN = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent / "recipes"


def named_recipes() -> dict[str, Path]:
    """Recipe files by name; one in ./recipes hides a built-in one."""
    return {
        path.stem: path
        for folder in (BUILT_IN, Path("recipes"))
        for path in sorted(folder.glob("[!.]*.toml"))
    }


def find_recipe(source: str) -> Recipe:
    """The recipe that SOURCE names or, for a model's name, one that states nothing else."""
    if source.lower().endswith(".toml"):
        return read_recipe(Path(source).expanduser())
    if path := named_recipes().get(source):
        return read_recipe(path)
    return Recipe(name=parse_source(source).name, source=source)


def _beside(recipe: Path, source: str) -> str:
    """A source that is a path, as seen from the recipe."""
    if not (spec := parse_source(source, recipe.parent)).is_path:
        return source
    path = recipe.parent / spec.path
    return str(spec.at(path.absolute() if spec.kind is TRANSFORMERS else path))


def read_recipe(path: Path) -> Recipe:
    try:
        table = tomllib.loads(read_text(path, "recipe"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        fix = "Put text in plain quotes, and a path with backslashes in 'single quotes'."
        raise BadInputError(f"{path} is not valid TOML: {error}.", fix) from error
    version = table.pop("format", RECIPE_FORMAT)
    if str(version) != str(RECIPE_FORMAT):
        fix = f"This release reads format {RECIPE_FORMAT}; a later format needs a later release of convert."
        raise BadInputError(f"{path} has recipe format {version!r}.", fix)
    try:
        values = parse_options(table)
        if "source" not in values:
            raise BadInputError("The key 'source' is missing.", 'Add a line such as: source = "resnet50"')
    except BadInputError as error:
        raise BadInputError(f"{path}: {error.cause}", error.fix) from error
    # Paths in a recipe are relative to the recipe, so it works from any folder.
    for key in ("samples", "output", "labels", "data", "compile_cache"):
        if key in values:
            values[key] = path.parent / values[key]
    if is_checkpoint(values.get("weights")):
        values["weights"] = str(path.parent / Path(values["weights"]).expanduser())
    values["source"] = _beside(path, values["source"])
    if "/" in values.get("runtime", ""):
        values["runtime"] = str((path.parent / Path(values["runtime"]).expanduser()).absolute())
    return Recipe(**{"name": path.stem, **values})


def parse_options(table: Mapping[str, Any], base: Recipe | None = None) -> dict[str, Any]:
    """Values for the fields of a recipe. Those that are tables add to the `base`'s."""
    for name in ("preprocessing", "tolerances"):
        inner = table.get(name)
        for key in (
            inner.keys() & OPTIONS.keys() - {*PRECISIONS, "agreement"} if isinstance(inner, Mapping) else ()
        ):
            fix = f"Move it above the line [{name}]: TOML puts every key below into that table."
            raise BadInputError(f"Unknown key '{name}.{key}'.", fix)
    values = parse_table(table, {key: option.parse for key, option in OPTIONS.items()})
    if "fp16" in values:
        precision = "fp16" if values.pop("fp16") else "fp32"
        if values.setdefault("precision", precision) != precision:
            raise BadInputError("The keys 'fp16' and 'precision' contradict each other.", "Keep one of them.")
    if any(map(values.get, ("fp16_mode", "fp16_io", "keep_fp32"))) or "min_fp16_share" in values:
        values.setdefault("precision", base.precision if base and base.precision != "fp32" else "fp16")
    limits = dict.fromkeys(PRECISIONS, values.pop("tolerance")) if "tolerance" in values else {}
    limits |= {"agreement": values.pop("agreement")} if "agreement" in values else {}
    if limits := limits | dict(values.get("tolerances", Tolerances()).stated):
        values["tolerances"] = Tolerances({**(base or Recipe()).tolerances.stated, **limits})
    else:
        values.pop("tolerances", None)
    for key in values.keys() & {"set", "preprocess", "buckets"} if base else ():
        values[key] = {**getattr(base, key), **values[key]}
    return values


def with_options(recipe: Recipe, options: Mapping[str, Any]) -> Recipe:
    """The recipe as changed by the command line or by keyword arguments; None leaves a key as it is."""
    values = parse_options({key: value for key, value in options.items() if value is not None}, recipe)
    if values.get("weights", recipe.weights) != recipe.weights:
        values.setdefault("weights_sha256", None)
        # A recipe's steps belong to its published weights, and torchvision's weights bring their own.
        was_published = recipe.weights not in (None, "random") and not is_checkpoint(recipe.weights)
        is_torchvisions = values["weights"].upper().startswith(("DEFAULT", "IMAGENET", "COCO"))
        if is_torchvisions or (was_published and values["weights"] != "random"):
            values.setdefault("preprocessing", None)
    if "precision" in values and (recipe.opset or 0) < PRECISIONS[values["precision"]].least_opset:
        values.setdefault("opset", None)  # the recipe's was chosen for its own precision
    stated = parse_options({key: options[key] for key in _BATCH_KEYS if options.get(key) is not None})
    if stated.get("batch") or stated.get("dynamic_batch") or BATCH in stated.get("buckets", ()):
        # Any of the three replaces the recipe's choice among them.
        buckets = {axis: each for axis, each in recipe.buckets.items() if axis != BATCH}
        values = (
            {"batch": None, "dynamic_batch": False}
            | values
            | {"buckets": buckets | stated.get("buckets", {})}
        )
    batch = values.get("batch", recipe.batch)
    if "inputs" in values:
        values.setdefault("batch", None)
    elif batch:
        values["inputs"] = tuple(
            dataclasses.replace(it, shape=(batch, *it.shape[1:])) if it.name in batched(recipe.inputs) else it
            for it in recipe.inputs
        )
    return _consistent(dataclasses.replace(recipe, **values))


def settings_from(options: Mapping[str, Any]) -> Recipe:
    """For a command that converts nothing."""
    return with_options(Recipe(), options)


def stored_recipe(stored: Mapping[str, Any], keys: Collection[str]) -> Recipe:
    """These keys of the recipe in a manifest. A manifest is data: name only keys that are safe to follow."""
    table = {
        key: {inner: each for inner, each in value.items() if each is not None}
        if isinstance(value, dict)
        else value
        for key, value in stored.items()
        if key in keys and value not in ([], {})
    }
    if isinstance(steps := table.get("preprocessing"), dict):
        steps.setdefault("fill", 0)  # an older manifest has none, even where its crop pads the picture
    return with_options(Recipe(str(stored.get("name")), str(stored.get("source"))), table)


def is_checkpoint(weights: str | None) -> bool:
    return weights is not None and not weights.startswith("hf:") and any(mark in weights for mark in "./")


def _consistent(recipe: Recipe) -> Recipe:
    names = [spec.name for spec in recipe.inputs]
    for spec in recipe.inputs:
        if names.count(spec.name) > 1:
            raise BadInputError(f"The input {spec.name!r} is given twice.", "State each input once.")
        if recipe.batch and spec.name in batched(recipe.inputs) and spec.shape[0] != recipe.batch:
            raise BadInputError(
                f"Batch {recipe.batch} contradicts the input {spec}.", "State only one of them."
            )
    ways = {
        "--batch": recipe.batch,
        "--dynamic-batch": recipe.dynamic_batch,
        "--buckets batch": BATCH in recipe.buckets,
    }
    if len(given := [flag for flag, is_given in ways.items() if is_given]) > 1:
        raise BadInputError(f"{given[0]} contradicts {given[1]}.", "State only one of them.")
    check_count(recipe.buckets)
    if recipe.fp16_mode == "plain" and recipe.keep_fp32:
        raise BadInputError("--keep-fp32 does not apply to --fp16-mode plain.", "Leave out one of them.")
    if recipe.precision in ("bf16", "int8") and (recipe.fp16_io or recipe.fp16_mode == "plain"):
        flag = "--fp16-io" if recipe.fp16_io else "--fp16-mode plain"
        raise BadInputError(f"{flag} does not apply to --precision {recipe.precision}.", "Leave it out.")
    return recipe
