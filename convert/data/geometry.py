"""Where a picture lies in a model's input, and its pixels there."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from convert.recipe.tables import Preprocessing

Size = tuple[int, int]  # width and height
_Neighbours = list[tuple[np.ndarray, np.ndarray]]
_MOST_WASTE = 16  # times the input's area: of a longer picture, only the part that is kept is scaled


@dataclass(frozen=True)
class Fit:
    """The picture is scaled to `scaled`, and the input is cut from that at `origin`. The rest is padding."""

    picture: Size
    scaled: Size
    origin: tuple[int, int]
    size: Size

    @property
    def window(self) -> tuple[float, float, float, float]:
        """The input's corners in the picture's own pixels. Padding lies outside the picture."""
        left, top = self.origin
        return self.unscaled((left, top, left + self.size[0], top + self.size[1]))

    def unscaled(self, box: tuple[int, int, int, int]) -> tuple[float, float, float, float]:
        left, top, right, bottom = (
            side * self.picture[at % 2] / self.scaled[at % 2] for at, side in enumerate(box)
        )
        return left, top, right, bottom


def fit_of(picture: Size, size: Size, steps: Preprocessing) -> Fit:
    scaled = _scaled(picture, size, steps)
    left, top = (_offset(have - want, steps) for have, want in zip(scaled, size, strict=True))
    return Fit(picture, scaled, (left, top), size)


def _scaled(picture: Size, size: Size, steps: Preprocessing) -> Size:
    """Each rounds as the libraries that use that mode do."""
    if steps.mode == "stretch":
        return size
    (width, height), margin = picture, (1, 1) if steps.mode == "letterbox" else (steps.resize, steps.crop)
    to_width, to_height = (max(1, side * margin[0] // margin[1]) for side in size)
    if steps.mode == "squash":
        return to_width, to_height
    ratios = width / to_width, height / to_height
    if steps.mode == "crop" and to_width == to_height:
        short = min(picture)
        return to_width * width // short, to_height * height // short
    ratio = min(ratios) if steps.mode == "crop" else max(ratios)
    return max(1, round(width / ratio)), max(1, round(height / ratio))


def _offset(spare: int, steps: Preprocessing) -> int:
    if steps.anchor == "corner":
        return 0
    if spare < 0:
        return -(-spare // 2)
    return round(spare / 2) if steps.rounding == "nearest" else spare // 2


def fitted_pixels(image: Image.Image, size: Size, steps: Preprocessing) -> np.ndarray:
    """Height x width x channels, from 0 to 255."""
    fit = fit_of(image.size, size, steps)
    left, top = fit.origin
    kept = max(0, left), max(0, top), min(fit.scaled[0], left + size[0]), min(fit.scaled[1], top + size[1])
    part = np.atleast_3d(_scaled_part(image, fit, kept, steps))
    fill = steps.fill if part.shape[2] == 3 else np.mean(steps.fill)
    pixels = np.full((size[1], size[0], part.shape[2]), fill, float)
    pixels[kept[1] - top : kept[3] - top, kept[0] - left : kept[2] - left] = part
    return pixels


def _scaled_part(
    image: Image.Image, fit: Fit, kept: tuple[int, int, int, int], steps: Preprocessing
) -> np.ndarray:
    if not steps.antialias:
        pixels = np.atleast_3d(np.asarray(image))
        across = _neighbours(image.width, fit.scaled[0], range(kept[0], kept[2]))
        down = _neighbours(image.height, fit.scaled[1], range(kept[1], kept[3]))
        return (_in_fixed_point if steps.mode == "letterbox" else _in_floats)(pixels, across, down)
    resampling = Image.Resampling[steps.interpolation.upper()]
    if np.prod(fit.scaled) <= _MOST_WASTE * np.prod(fit.size):
        return np.asarray(image.resize(fit.scaled, resampling).crop(kept))
    return np.asarray(image.resize((kept[2] - kept[0], kept[3] - kept[1]), resampling, fit.unscaled(kept)))


def _neighbours(have: int, length: int, kept: range) -> _Neighbours:
    """The two nearest pixels along one side, each with its weight. Pillow always antialiases."""
    places = ((np.array(kept) + 0.5) * have / length - 0.5).astype(np.float32)
    low, share = np.floor(places).astype(int), (places % 1)[:, None]
    return [(low.clip(0, have - 1), 1 - share), ((low + 1).clip(0, have - 1), share)]


def _in_floats(pixels: np.ndarray, across: _Neighbours, down: _Neighbours) -> np.ndarray:
    rows = np.add(*(pixels[at] * share[:, None] for at, share in down))
    return np.add(*(rows[:, at] * share for at, share in across))


def _in_fixed_point(pixels: np.ndarray, across: _Neighbours, down: _Neighbours) -> np.ndarray:
    """To the last bit as OpenCV scales, with which the detectors that letterbox are run."""
    across, down = ([(at, np.rint(it * 2048).astype(int)) for at, it in side] for side in (across, down))
    rows = ((np.add(*(pixels[at][:, x] * it for x, it in across)), weight) for at, weight in down)
    return (np.add(*(((row >> 4) * weight[:, None]) >> 16 for row, weight in rows)) + 2) >> 2
