"""GridSample and AffineGrid.

The image gets a margin that holds what the padding mode would read. Then every tap of a point lies at
a fixed distance from its first one, and one Gather fetches that tap for all points.
"""

import functools
import math
import operator

import numpy as np

from convert.passes.rewrites.expression import Expr, NotRewritableError, along
from convert.passes.rewrites.site import Site

_TAPS = {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}
_CUBIC_A = -0.75


def grid_sample(site: Site) -> list[Expr]:
    """GridSample → Floor, a Gather for each tap, and a weighted sum"""
    x, grid = site[0], site[1]
    batch, channels, *sizes = x.shape
    taps = _TAPS[site.attribute("mode")]
    if taps > 1 and x.dtype.kind != "f":
        raise NotRewritableError("it interpolates integers")
    image = _with_margin(site, x, taps)
    strides = [math.prod(image.shape[axis + 1 :]) for axis in range(2, len(x.shape))]
    index_type = np.int32 if image.size < 2**31 else np.int64
    first = site.constant(np.arange(batch)[:, None] * math.prod(image.shape[2:]), index_type)
    weights = []
    with site.coordinates():
        points = grid.widened().reshape(batch, -1, len(sizes))
        for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
            column = len(sizes) - 1 - axis  # a grid lists x first
            position = _position(site, points.slice(2, column, column + 1).reshape(batch, -1), size, taps)
            below = position.apply("Floor")
            first = (below + (taps - (taps - 1) // 2)).cast(index_type) * stride + first
            weights.append(_weights(position - below, taps))
    table = image.transpose(1, 0, *range(2, len(x.shape))).reshape(channels, -1)

    def interpolated(axis: int, offset: int) -> Expr:
        if axis == len(sizes) or taps == 1:
            return table.take(1, first + offset)
        terms = (
            interpolated(axis + 1, offset + tap * strides[axis]) * weight
            for tap, weight in enumerate(narrowed[axis])
        )
        return functools.reduce(operator.add, terms)

    narrowed = [[weight.cast(x.dtype) for weight in each] for each in weights]
    return [interpolated(0, 0).transpose(1, 0, 2).reshape(batch, channels, *grid.shape[1:-1])]


def affine_grid(site: Site) -> list[Expr]:
    """AffineGrid → θ's last column, plus each other column times the positions along its axis"""
    batch, _, *sizes = site.required(site[1], "size").tolist()
    count = len(sizes)
    with site.coordinates():
        theta = site[0].widened()
        columns = [
            theta.slice(2, column, column + 1).reshape(batch, *[1] * count, count)
            for column in range(count + 1)
        ]
        grid = columns.pop()
        for axis, (size, column) in enumerate(zip(sizes, reversed(columns), strict=True), 1):
            edge = 1 if site.attribute("align_corners") else 1 - 1 / size
            positions = along(axis, count + 2, np.linspace(-edge, edge, size))
            grid = column * np.array(positions, ndmin=count + 2) + grid
    return [grid.cast(site[0].dtype)]


def _with_margin(site: Site, x: Expr, margin: int) -> Expr:
    padding = site.attribute("padding_mode")
    if padding == "zeros":
        margins = [0, 0] + [margin] * (len(x.shape) - 2)
        return x.pad(margins, margins)
    for axis, size in enumerate(x.shape[2:], 2):
        pixels = np.arange(size)
        if padding == "border":
            x = x.take(axis, np.pad(pixels, margin, "edge"))
        else:
            x = x.take(
                axis, np.pad(pixels, margin, "reflect" if site.attribute("align_corners") else "symmetric")
            )
    return x


def _position(site: Site, normalised: Expr, size: int, taps: int) -> Expr:
    """In pixels, and brought so near to the image that all of its taps lie within the margin."""
    aligned = site.attribute("align_corners")
    position = (normalised + 1) / 2 * (size - 1) if aligned else ((normalised + 1) * size - 1) / 2
    if taps == 1:
        position = position.apply("Round")
    if site.attribute("padding_mode") != "reflection":
        return position.clamp(-1 - taps // 2, size + (taps - 1) // 2)
    low, span = (0, size - 1) if aligned else (-0.5, size)
    if span:
        shifted = position - low
        position = (shifted - (shifted / (2 * span) + 0.5).apply("Floor") * (2 * span)).apply("Abs") + low
    return position.clamp(low, low + span)


def _weights(fraction: Expr, taps: int) -> list[Expr]:
    if taps == 1:
        return []
    rest = 1 - fraction
    if taps == 2:
        return [rest, fraction]

    def near(distance: Expr) -> Expr:
        return (distance * (_CUBIC_A + 2) - (_CUBIC_A + 3)) * distance * distance + 1

    both = fraction * rest * _CUBIC_A
    return [both * rest, near(fraction), near(rest), both * fraction]
