"""Boxes and masks, drawn on the picture."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from convert.results.run import Answer, Box, Found

_MASK_OPACITY = 140
_GOLDEN_RATIO = 0.618  # as a step of hue, it keeps neighbouring classes far apart
_MOST_IN_LEGEND = 8


def drawn(picture: Image.Image, decoded: Answer) -> Image.Image:
    canvas = picture.convert("RGB")
    if decoded.mask is not None and decoded.mask_box:
        _paint(canvas, decoded.mask, decoded.mask_box)
    pen, size = ImageDraw.Draw(canvas), max(12, max(canvas.size) // 50)
    font = ImageFont.load_default(size)

    def caption(found: Found, left: float, top: float) -> None:
        text = f"{' '.join(found.label.split())} {found.score:.0%}"
        left = max(0, min(left, canvas.width - pen.textlength(text, font) - 4))
        pen.rectangle(
            (left, top, left + pen.textlength(text, font) + 4, top + size + 4), _colour(found.index)
        )
        pen.text((left + 2, top), text, "black", font)

    for found in reversed(decoded.boxes or []):  # the best ends up on top
        assert found.box is not None
        (left, right), (top, bottom) = sorted(found.box[::2]), sorted(found.box[1::2])
        pen.rectangle((left, top, right, bottom), outline=_colour(found.index), width=max(2, size // 6))
        caption(found, left, max(0, top - size - 4))
    for row, found in enumerate([each for each in decoded.regions if each.index][:_MOST_IN_LEGEND]):
        caption(found, 0, row * (size + 5))
    return canvas


def _paint(canvas: Image.Image, mask: np.ndarray, window: Box) -> None:
    """Class 0 is taken for the background, and left clear."""
    palette = [(*_colour(index), _MASK_OPACITY if index else 0) for index in range(mask.max() + 1)]
    left, top, right, bottom = (round(side) for side in window)
    size = max(1, right - left), max(1, bottom - top)
    layer = Image.fromarray(np.array(palette, np.uint8)[mask]).resize(size, Image.Resampling.NEAREST)
    canvas.paste(layer, (left, top), layer)


def _colour(index: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1, 0.65, 1))
