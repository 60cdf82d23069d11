"""torchvision's models for images, by name."""

import dataclasses
from pathlib import Path
from typing import Any

import torch
from torchvision import models

from convert.data.axes import with_axes
from convert.data.dataset import Dataset, dataset_of
from convert.data.images import PHOTOGRAPHS, Images
from convert.data.samples import Sample
from convert.errors import BadInputError, MissingRequirementError, brief, did_you_mean
from convert.graph.input_spec import BATCH, InputSpec
from convert.recipe.load import is_checkpoint, named_recipes
from convert.recipe.tables import Preprocessing
from convert.recipe.types import Recipe
from convert.results.manifest import Weights
from convert.sources.model_files import checked_hash
from convert.sources.picture_steps import checked_steps
from convert.sources.pytorch import checkpoints
from convert.sources.pytorch.default_init import DefaultsPutOff, draw_remaining_defaults
from convert.sources.pytorch.detectors import OneStage, TwoStage, is_one_stage
from convert.sources.pytorch.exportable import Exportable
from convert.sources.pytorch.optical_flow import FRAME_SIZE, FRAMES, FinalFlow, in_motion
from convert.sources.pytorch.random_weights import batch_norms_of, condition, seeded
from convert.sources.pytorch.torchvision_transforms import transform_of
from convert.sources.source import RANDOM_WEIGHTS, Provenance, Source

_INCEPTION_FAMILY = ("inception_v3", "googlenet")
_FLOW = "optical flow"
# A detector's rows are matched as sets only where its graph sorts them.
_COMPARED_AS = {"detection": None, _FLOW: "features"}


def model_tasks() -> dict[str, str]:
    families = {
        "classification": models,
        "segmentation": models.segmentation,
        "detection": models.detection,
        _FLOW: models.optical_flow,
    }
    return {name: task for task, family in families.items() for name in models.list_models(family)}


def open_torchvision(recipe: Recipe) -> Source:
    name, task = recipe.source, _task_of(recipe.source)
    published = _published_weights(name, recipe.weights)
    own = transform_of(recipe, task, published)
    steps, check = checked_steps(recipe, own)
    inputs = _inputs(recipe, task, steps)
    samples = _samples(dataset := dataset_of(recipe, inputs, [Images(steps)]))

    notes = []
    arguments = {"weights_backbone": None} if task in ("segmentation", "detection") else {}
    with seeded():
        if published:
            module, weights = _with_published_weights(recipe, published)
        elif recipe.weights == "random":
            module, weights = _build(recipe, arguments), RANDOM_WEIGHTS
            _condition(module, task, own.steps)
        else:
            module, weights = _with_checkpoint(recipe, arguments)
            if name in _INCEPTION_FAMILY and "transform_input" not in recipe.arguments:
                notes.append(
                    "Built with transform_input = true, as torchvision's own weights are; "
                    "[arguments] can change it."
                )

    module = _as_exported(module, task, inputs[0])
    model = Exportable(module, inputs, by_keyword=False, outputs=recipe.outputs)
    nms = module.suppression if isinstance(module, OneStage) else None
    provenance = Provenance(weights, steps, _labels(recipe, published), nms, checks=[check])
    origins = (
        [str(checkpoints.torchvision_file(published))] if published else checkpoints.weights_on_hub(recipe)
    )
    return model.as_source(
        samples, provenance, task=_COMPARED_AS.get(task, task), origins=origins, notes=notes, dataset=dataset
    )


def _labels(recipe: Recipe, published: Any) -> list[str] | None:
    """timm's names of weights end in the data set that they were last trained on."""
    if (recipe.weights or "").startswith("hf:timm/") and (recipe.weights or "").partition("@")[0].endswith(
        "in1k"
    ):
        published = models.ResNet50_Weights.DEFAULT
    return published.meta.get("categories") if published else None


def _as_exported(module: torch.nn.Module, task: str, spec: InputSpec) -> torch.nn.Module:
    if task == "detection":
        return (OneStage if is_one_stage(module) else TwoStage)(module, spec)
    return FinalFlow(module) if task == _FLOW else module


def _samples(dataset: Dataset) -> list[Sample]:
    samples = dataset.for_parity()
    return in_motion(samples) if dataset.inputs[1:] and not dataset.path else samples


def _condition(module: torch.nn.Module, task: str, steps: Preprocessing) -> None:
    names = FRAMES if task == _FLOW else ["input"]
    # BatchNorm's statistics need a batch. For a layer's scale, one photograph is enough.
    count = len(PHOTOGRAPHS) if batch_norms_of(module) or task != "classification" else 1
    inputs = [InputSpec(name, (count, 3, steps.crop, steps.crop)) for name in names]
    batches = [
        torch.from_numpy(batch) for batch in _samples(Dataset(inputs, None, [Images(steps)]))[0].feed.values()
    ]
    condition(module, lambda: module(*batches), bare_head=task == "detection")


def _task_of(name: str) -> str:
    tasks = model_tasks()
    if name in tasks:
        return tasks[name]
    if name in models.list_models():
        raise BadInputError(
            f"{name} is a video or a quantized model, and those are not exported by name.",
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


def _inputs(recipe: Recipe, task: str, steps: Preprocessing) -> list[InputSpec]:
    names, size = (FRAMES, FRAME_SIZE) if task == _FLOW else (["input"], (steps.crop, steps.crop))
    defaults = [InputSpec(name, (recipe.batch or 1, 3, *size)) for name in names]
    specs = recipe.inputs or defaults
    if len(specs) != len(defaults) or any(
        len(spec.shape) != 4 or spec.shape[1] != 3 or spec.dtype not in (None, "float32") for spec in specs
    ):
        raise BadInputError(
            f"{recipe.source} takes {'two float32 inputs' if names[1:] else 'one float32 input'}, "
            f"batch x 3 x height x width, not {', '.join(map(str, specs))}.",
            f"Write, for example, {' '.join(f'--input {spec}' for spec in defaults)}"
            + (" --fp16-io" if specs[0].dtype == "float16" else ""),
        )
    if task == "detection" and recipe.buckets.keys() - {BATCH}:
        cause = f"The anchors of {recipe.source} belong to one size of picture, so only its batch can vary."
        raise BadInputError(cause, "Export a bundle for each size, with --input.")
    return with_axes(recipe, [dataclasses.replace(spec, dtype="float32") for spec in specs])


def _build(recipe: Recipe, arguments: dict[str, Any]) -> torch.nn.Module:
    if recipe.source in _INCEPTION_FAMILY and "weights" not in arguments:
        arguments = {"init_weights": False, "transform_input": True, **arguments}
    try:
        with DefaultsPutOff():
            module = models.get_model(recipe.source, **{**arguments, **recipe.arguments})
    except (TypeError, ValueError) as error:
        raise BadInputError(
            f"Cannot build {recipe.source}: {brief(error)}", "Correct the recipe's [arguments]."
        ) from error
    if "weights" not in arguments:
        draw_remaining_defaults(module)
    return module


def _with_published_weights(recipe: Recipe, published: Any) -> tuple[torch.nn.Module, Weights]:
    path = checkpoints.fetch_from_torchvision(published)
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
    state, weights = checkpoints.open_checkpoint(recipe)
    state = checkpoints.without_prefix(state, ())
    if any(key.startswith("aux_classifier.") for key in state):
        arguments = {**arguments, "aux_loss": True}
    if recipe.source in _INCEPTION_FAMILY:
        arguments = {**arguments, "aux_logits": any(key.lower().startswith("aux") for key in state)}
    module = _build(recipe, arguments)
    # A fine-tuned checkpoint has its own number of classes, which the last layer's bias shows.
    last, fresh = list(module.state_dict().items())[-1]
    if last in state and state[last].ndim == 1 and state[last].shape != fresh.shape:
        module = _build(recipe, {**arguments, "num_classes": len(state[last])})
    checkpoints.load_strictly(module, state, weights.source, recipe.source)
    return module, weights
