"""From a recipe to its source. A framework is imported only when it is needed."""

import dataclasses
import importlib.util
import sys
from pathlib import Path

from convert.errors import BadInputError, require
from convert.recipe.source_spec import (
    CALLABLE,
    PYTORCH,
    SAVED_MODEL,
    TENSORFLOW,
    TRANSFORMERS,
    SourceSpec,
)
from convert.recipe.types import FIELDS, Recipe
from convert.results.generation import TASK
from convert.sources import user_code
from convert.sources.model_files import read_head
from convert.sources.source import Source
from convert.sources.tensorflow.source import open_tensorflow
from convert.system.collector import collector_paused


def open_source(recipe: Recipe, scratch: Path) -> Source:
    """Its outputs are computed on the recipe's reference device. It is exported from the CPU all the same."""
    spec = recipe.source_spec
    if spec.is_path and spec.kind not in (CALLABLE, SAVED_MODEL, TRANSFORMERS):
        _check_is_model(spec)
    assert spec.kind is not None
    if spec.kind is CALLABLE:
        source = _from_callable(recipe, scratch)
    elif spec.kind.framework == PYTORCH:
        _refuse_options_for_others(recipe, PYTORCH)
        with collector_paused():
            for library in spec.kind.libraries:
                require(library, spec.kind.extra)
        module, _, function = spec.kind.loader.partition(":")
        source = getattr(importlib.import_module(f"convert.sources.pytorch.{module}"), function)(recipe)
    else:
        source = _from_tensorflow(recipe, scratch)
    if source is None:
        cause = f"{recipe.source} returns neither a PyTorch module nor a Keras model."
        raise BadInputError(cause, "Make it return the model itself.")
    if not source.parts and (recipe.max_length or recipe.task == TASK):
        flag = "--task generation" if recipe.task == TASK else "--max-length"
        cause = (
            f"{flag} is for a transformers model that is exported to generate, and {recipe.source} is not."
        )
        raise BadInputError(cause, "Give hf:ORG/NAME with --task generation, or leave it out.")
    if recipe.reference_device == "cpu" or not source.compute_on:
        return source
    return dataclasses.replace(
        source, framework=f"{source.framework} on {source.compute_on(recipe.reference_device)}"
    )


def modules_of(spec: SourceSpec) -> tuple[str, ...]:
    """What opening the source is sure to import in this process. Code may first want to set variables."""
    if not spec.kind or spec.kind.framework != PYTORCH:
        return ()
    return (*spec.kind.libraries, f"convert.sources.pytorch.{spec.kind.loader.partition(':')[0]}")


def torchvision_models() -> dict[str, str]:
    """The task of each model that is exported by name."""
    require("torchvision", "torch")
    from convert.sources.pytorch.torchvision_models import model_tasks

    return model_tasks()


def _check_is_model(spec: SourceSpec) -> None:
    path = spec.path
    if path.suffix.lower() == ".py":
        raise BadInputError(f"{spec} does not say what to call.", f"Add the callable's name: {spec}:build")
    if path.is_dir():
        fix = f"For a transformers model, write hf:{path.absolute()}"
        raise BadInputError(f"The folder {spec} is not a SavedModel: it has no saved_model.pb.", fix)
    if spec.kind is None:
        raise BadInputError(
            f"Cannot tell what kind of source {spec.place!r} is.",
            "Give a recipe, a torchvision name, hf:ORG/NAME, timm:NAME, keras:NAME, net.py:build, "
            "a SavedModel's folder, or a .pt2, .pt, .keras, .h5, .pb or .tflite file.",
        )
    try:
        head = read_head(path, "model")
    except OSError as error:
        raise BadInputError(f"Cannot read {spec}: {error.strerror}.", "Check the path.") from error
    if not head:
        raise BadInputError(f"{spec} is empty.", "Save or copy it again.")


def _from_tensorflow(recipe: Recipe, scratch: Path) -> Source | None:
    _refuse_options_for_others(recipe, TENSORFLOW)
    return open_tensorflow(recipe, scratch)


def _from_callable(recipe: Recipe, scratch: Path) -> Source | None:
    is_likely_keras = user_code.imports_tensorflow(recipe.source_spec)
    if is_likely_keras and (source := _from_tensorflow(recipe, scratch)):
        return source
    if importlib.util.find_spec("torch"):
        from convert.sources.pytorch.user_modules import open_callable

        if source := open_callable(recipe):
            _refuse_options_for_others(recipe, PYTORCH)
            return source
    else:
        user_code.call(recipe)  # names the package that it lacks
    return _from_tensorflow(recipe, scratch) if not is_likely_keras and "tensorflow" in sys.modules else None


def _refuse_options_for_others(recipe: Recipe, framework: str) -> None:
    for key, option in FIELDS.items():
        if option.framework not in (None, framework) and getattr(recipe, key) != option.default:
            raise BadInputError(
                f"{option.flags[0]} applies only to {option.framework} models.", "Leave it out."
            )
