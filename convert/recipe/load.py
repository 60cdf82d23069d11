"""Finding and reading recipe files, and laying options over them."""

import dataclasses
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from convert.errors import BadInputError
from convert.recipe.keys import parse_options
from convert.recipe.types import RECIPE_FORMAT, Recipe
from convert.system.text_files import read_text

_LIBRARIES = ("hf", "keras", "timm")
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
    return Recipe(name=_name_of(source), source=source)


def _name_of(source: str) -> str:
    kind, _, rest = source.partition(":")
    if kind in _LIBRARIES:
        name = rest.rstrip("/").rpartition("/")[2].partition("@")[0]
        return f"keras_{name.lower()}" if kind == "keras" else name
    path = Path(source.rpartition(":")[0] or source).expanduser().absolute()
    path = path.parent if path.name == "saved_model.pb" else path
    return path.resolve().name if path.is_dir() else path.stem


def _beside(recipe: Path, source: str) -> str:
    """A source that is a path, as seen from the recipe."""
    if source.startswith("hf:."):
        return f"hf:{(recipe.parent / source[3:]).absolute()}"
    place, colon, name = source.rpartition(":") if ".py:" in source else (source, "", "")
    path = recipe.parent / Path(place).expanduser()
    is_path = ":" not in place and (not is_bare_name(place) or (path / "saved_model.pb").is_file())
    return f"{path}{colon}{name}" if is_path else source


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
    for key in ("samples", "output", "labels"):
        if key in values:
            values[key] = path.parent / values[key]
    if is_checkpoint(values.get("weights")):
        values["weights"] = str(path.parent / Path(values["weights"]).expanduser())
    values["source"] = _beside(path, values["source"])
    if "/" in values.get("runtime", ""):
        values["runtime"] = str((path.parent / Path(values["runtime"]).expanduser()).absolute())
    return Recipe(**{"name": path.stem, **values})


def with_options(recipe: Recipe, options: Mapping[str, Any]) -> Recipe:
    """The recipe as changed by the command line or by keyword arguments; None leaves a key as it is."""
    values = parse_options({key: value for key, value in options.items() if value is not None}, recipe)
    if values.get("weights", recipe.weights) != recipe.weights:
        values.setdefault("weights_sha256", None)
        if values["weights"].upper().startswith(("DEFAULT", "IMAGENET", "COCO")):
            values.setdefault("preprocessing", None)  # torchvision's weights bring their own
    batch = values.get("batch", recipe.batch)
    if "inputs" in values:
        values.setdefault("batch", None)
    elif batch:
        values["inputs"] = tuple(
            dataclasses.replace(spec, shape=(batch, *spec.shape[1:])) if spec.shape else spec
            for spec in recipe.inputs
        )
    return _consistent(dataclasses.replace(recipe, **values))


def settings_from(options: Mapping[str, Any]) -> Recipe:
    """For a command that converts nothing."""
    return with_options(Recipe("", ""), options)


def stored_recipe(stored: Mapping[str, Any], keys: Collection[str]) -> Recipe:
    """These keys of the recipe in a manifest. A manifest is data: name only keys that are safe to follow."""
    table = {
        key: {inner: each for inner, each in value.items() if each is not None}
        if isinstance(value, dict)
        else value
        for key, value in stored.items()
        if key in keys and value not in ([], {})
    }
    return with_options(Recipe(str(stored["name"]), str(stored["source"])), table)


def is_bare_name(source: str) -> bool:
    return not any(mark in source for mark in "./:")


def is_checkpoint(weights: str | None) -> bool:
    return weights is not None and not weights.startswith("hf:") and any(mark in weights for mark in "./")


def _consistent(recipe: Recipe) -> Recipe:
    names = [spec.name for spec in recipe.inputs]
    for spec in recipe.inputs:
        if names.count(spec.name) > 1:
            raise BadInputError(f"The input {spec.name!r} is given twice.", "State each input once.")
        if recipe.batch and spec.shape[:1] not in ((), (recipe.batch,)):
            raise BadInputError(
                f"Batch {recipe.batch} contradicts the input {spec}.", "State only one of them."
            )
    if recipe.fp16_mode == "plain" and recipe.keep_fp32:
        raise BadInputError("--keep-fp32 does not apply to --fp16-mode plain.", "Leave out one of them.")
    return recipe
