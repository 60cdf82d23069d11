"""torchvision's classifiers and segmentation models, by name."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision import models

from convert.errors import BadInputError, MissingRequirementError, brief, did_you_mean
from convert.graph.input_spec import InputSpec
from convert.recipe.load import is_checkpoint, named_recipes
from convert.recipe.types import Preprocessing, Recipe
from convert.sources.checkpoints import (
    checked_hash,
    fetch_from_hub,
    fetch_from_torchvision,
    load_strictly,
    read_state,
)
from convert.sources.images import PHOTOGRAPHS, image_row
from convert.sources.pytorch import Exportable, framework_name
from convert.sources.random_weights import RANDOM_WEIGHTS, condition, seeded
from convert.sources.sample_files import read_samples
from convert.sources.samples import check_input_size, natural_samples
from convert.sources.types import Source, Weights

_INCEPTION_FAMILY = ("inception_v3", "googlenet")


def model_tasks() -> dict[str, str]:
    return dict.fromkeys(models.list_models(models), "classification") | dict.fromkeys(
        models.list_models(models.segmentation), "segmentation"
    )


def open_torchvision(recipe: Recipe) -> Source:
    name, task = recipe.source, _task_of(recipe.source)
    published = _published_weights(name, recipe.weights)
    own_steps = _preprocessing(published or models.get_model_weights(name).DEFAULT)
    steps = recipe.preprocessing or own_steps
    inputs = [_input(recipe, steps)]
    check_input_size(inputs)
    samples = (
        read_samples(recipe.samples, inputs, steps)
        if recipe.samples
        else natural_samples(inputs, steps, None)
    )

    notes = []
    arguments = {"weights_backbone": None} if task == "segmentation" else {}
    with seeded():
        if published:
            module, weights = _with_published_weights(recipe, published)
        elif recipe.weights == "random":
            module, weights = _build(recipe, arguments), RANDOM_WEIGHTS
            size = InputSpec("", (1, 3, own_steps.crop, own_steps.crop))
            batch = torch.from_numpy(np.stack([image_row(path, size, own_steps) for path in PHOTOGRAPHS]))
            condition(module, lambda: module(batch))
        else:
            module, weights = _with_checkpoint(recipe, arguments)
            if name in _INCEPTION_FAMILY and "transform_input" not in recipe.arguments:
                notes.append(
                    "Built with transform_input = true, as torchvision's own weights are; "
                    "[arguments] can change it."
                )

    model = Exportable(module, inputs, by_keyword=False)
    exporters = model.exporters(samples[0].feed, list(model.run(samples[0].feed)))
    return Source(
        framework_name(), weights, inputs, steps, task, samples, model.run, model.trace, exporters, notes
    )


def _task_of(name: str) -> str:
    tasks = model_tasks()
    if name in tasks:
        return tasks[name]
    if name in models.list_models():
        raise BadInputError(
            f"{name} is not a classifier or a segmentation model, the kinds that are exported by name.",
            "Export it with torch.onnx.export, then run: convert optimize MODEL.onnx",
        )
    hint = did_you_mean(name, {*named_recipes(), *tasks})
    raise BadInputError(
        f"No recipe or torchvision model is called {name!r}.", hint or "See: convert list --models"
    )


def _published_weights(name: str, stated: str | None) -> Any:
    """torchvision's own weights of that name, or None when the weights come from elsewhere."""
    members = models.get_model_weights(name).__members__
    wanted = stated or "DEFAULT"
    if (member := wanted.rpartition("_Weights.")[2].upper()) in members:
        return members[member]
    if wanted == "random" or wanted.startswith("hf:") or is_checkpoint(wanted) or Path(wanted).exists():
        return None
    raise BadInputError(
        f"{name} has no weights called {wanted!r}.",
        did_you_mean(wanted, [*members, "random"])
        or f"Use {', '.join(members)}, hf:ORG/NAME, a file, or random.",
    )


def _preprocessing(weights: Any) -> Preprocessing:
    transform = weights.transforms()
    resize = transform.resize_size[0]
    crop = getattr(transform, "crop_size", [resize])[0]
    return Preprocessing(
        resize, crop, transform.interpolation.value, tuple(transform.mean), tuple(transform.std)
    )


def _input(recipe: Recipe, steps: Preprocessing) -> InputSpec:
    default = InputSpec("input", (recipe.batch or 1, 3, steps.crop, steps.crop))
    spec, *others = recipe.inputs or [default]
    if others or len(spec.shape) != 4 or spec.shape[1] != 3 or spec.dtype not in (None, "float32"):
        raise BadInputError(
            f"{recipe.source} takes one float32 input, batch x 3 x height x width, "
            f"not {', '.join(map(str, recipe.inputs))}.",
            f"Write, for example, --input {default}" + (" --fp16-io" if spec.dtype == "float16" else ""),
        )
    return dataclasses.replace(spec, dtype="float32")


def _build(recipe: Recipe, arguments: dict[str, Any]) -> torch.nn.Module:
    if recipe.source in _INCEPTION_FAMILY and "weights" not in arguments:
        arguments = {"init_weights": False, "transform_input": True, **arguments}
    try:
        return models.get_model(recipe.source, **{**arguments, **recipe.arguments})
    except (TypeError, ValueError) as error:
        raise BadInputError(
            f"Cannot build {recipe.source}: {brief(error)}", "Correct the recipe's [arguments]."
        ) from error


def _with_published_weights(recipe: Recipe, published: Any) -> tuple[torch.nn.Module, Weights]:
    path = fetch_from_torchvision(published)
    weights = Weights(f"torchvision {published}", checked_hash(path, recipe.weights_sha256))
    try:
        return _build(recipe, {"weights": published}), weights
    except BadInputError:
        raise
    except Exception as error:  # torch.load raises many types
        raise MissingRequirementError(
            f"The cached weights {path} are damaged: {brief(error, 120)}", "Delete the file and run again."
        ) from error


def _with_checkpoint(recipe: Recipe, arguments: dict[str, Any]) -> tuple[torch.nn.Module, Weights]:
    origin = recipe.weights or ""
    path = fetch_from_hub(origin) if origin.startswith("hf:") else Path(origin).expanduser()
    weights = Weights(origin, checked_hash(path, recipe.weights_sha256))
    state = read_state(path)
    if any(key.startswith("aux_classifier.") for key in state):
        arguments = {**arguments, "aux_loss": True}
    if recipe.source in _INCEPTION_FAMILY:
        arguments = {**arguments, "aux_logits": any(key.lower().startswith("aux") for key in state)}
    module = _build(recipe, arguments)
    # A fine-tuned checkpoint has its own number of classes, which the last layer's bias shows.
    last, fresh = list(module.state_dict().items())[-1]
    if last in state and state[last].ndim == 1 and state[last].shape != fresh.shape:
        module = _build(recipe, {**arguments, "num_classes": len(state[last])})
    load_strictly(module, state, origin, recipe.source)
    return module, weights
