"""Pools and their inverses. A window is a product of one range for each axis, so each goes axis by axis."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from convert.graph.windows import window_axes
from convert.passes.rewrites.elementwise import nan_mask
from convert.passes.rewrites.expression import Expr, NotRewritableError, along
from convert.passes.rewrites.site import Site
from convert.passes.rewrites.taps import NO_TAP, sum_of_taps


@dataclass(frozen=True)
class Windows:
    """Along one axis. `positions` has a row for each window, and counts from the first real element."""

    positions: np.ndarray
    size: int
    before: int
    after: int

    @property
    def inside(self) -> np.ndarray:
        return (self.positions >= 0) & (self.positions < self.size)

    @property
    def taps(self) -> np.ndarray:
        return np.where(self.inside, self.positions, NO_TAP)

    @property
    def taps_without_padding(self) -> np.ndarray:
        """A maximum does not mind a repeat, so padding becomes a real element of the same window."""
        if not self.inside.any(axis=1).all():
            raise NotRewritableError("one of its windows holds only padding")
        real = np.ma.masked_array(self.positions, ~self.inside)
        return np.clip(self.positions, real.min(axis=1).data[:, None], real.max(axis=1).data[:, None])


def max_pool(site: Site) -> list[Expr]:
    """MaxPool with dilations or indices → comparisons of shifted copies; else → a plain MaxPool"""
    x = site[0] if site[0].dtype.kind == "f" else site[0].cast(np.float32)
    windows = _pool_windows(site)
    if any(value.uses() or value.is_graph_output() for value in site.node.outputs[1:]):
        values, indices = _max_and_indices(site, x, windows)
        return [values.cast(site[0].dtype), indices]
    if set(site.attribute("dilations", ())) <= {1}:
        return [x.apply("MaxPool", **_plain_pool(site, windows)).cast(site[0].dtype)]
    for axis, each in enumerate(windows, 2):
        shifted = map(functools.partial(x.take, axis), each.taps_without_padding.T)
        x = functools.reduce(lambda best, other: best.apply("Max", other), shifted)
    return [x.cast(site[0].dtype)]


def _plain_pool(site: Site, windows: list[Windows]) -> dict[str, list[int]]:
    """The attributes that give these windows without ceil_mode or auto_pad."""
    ends = [max(0, int(each.positions.max()) + 1 - each.size) for each in windows]
    return {
        "kernel_shape": site.attribute("kernel_shape"),
        "strides": site.attribute("strides", [1] * len(windows)),
        "pads": [each.before for each in windows] + ends,
    }


def _max_and_indices(site: Site, x: Expr, windows: list[Windows]) -> tuple[Expr, Expr]:
    """The last axis first, so that a tie goes to the element that comes first in memory."""
    rank, sizes = len(x.shape), x.shape[2:]
    planes = np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2]) * math.prod(sizes)
    offsets: Expr | None = None
    with site.coordinates():
        for axis, each in reversed(list(enumerate(windows, 2))):
            stride = math.prod(x.shape[2:axis] if site.attribute("storage_order") else sizes[axis - 1 :])
            best: tuple[Expr, Expr] | None = None
            for taps in each.taps_without_padding.T:
                value, places = x.take(axis, taps), along(axis, rank, taps * stride)
                if each.taps_without_padding.shape[1] == 1:  # MIGraphX can misplace thin terms in a row
                    places = places + np.zeros(value.shape[axis:], int)
                offset = site.constant(places, np.int32)
                if offsets:
                    offset = offsets.take(axis, taps) + offset
                if best:
                    wins = (value > best[0]) | nan_mask(best[0])
                    value, offset = value.where(wins, best[0]), offset.where(wins, best[1])
                best = value, offset
            assert best
            x, offsets = best
            if offsets.shape != x.shape:
                offsets = offsets.apply("Expand", site.integers(x.shape))
    assert offsets
    return x, (offsets + along(0, rank, planes)).cast(np.int64)


def average_pool(site: Site) -> list[Expr]:
    """AveragePool → a weighted sum along each axis"""
    x = site[0]
    for axis, each in enumerate(_pool_windows(site), 2):
        # What ceil_mode adds beyond the stated padding is never counted.
        counted = (
            each.positions < each.size + each.after if site.attribute("count_include_pad") else each.inside
        )
        weights = np.broadcast_to(1 / np.maximum(counted.sum(axis=1, keepdims=True), 1), counted.shape)
        x = sum_of_taps(x, axis, each.taps, weights)
    return [x]


def lp_pool(site: Site) -> list[Expr]:
    """LpPool and GlobalLpPool → (the sum of |x|^p)^(1/p), in FP32"""
    p, x = site.attribute("p"), site[0].widened()
    powers = x * x if p == 2 else x.apply("Abs") if p == 1 else x.apply("Abs").apply("Pow", p)
    if site.node.op_type == "GlobalLpPool":
        powers = powers.reduce("ReduceSum", *range(2, len(x.shape)), keepdims=1)
    elif set(site.attribute("dilations", ())) <= {1}:
        mean = powers.apply("AveragePool", **_plain_pool(site, _pool_windows(site)), count_include_pad=1)
        powers = mean * math.prod(site.attribute("kernel_shape"))
    else:
        for axis, each in enumerate(_pool_windows(site), 2):
            powers = sum_of_taps(powers, axis, each.taps)
    root = powers.apply("Sqrt") if p == 2 else powers if p == 1 else powers.apply("Pow", 1 / p)
    return [root.cast(site[0].dtype)]


def max_unpool(site: Site) -> list[Expr]:
    """MaxUnpool → ScatterElements into a flat tensor of zeros"""
    x, kernel = site[0], site.attribute("kernel_shape")
    if site.has_input(2):
        shape = site.required(site[2], "output shape").tolist()
    else:
        strides = np.array(site.attribute("strides", 1))
        pads = np.reshape(site.attribute("pads", [0] * 2 * len(kernel)), (2, -1)).sum(axis=0)
        shape = [*x.shape[:2], *((np.array(x.shape[2:]) - 1) * strides + kernel - pads).tolist()]
    zeros = x.like([0]).apply("Expand", site.integers([math.prod(shape)]))
    scatter = "ScatterElements" if site.opset >= 11 else "Scatter"
    return [zeros.apply(scatter, site[1].cast(np.int32).reshape(-1), x.reshape(-1)).reshape(*shape)]


def col2im(site: Site) -> list[Expr]:
    """Col2Im → for each pixel, the sum of the block elements that land on it"""
    image, block = (site.required(site[index], "shape").tolist() for index in (1, 2))
    windows, count = _windows(site, image, block), len(image)
    batch, channels = site[0].shape[0], site[0].shape[1] // math.prod(block)
    x = site[0].reshape(batch, channels, *block, *(len(each.positions) for each in windows))
    x = x.transpose(0, 1, *(axis for pair in range(2, 2 + count) for axis in (pair + count, pair)))
    x = x.reshape(batch, channels, *(each.positions.size for each in windows))
    for axis, each in enumerate(windows, 2):
        x = sum_of_taps(x, axis, _sources(each))
    return [x]


def _sources(windows: Windows) -> np.ndarray:
    """For each real element, where it stands among the flattened windows."""
    places = np.flatnonzero(windows.inside)
    places = places[np.argsort(windows.positions.flat[places], kind="stable")]
    pixels = windows.positions.flat[places]
    turns = np.arange(len(pixels)) - np.searchsorted(pixels, pixels)
    taps = np.full((windows.size, turns.max(initial=0) + 1), NO_TAP)
    taps[pixels, turns] = places
    return taps


def _pool_windows(site: Site) -> list[Windows]:
    return _windows(site, list(site[0].shape[2:]), site.attribute("kernel_shape"))


def _windows(site: Site, sizes: list[int], kernel: list[int]) -> list[Windows]:
    windows = []
    for axis in window_axes(site.attribute, sizes, kernel):
        # Rounding towards zero leaves one window where the input is a little smaller than it.
        steps = (math.ceil if site.attribute("ceil_mode") else math.trunc)(axis.room / axis.stride)
        starts = np.arange(steps + 1) * axis.stride - axis.before
        if site.attribute("ceil_mode"):
            starts = starts[starts < axis.size]
        if not starts.size:
            raise NotRewritableError("one of its tensors is empty")
        positions = starts[:, None] + np.arange(axis.length) * axis.dilation
        windows.append(Windows(positions, axis.size, axis.before, axis.after))
    return windows
