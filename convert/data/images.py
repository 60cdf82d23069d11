"""Images as model inputs."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from convert.data.array_files import cannot_feed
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
    """One row of the input's batch. A uint8 input gets the pixels as they are."""
    axis = channel_axis(spec)
    assert axis is not None
    image = open_image(path).convert("RGB" if spec.shape[axis] == 3 else "L")
    size = image_size(spec)
    resized = image.resize(size, Image.Resampling[steps.interpolation.upper()], window_of(image, size, steps))
    pixels = np.atleast_3d(np.asarray(resized))
    pixels = pixels[..., ::-1] if steps.bgr else pixels
    if spec.dtype != "uint8":
        mean, std = np.array(steps.mean), np.array(steps.std)
        pixels = (
            (pixels / 255 - mean) / std
            if spec.shape[axis] == 3
            else (pixels / 255 - mean.mean()) / std.mean()
        )
    return (pixels.transpose(2, 0, 1) if axis == 1 else pixels).astype(spec.dtype or "float32", order="C")


def image_size(spec: InputSpec) -> tuple[int, int]:
    """Width and height."""
    height, width = spec.shape[2:] if channel_axis(spec) == 1 else spec.shape[1:3]
    return width, height


def window_of(
    image: Image.Image, size: tuple[int, int], steps: Preprocessing
) -> tuple[float, float, float, float]:
    """The part of the image that becomes an input of that size."""
    if steps.stretch:
        return 0, 0, image.width, image.height
    width, height = size
    scale = max(width / image.width, height / image.height) * steps.resize / steps.crop
    spare_x, spare_y = max(0, image.width - width / scale) / 2, max(0, image.height - height / scale) / 2
    return spare_x, spare_y, image.width - spare_x, image.height - spare_y


def open_image(path: Path) -> Image.Image:
    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            Image.open(path) as file,
        ):
            image = ImageOps.exif_transpose(file)
    except Exception as error:  # Pillow's decoders raise many types
        raise BadInputError(
            f"Cannot read the image {path}: {brief(error)}.", "Replace or remove it."
        ) from error
    if image.mode.startswith("I"):
        # Pillow clips 16-bit pixels at 255 where it should scale them.
        return Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    return image
