"""Resize and Upsample as a filter along each axis, with positions and weights worked out beforehand.

MIGraphX's own Resize also gathers from a table, but from one with an entry for every output element.
"""

import math
from collections.abc import Callable

import numpy as np

from convert.graph.resizing import ResizedAxis
from convert.passes.rewrites.expression import Expr, NotRewritableError, along
from convert.passes.rewrites.site import Site
from convert.passes.rewrites.taps import cubic_weight, product_of_taps, sum_of_taps
from convert.targets.migraphx import waste

_F = np.float32


def resize(site: Site) -> list[Expr]:
    return _resized(site, sum_of_taps)


def cheap_resize(site: Site) -> list[Expr]:
    """Resize → a MatMul for each axis; nearest → one Gather, whose table all channels share"""
    transform = site.attribute("coordinate_transformation_mode", "asymmetric")
    axes = sorted(_axes(site, transform), key=lambda axis: axis.index)
    if site[0].size * math.prod(axis.new_size / axis.size for axis in axes) < waste.LEAST_ELEMENTS:
        raise NotRewritableError("it is too small to gain from another form")
    axes = [axis for axis in axes if axis.scale != 1]
    is_plane = len(axes) > 1 and axes[-1].index - axes[0].index == len(axes) - 1
    if site.attribute("mode") != "nearest" or not is_plane or transform == "tf_crop_and_resize":
        return _resized(site, product_of_taps)
    if all(axis.size == axis.new_size for axis in axes):
        return [site[0]]
    picks = [axis.nearest(_centres(axis, transform), site.attribute("nearest_mode")) for axis in axes]
    places = np.ravel_multi_index(np.ix_(*picks), [axis.size for axis in axes])
    shape, first = site[0].shape, axes[0].index
    return [site[0].reshape(*shape[:first], -1, *shape[first + len(axes) :]).take(first, places)]


def _resized(site: Site, filtered: Callable[[Expr, int, np.ndarray, np.ndarray], Expr]) -> list[Expr]:
    x, mode = site[0], site.attribute("mode")
    if mode != "nearest" and x.dtype.kind != "f":
        raise NotRewritableError("it interpolates integers")
    transform = site.attribute("coordinate_transformation_mode", "asymmetric")
    axes, outside = _axes(site, transform), []
    if transform != "tf_crop_and_resize" and all(axis.size == axis.new_size for axis in axes):
        return [x]  # whatever the scales, as in ONNX Runtime and PyTorch
    # What shrinks goes first, which keeps the tensors between the axes small.
    for axis in sorted(axes, key=lambda axis: axis.scale):
        if axis.scale == 1 and axis.region == (0, 1):
            continue
        centres = _centres(axis, transform)
        if mode == "nearest":
            x = x.take(axis.index, axis.nearest(centres, site.attribute("nearest_mode")))
        else:
            x = filtered(x, axis.index, *_filter(site, axis, centres))
        if transform == "tf_crop_and_resize":
            outside.append(along(axis.index, len(x.shape), (centres < 0) | (centres > axis.size - 1)))
    for mask in (mask for mask in outside if mask.any()):
        x = x.where(~mask, site.attribute("extrapolation_value"))
    return [x]


def _centres(axis: ResizedAxis, transform: str) -> np.ndarray:
    if (centres := axis.centres(transform)) is None:
        raise NotRewritableError(f"{transform} is no coordinate transformation of ONNX")
    return centres


def _axes(site: Site, transform: str) -> list[ResizedAxis]:
    shape = site[0].shape
    indices = [axis % len(shape) for axis in site.attribute("axes") or range(len(shape))]
    sizes = np.array([shape[axis] for axis in indices], _F)
    if site.has_input(3):
        new_sizes = site.required(site[3], "output size")
        scales = new_sizes.astype(_F) / sizes
        if (policy := site.attribute("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales[:] = scales.min() if policy == "not_larger" else scales.max()
            new_sizes = np.floor(scales * sizes + 0.5)
    else:
        position = 2 if site.schema.since_version >= 11 else 1
        scales = np.array(site.attribute("scales") or site.required(site[position], "scale"), _F)
        new_sizes = np.floor(scales * sizes)
    if not new_sizes.all():
        raise NotRewritableError("one of its tensors is empty")
    regions = np.repeat([0, 1], len(indices))
    if transform == "tf_crop_and_resize":
        regions = site.required(site[1], "region")
    return [
        ResizedAxis(index, shape[index], int(new_size), scale, (start, end))
        for index, new_size, scale, start, end in zip(
            indices, new_sizes, scales, *regions.astype(_F).reshape(2, -1), strict=True
        )
    ]


def _filter(site: Site, axis: ResizedAxis, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_cubic = site.attribute("mode") == "cubic"
    stretch = max(1.0, 1 / float(axis.scale)) if site.attribute("antialias") else 1.0
    reach = (2 if is_cubic else 1) * stretch
    exact = centres.astype(float)[:, None]
    taps = np.floor(exact - reach).astype(int) + 1 + np.arange(int(np.ceil(2 * reach)))
    distances = (taps - exact) / stretch
    weights = (
        cubic_weight(distances, site.attribute("cubic_coeff_a"))
        if is_cubic
        else np.maximum(0, 1 - np.abs(distances))
    )
    if site.attribute("exclude_outside"):
        weights[(taps < 0) | (taps >= axis.size)] = 0
    totals = weights.sum(axis=1, keepdims=True)
    weights /= np.where(totals, totals, 1)
    # A tap without weight must not bring in a NaN from beyond the filter's reach.
    heaviest = np.take_along_axis(taps, weights.argmax(axis=1, keepdims=True), axis=1)
    return np.clip(np.where(weights, taps, heaviest), 0, axis.size - 1), weights
