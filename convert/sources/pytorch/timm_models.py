"""`timm:NAME`, with the input size and the normalisation of its weights."""

from dataclasses import replace
from typing import Any

import timm
import torch

from convert.data.dataset import dataset_of
from convert.data.images import Images
from convert.data.input_shapes import static_inputs
from convert.errors import BadInputError, brief, did_you_mean
from convert.graph.input_spec import InputSpec, Port
from convert.recipe.tables import Preprocessing
from convert.recipe.types import Recipe
from convert.results.manifest import Weights
from convert.sources.model_files import checked_hash
from convert.sources.picture_steps import CHECKPOINT, Transform, checked_steps
from convert.sources.pytorch import checkpoints
from convert.sources.pytorch.exportable import Exportable
from convert.sources.pytorch.random_weights import condition, seeded
from convert.sources.source import RANDOM_WEIGHTS, Provenance, Source


def open_timm(recipe: Recipe) -> Source:
    name = recipe.source_spec.place.removeprefix("timm/")
    try:
        published = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # an unknown tag
        published = None
    if published is None:
        fix = did_you_mean(name, {*timm.list_models(), *timm.list_pretrained()}) or "See timm.list_models()."
        raise BadInputError(f"timm has no model {name!r}.", fix)
    channels, height, width = published.input_size
    own = transform_of(published)
    is_published = recipe.weights in (None, "DEFAULT", "random")
    steps, check = checked_steps(recipe, own if is_published else replace(own, doubt=CHECKPOINT))
    size = (
        (steps.crop, steps.crop) if recipe.preprocessing or "crop" in recipe.preprocess else (height, width)
    )
    inputs = _inputs(recipe, recipe.arguments.get("in_chans", channels), size)
    samples = (dataset := dataset_of(recipe, inputs, [Images(steps)])).for_parity()
    with seeded():
        module, weights = (
            (_build(name, recipe), RANDOM_WEIGHTS)
            if recipe.weights == "random"
            else _trained(name, recipe, published)
        )
        model = Exportable(module, inputs, by_keyword=False, outputs=recipe.outputs)
        if weights.random:
            condition(module, lambda: model.calibrate(samples))
    task = "classification" if getattr(module, "num_classes", 0) else "features"
    origins = (
        [f"hf:{published.hf_hub_id}"]
        if recipe.weights in (None, "DEFAULT")
        else checkpoints.weights_on_hub(recipe)
    )
    return model.as_source(
        samples,
        Provenance(weights, steps, _labels(recipe, module), checks=[check]),
        task=task,
        origins=origins,
        dataset=dataset,
    )


def transform_of(published: Any) -> Transform:
    keys = ("input_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")
    library = timm.data.create_transform(**{key: getattr(published, key) for key in keys})
    height, mean, std = published.input_size[1], tuple(published.mean), tuple(published.std)
    mode = published.crop_mode if published.crop_mode in ("squash", "border") else "crop"
    fill = tuple(float(round(255 * each)) for each in mean) if mode == "border" else (0.0,)
    resize = int(height / published.crop_pct)
    steps = Preprocessing(resize, height, published.interpolation, mean, std, mode, fill=fill)
    return Transform("timm's transform", steps, lambda picture: library(picture).numpy())


def _labels(recipe: Recipe, module: Any) -> list[str] | None:
    config = module.pretrained_cfg
    is_as_published = recipe.weights in (None, "DEFAULT") and "num_classes" not in recipe.arguments
    if not (is_as_published and (config.get("tag") or "").endswith("in1k") and config["num_classes"] == 1000):
        return None
    return [text.partition(",")[0] for text in timm.data.ImageNetInfo().label_descriptions()]


def _inputs(recipe: Recipe, channels: int, size: tuple[int, int]) -> list[InputSpec]:
    name = recipe.inputs[0].name if recipe.inputs else "input"
    return static_inputs([Port(name, "float32", (None, channels, None, None))], recipe, {name: size})


def _build(name: str, recipe: Recipe, **arguments: Any) -> torch.nn.Module:
    try:
        return timm.create_model(name, exportable=True, **arguments | dict(recipe.arguments))
    except (AssertionError, TypeError, ValueError) as error:
        raise BadInputError(
            f"Cannot build {name}: {brief(error)}", "Correct the recipe's [arguments]."
        ) from error


def _trained(name: str, recipe: Recipe, published: Any) -> tuple[torch.nn.Module, Weights]:
    if recipe.weights not in (None, "DEFAULT"):
        state, weights = checkpoints.open_checkpoint(recipe)
        heads = published.classifier if isinstance(published.classifier, tuple) else [published.classifier]
        head = checkpoints.without_prefix(state, ()).get(f"{heads[0]}.weight")
        module = _build(name, recipe, num_classes=0 if head is None else len(head))
        checkpoints.load_strictly(module, state, weights.source, name)
        return module, weights
    if not published.hf_hub_id:
        raise BadInputError(
            f"timm has no trained weights for {name} on the hub.", "Give --weights FILE or random."
        )
    path = checkpoints.fetch_from_hub(f"hf:{published.hf_hub_id}")
    # timm's own loader, which adapts the weights to such arguments as in_chans and features_only.
    module = _build(
        name, recipe, pretrained=True, pretrained_cfg_overlay={"file": str(path), "custom_load": False}
    )
    return module, Weights(
        f"hf:{published.hf_hub_id}@{path.parent.name}", checked_hash(path, recipe.weights_sha256)
    )
