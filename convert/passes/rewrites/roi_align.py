"""RoiAlign. Each bin of a box is sampled at evenly spaced points, and each point reads four pixels."""

import functools
import math
import operator
from dataclasses import dataclass

import numpy as np

from convert.passes.rewrites.expression import Expr, NotRewritableError
from convert.passes.rewrites.site import Site
from convert.targets.migraphx import waste

# Adaptive samples are more than half a pixel apart, so a pixel is within reach of at most this many.
_SAMPLES_NEAR_A_PIXEL = 6
_MOST_SAMPLES_SUMMED = 4
_MOST_GATHERS = 256
_MOST_CHUNKS = 64
_SMALL_CHUNK = 1 << 24


@dataclass(frozen=True)
class _Bins:
    """Along one axis. The tensors broadcast to boxes x bins x 1 x 1."""

    size: int
    starts: Expr
    length: Expr
    samples: Expr  # in each bin; below 1 for a box of no size, which gives zeros
    divisor: Expr  # the same, but at least 1
    last: Expr  # the number of the last sample, but at least 0

    def position(self, sample: Expr) -> tuple[Expr, Expr]:
        """Where that sample reads, and 1 if it exists and is near enough to the image to count."""
        position = self.starts + (sample + 0.5) * self.length / self.divisor
        counts = (sample < self.samples) & ~(position < -1) & ~(position > self.size)
        return position.clamp(0, self.size - 1), counts.cast(position.dtype)

    def sample_before(self, position: np.ndarray) -> Expr:
        sample = ((position - self.starts) * self.samples / self.length - 0.5).apply("Floor")
        return _apart(sample.clamp(0, self.last))


def roi_align(site: Site) -> list[Expr]:
    """RoiAlign → Gathers and a weighted sum or maximum; with adaptive sampling → two MatMuls"""
    ratio, is_average = site.attribute("sampling_ratio"), site.attribute("mode") == "avg"
    if ratio <= 0 and is_average:
        return [_by_matrices(site)]
    return [_by_gathers(site, ratio, is_average=is_average)]


def cheap_roi_align(site: Site) -> list[Expr]:
    """RoiAlign that averages a fixed number of samples → two MatMuls, where they move fewer bytes"""
    (batch, channels, _, width), ratio = site[0].shape, site.attribute("sampling_ratio")
    rows, columns = site.attribute("output_height"), site.attribute("output_width")
    is_large = site[1].shape[0] * channels * rows * columns >= waste.LEAST_ELEMENTS
    # For each row of bins, the MatMuls write a strip of the image, and the Gathers each tap.
    is_cheaper = 0 < ratio <= _MOST_SAMPLES_SUMMED and batch * width < columns * (2 * ratio) ** 2
    if not (is_large and is_cheaper and site.attribute("mode") == "avg"):
        raise NotRewritableError("Gathers are as cheap")
    return [_by_matrices(site)]


def _axes(site: Site) -> tuple[_Bins, _Bins]:
    with site.coordinates():
        return _bins(site, 1, "output_height"), _bins(site, 0, "output_width")


def _bins(site: Site, column: int, attribute: str) -> _Bins:
    count, ratio = site.attribute(attribute), site.attribute("sampling_ratio")
    half_pixel = site.attribute("coordinate_transformation_mode") == "half_pixel"
    boxes = site[1].widened() * site.attribute("spatial_scale") - (0.5 if half_pixel else 0)
    start, end = (boxes.slice(1, at, at + 1).reshape(-1, 1, 1, 1) for at in (column, column + 2))
    length = (end - start if half_pixel else (end - start).apply("Max", 1)) / count
    size, bins = site[0].shape[3 - column], np.arange(count)[:, None, None]
    if ratio > 0:
        return _Bins(size, start + length * bins, length, *map(length.like, (ratio, ratio, ratio - 1)))
    length = _apart(length)
    samples = length.apply("Ceil")
    counts = samples, samples.apply("Max", 1), (samples - 1).apply("Max", 0)
    return _Bins(size, _apart(start + length * bins), length, *map(_apart, counts))


def _apart(x: Expr) -> Expr:
    """A copy. MIGraphX's GPU compiler would fuse what made it, and abort on a kernel with one input twice."""
    return x.take(3, x.site.constant([0], np.int32))


def _by_gathers(site: Site, ratio: int, *, is_average: bool) -> Expr:
    x, (rows, columns) = site[0], _axes(site)
    batch, channels, height, width = x.shape
    with site.coordinates():
        (ys, y_weights), (xs, x_weights) = (_taps(bins, ratio) for bins in (rows, columns))
    boxes, _, taps = ys.shape
    if taps > _MOST_GATHERS:
        raise NotRewritableError("it can take too many samples in a bin; set a small sampling_ratio")
    # Each step fetches one row tap and all column taps: channels x boxes x rows x columns x taps.
    table = x.transpose(1, 0, 2, 3).reshape(channels, -1)
    images = site[2].cast(np.int32).reshape(-1, 1, 1, 1) * (height * width) if batch > 1 else 0
    xs, x_weights = (each.reshape(boxes, 1, *each.shape[1:]) for each in (xs, x_weights.cast(x.dtype)))
    ys, y_weights = (each.reshape(boxes, -1, 1, taps) for each in (ys * width, y_weights.cast(x.dtype)))
    xs += images
    if is_average:
        y_weights /= ratio * ratio
    steps = (
        (
            table.take(1, ys.slice(3, tap, tap + 1) + xs) * (y_weights.slice(3, tap, tap + 1) * x_weights)
        ).reduce("ReduceSum" if is_average else "ReduceMax", 4)
        for tap in range(taps)
    )
    pooled = functools.reduce(lambda one, other: one.apply("Add" if is_average else "Max", other), steps)
    return pooled.transpose(1, 0, 2, 3)


def _taps(bins: _Bins, ratio: int) -> tuple[Expr, Expr]:
    """The pixels that the samples of each bin read, and their weights: boxes x bins x taps."""
    if ratio > 0:
        sample = bins.length.like(np.arange(ratio)[:, None])
    else:
        # For a maximum: all that can lie on the image and one beyond each side; the last is repeated.
        sample = bins.sample_before(np.array(-2.0)) + np.arange(2 * bins.size + 8)[:, None]
        sample = sample.apply("Min", bins.last)
    position, counts = bins.position(sample)
    low = position.apply("Floor")
    fraction = position - low
    pixels = low.apply("Concat", (low + 1).apply("Min", bins.size - 1), axis=3)
    weights = (1 - fraction).apply("Concat", fraction, axis=3) * counts
    return pixels.cast(np.int32).reshape(*low.shape[:2], -1), weights.reshape(*low.shape[:2], -1)


def _by_matrices(site: Site) -> Expr:
    """Each bin gets a weight for every row and column. The axes are ordered so that nothing is copied."""
    x, (rows, columns), ratio = site[0], _axes(site), site.attribute("sampling_ratio")
    batch, channels, height, width = x.shape
    with site.coordinates():
        if ratio > 0:
            down, across = _summed_matrix(rows, ratio, (1, 0, 2)), _summed_matrix(columns, ratio, (0, 1, 2))
        else:
            down, across = _matrix(rows).transpose(1, 0, 2), _matrix(columns)
        down, across = down.cast(x.dtype), across.cast(x.dtype).transpose(0, 2, 1)
    bins, boxes, _ = down.shape
    if batch > 1:
        is_own = site[2].reshape(1, -1, 1, 1).apply("Equal", np.arange(batch)[:, None]).cast(x.dtype)
        down = (down.reshape(bins, boxes, 1, height) * is_own).reshape(bins, boxes, -1)
    table = x.transpose(1, 0, 2, 3).reshape(channels, batch * height, width)
    # So many boxes at a time that the tensor between the MatMuls is not much larger than the input.
    step = max(max(x.size, _SMALL_CHUNK) // (bins * channels * width), math.ceil(boxes / _MOST_CHUNKS))
    chunks = []
    for start in range(0, boxes, step):
        end = min(start + step, boxes)
        strips = down.slice(1, start, end).reshape(-1, batch * height).apply("MatMul", table)
        strips = strips.reshape(channels * bins, end - start, width).transpose(1, 0, 2)
        chunks.append(strips.apply("MatMul", across.slice(0, start, end)))
    pooled = site.op("Concat", *chunks, axis=0) if chunks[1:] else chunks[0]
    return pooled.reshape(boxes, channels, bins, -1)


def _summed_matrix(bins: _Bins, ratio: int, order: tuple[int, ...]) -> Expr:
    """As `_matrix` for a fixed number of samples, with its axes in that order."""
    pixels, terms = np.arange(bins.size).reshape(1, 1, -1), []
    for sample in range(ratio):
        found = bins.position(bins.length.like(sample))
        position, counts = (each.squeeze(3).transpose(*order) for each in found)
        terms.append((1 - (position - pixels).apply("Abs")).apply("Relu") * counts)
    return functools.reduce(operator.add, terms) / ratio


def _matrix(bins: _Bins) -> Expr:
    """The weight of each pixel in each bin: boxes x bins x pixels."""
    pixels, near = np.arange(bins.size)[:, None], _SAMPLES_NEAR_A_PIXEL
    position, counts = bins.position(bins.sample_before(pixels - 1) + np.arange(near))
    weights = (1 - (position - pixels).apply("Abs")).apply("Relu") * counts / bins.divisor
    # Not a ReduceSum: MIGraphX's GPU compiler fails when one is reshaped and then broadcast.
    return weights.apply("MatMul", np.ones(near))
