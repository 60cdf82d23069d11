"""The preprocessing of a torchvision model, as its weights state it."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import models, transforms
from torchvision.transforms.functional import to_tensor

from convert.errors import ConvertError
from convert.recipe.tables import Preprocessing
from convert.recipe.types import Recipe
from convert.sources.picture_steps import CHECKPOINT, Transform
from convert.sources.pytorch import checkpoints
from convert.sources.pytorch.detectors import is_one_stage
from convert.sources.pytorch.optical_flow import FRAME_STEPS


def transform_of(recipe: Recipe, task: str, published: Any) -> Transform:
    """`published` are torchvision's own weights, if the recipe names those."""
    weights = published or models.get_model_weights(recipe.source).DEFAULT
    preset, name = weights.transforms(), f"torchvision's transform for {weights.name}"
    if task == "detection":
        own = detector_transform(recipe.source)
    elif not hasattr(preset, "resize_size"):
        own = Transform(name, FRAME_STEPS, lambda picture: preset(picture, picture)[0].numpy())
    else:
        resize, crop = preset.resize_size[0], getattr(preset, "crop_size", preset.resize_size)[0]
        steps = Preprocessing(resize, crop, preset.interpolation.value, tuple(preset.mean), tuple(preset.std))
        steps = steps if hasattr(preset, "crop_size") else replace(steps, mode="stretch")
        own = Transform(name, steps, lambda picture: preset(picture).numpy())
    if published or recipe.weights == "random":
        return own
    return _of_timm_weights(recipe) or replace(own, doubt=CHECKPOINT)


def detector_transform(name: str) -> Transform:
    """A detector's weights do not state it: the model's own first step does."""
    with torch.device("meta"):
        model = models.detection.__dict__[name](weights_backbone=None)
    first = model.transform.eval()
    if not is_one_stage(model):  # it keeps that step, and so normalises by itself
        first.image_mean, first.image_std = [0.0], [1.0]

    def apply(picture: Image.Image) -> np.ndarray:
        batch, _ = first([to_tensor(picture)])
        height, width = batch.image_sizes[0]
        return batch.tensors[0, :, :height, :width].numpy()

    side, mean, std = first.min_size[-1], tuple(first.image_mean), tuple(first.image_std)
    steps = Preprocessing(side, side, mean=mean, std=std, mode="stretch", antialias=False)
    return Transform(f"the transform of torchvision's {name}", steps, apply)


def _of_timm_weights(recipe: Recipe) -> Transform | None:
    """timm's weights on the hub state theirs. Importing timm for it would take longer than the export."""
    with suppress(ConvertError, ValueError, LookupError, TypeError):
        (reference,) = checkpoints.weights_on_hub(recipe)
        stated = json.loads(checkpoints.fetch_from_hub(reference, "config.json").read_bytes())[
            "pretrained_cfg"
        ]
        _, height, width = stated["input_size"]
        if height == width and stated.get("crop_mode", "center") == "center":
            resize, interpolation = int(height / stated["crop_pct"]), stated["interpolation"]
            steps = Preprocessing(resize, height, interpolation, tuple(stated["mean"]), tuple(stated["std"]))
            scaling = transforms.Resize(resize, transforms.InterpolationMode(interpolation))
            rest = transforms.CenterCrop(height), to_tensor, transforms.Normalize(steps.mean, steps.std)
            whole = transforms.Compose([scaling, *rest])
            return Transform(
                "torchvision's transforms, set as the weights state", steps, lambda it: whole(it).numpy()
            )
    return None
