"""An image processor as recorded steps. Its settings only suggest them: its own pixels decide."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import transformers
from PIL import Image

from convert.data.images import Images
from convert.errors import ConvertError
from convert.graph.input_spec import InputSpec
from convert.recipe.tables import Preprocessing
from convert.sources.picture_steps import Transform, checked_steps, closest_steps, measured_colours
from convert.sources.pytorch.hf.loading import Repository
from convert.sources.pytorch.hf.modality import Modality, batch_of

_USUAL_SIDE = 224


def pictures_of(repository: Repository, config: Any) -> Modality:
    recipe, processor = repository.recipe, None
    if not recipe.preprocessing:
        processor = repository.load(transformers.AutoImageProcessor)
    elif not (recipe.random_config and recipe.weights == "random"):  # which needs no download
        with suppress(ConvertError):
            processor = repository.load(transformers.AutoImageProcessor)
    channels, side = getattr(config, "num_channels", 3), getattr(config, "image_size", None)
    own, size = Transform("", Preprocessing()), (_USUAL_SIDE, _USUAL_SIDE)
    if processor:
        own, size = transform_of(processor, side if isinstance(side, int) else _USUAL_SIDE, channels)
    steps, check = checked_steps(recipe, own)
    size = (steps.crop, steps.crop) if recipe.preprocessing or "crop" in recipe.preprocess else size
    spec = InputSpec("pixel_values", (batch_of(recipe), channels, *size), "float32")
    return Modality([spec], Images(steps), check, pictures=steps)


def transform_of(
    processor: Any, side: int = _USUAL_SIDE, channels: int = 3
) -> tuple[Transform, tuple[int, int]]:
    """Also returns the height and the width that it gives a square picture of that `side`."""

    def apply(picture: Image.Image) -> np.ndarray:
        own = picture.convert("L") if channels == 1 else picture
        return np.asarray(processor(images=own, return_tensors="pt")["pixel_values"][0].float())

    normalises = getattr(processor, "do_normalize", False)
    mean, std = (
        tuple(np.ravel((normalises and getattr(processor, name, None)) or neutral).tolist())
        for name, neutral in (("image_mean", 0.0), ("image_std", 1.0))
    )
    steps, (height, width) = Preprocessing(side, side, mean=mean, std=std), (side, side)
    with suppress(Exception):  # a processor raises anything, and the check then reports it
        _, height, width = apply(Image.new("RGB", (side, side))).shape
        steps = measured_colours(replace(steps, resize=height, crop=height), apply)
        steps = closest_steps(_candidates(processor, steps), apply)
    return Transform(type(processor).__name__, steps, apply), (height, width)


def _candidates(processor: Any, steps: Preprocessing) -> Iterator[Preprocessing]:
    stated = [it for it in dict(getattr(processor, "size", None) or {}).values() if isinstance(it, int)]
    shares = (1, getattr(processor, "crop_pct", None) or 1, 224 / 256)
    sizes = [int(size / share) for share in shares for size in (*stated, steps.crop)]
    resample = getattr(processor, "resample", Image.Resampling.BILINEAR)
    own = Image.Resampling(resample).name if isinstance(resample, int) else resample.name
    # torchvision has no Lanczos filter for tensors, and some processors leave out the antialiasing.
    scalings = [
        (own.lower().removesuffix("_exact"), True),
        ("bicubic", True),
        ("bilinear", True),
        ("bilinear", False),
    ]
    normalised_zero = tuple(each / steps.rescale for each in steps.mean)
    for interpolation, antialias in dict.fromkeys(scalings):
        base = replace(steps, interpolation=interpolation, antialias=antialias, rounding="down")
        yield replace(base, mode="stretch")
        for size, mode, rounding in itertools.product(sizes, ("crop", "squash"), ("down", "nearest")):
            yield replace(base, resize=size, mode=mode, rounding=rounding)
        for anchor, fill in itertools.product(("corner", "centre"), (normalised_zero, (0.0,), (127.5,))):
            yield replace(base, mode="letterbox", anchor=anchor, fill=fill)
