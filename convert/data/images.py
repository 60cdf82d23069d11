"""Images as model inputs."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from convert.data.array_files import cannot_feed
from convert.data.geometry import fitted_pixels
from convert.data.samples import SampleKind
from convert.errors import BadInputError, brief
from convert.graph.input_spec import InputSpec
from convert.recipe.tables import Preprocessing
from convert.system.arrays import Arrays

PHOTOGRAPHS = sorted((Path(__file__).parent / "photos").glob("*.jpg"))
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"),
)


@dataclass(frozen=True)
class Images:
    steps: Preprocessing = field(default_factory=Preprocessing)
    kind: SampleKind = "photograph"
    suffixes: tuple[str, ...] = IMAGE_SUFFIXES
    described: str = "images"

    def built_in(self, inputs: Sequence[InputSpec]) -> dict[str, Arrays]:
        specs = list(filter(channel_axis, inputs))
        return {
            path.stem: {spec.name: image_row(path, spec, self.steps) for spec in specs}
            for path in PHOTOGRAPHS
        }

    def rows(self, file: Path, inputs: Sequence[InputSpec]) -> Iterator[Arrays]:
        if len(inputs) != 1 or not channel_axis(inputs[0]):
            raise cannot_feed(file, inputs)
        yield {inputs[0].name: image_row(file, inputs[0], self.steps)}


def is_image(file: Path) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES


def channel_axis(spec: InputSpec) -> int | None:
    """1 for NCHW and 3 for NHWC; None when the input cannot be an image."""
    if len(spec.shape) != 4 or not (spec.dtype or "float").startswith(("float", "uint8")):
        return None
    return next((axis for channels in (3, 1) for axis in (1, 3) if spec.shape[axis] == channels), None)


def image_row(path: Path, spec: InputSpec, steps: Preprocessing) -> np.ndarray:
    return picture_row(open_image(path), spec, steps)


def picture_row(picture: Image.Image, spec: InputSpec, steps: Preprocessing) -> np.ndarray:
    """One row of the input's batch. A uint8 input gets the pixels as they are."""
    axis = channel_axis(spec)
    assert axis is not None
    is_colour = spec.shape[axis] == 3
    pixels = fitted_pixels(picture.convert("RGB" if is_colour else "L"), image_size(spec), steps)
    pixels = pixels[..., ::-1] if steps.bgr else pixels
    mean, std = (np.array(each) if is_colour else np.mean(each) for each in (steps.mean, steps.std))
    pixels = pixels.round().clip(0, 255) if spec.dtype == "uint8" else (pixels * steps.rescale - mean) / std
    return (pixels.transpose(2, 0, 1) if axis == 1 else pixels).astype(spec.dtype or "float32", order="C")


def usual_steps(spec: InputSpec) -> Preprocessing:
    """ImageNet's, for a model that states none."""
    side = min(image_size(spec))
    return Preprocessing(side * 256 // 224, side)


def image_size(spec: InputSpec) -> tuple[int, int]:
    """Width and height."""
    height, width = spec.shape[2:] if channel_axis(spec) == 1 else spec.shape[1:3]
    return width, height


def open_image(path: Path | BinaryIO) -> Image.Image:
    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            Image.open(path) as file,
        ):
            image = ImageOps.exif_transpose(file)
    except Exception as error:  # Pillow's decoders raise many types
        name = path if isinstance(path, Path) else "that was given as bytes"
        raise BadInputError(
            f"Cannot read the image {name}: {brief(error)}.", "Replace or remove it."
        ) from error
    return in_eight_bits(image)


def in_eight_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow clips 16-bit pixels at 255 where it should scale them.
        return Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    return image
