"""Activations and normalisations, in forms that neither overflow nor cancel."""

import math

import numpy as np

from convert.passes.rewrites.expression import Expr, NotRewritableError
from convert.passes.rewrites.site import Site
from convert.passes.rewrites.taps import NO_TAP, sum_of_taps

_SERIES_BELOW = 3e-3  # here, 1 + u has lost as many of u's digits as two terms of the series miss


def selu(site: Site) -> list[Expr]:
    """Selu(x) → Elu(x) times gamma"""
    return [site[0].apply("Elu", alpha=site.attribute("alpha")) * site.attribute("gamma")]


def softplus(site: Site) -> list[Expr]:
    """Softplus(x) → Relu(x) + log(1 + exp(-|x|))"""
    u = site[0].apply("Abs").apply("Neg").apply("Exp")
    return [site[0].apply("Relu") + (u * (1 - u * 0.5)).where(u < _SERIES_BELOW, (u + 1).apply("Log"))]


def log_sum_exp(site: Site) -> list[Expr]:
    """ReduceLogSumExp(x) → m + log(sum(exp(x - m))), where m is the maximum"""
    x, stated = site[0], site.required(site[1], "list of axes").tolist() if site.has_input(1) else None
    axes = stated or site.attribute("axes")
    if x.dtype.kind != "f":
        raise NotRewritableError("it reduces integers")
    if not x.rank or (not axes and site.attribute("noop_with_empty_axes")):
        return [x]
    axes = [axis % x.rank for axis in axes or range(x.rank)]
    peak, rest = _around_the_peak(x, axes)
    return [rest + peak if site.attribute("keepdims") else (rest + peak).squeeze(*axes)]


def log_softmax(site: Site) -> list[Expr]:
    """LogSoftmax(x) → x - m - log(sum(exp(x - m))), where m is the maximum"""
    x, axis = site[0], site.attribute("axis") % site[0].rank
    peak, rest = _around_the_peak(x, [axis] if site.opset >= 13 else list(range(axis, x.rank)))
    return [x - peak - rest]


def _around_the_peak(x: Expr, axes: list[int]) -> tuple[Expr, Expr]:
    peak = x.reduce("ReduceMax", *axes, keepdims=1)
    size = peak.apply("Abs")
    peak = peak.where(size * 0.5 < size, 0)  # an infinity would give NaN
    return peak, (x - peak).apply("Exp").reduce("ReduceSum", *axes, keepdims=1).apply("Log")


def flat_softmax(site: Site) -> list[Expr]:
    """Softmax before opset 13 → the same on a matrix"""
    x = site[0]
    rows = math.prod(x.shape[: site.attribute("axis") % x.rank])
    return [x.reshape(rows, -1).apply("Softmax", axis=1).reshape(*x.shape)]


def layer_norm(site: Site) -> list[Expr]:
    """LayerNormalization → the same along the last axis of a matrix, and then its scale and bias"""
    if any(value.uses() or value.is_graph_output() for value in site.node.outputs[1:]):
        raise NotRewritableError("its mean or its deviation is used")
    x = site[0].widened()
    width = math.prod(x.shape[site.attribute("axis") :])
    normal = x.reshape(-1, width).apply(
        "LayerNormalization", np.ones(width), epsilon=site.attribute("epsilon")
    )
    scaled = normal.reshape(*x.shape).cast(site[0].dtype) * site[1]
    return [scaled + site[2] if site.has_input(2) else scaled]


def lrn(site: Site) -> list[Expr]:
    """LRN → x / (bias + alpha times the mean square of the neighbouring channels)^beta"""
    x, size = site[0].widened(), site.attribute("size")
    taps = np.arange(x.shape[1])[:, None] + np.arange(size) - (size - 1) // 2
    squares = sum_of_taps(x * x, 1, np.where((taps < 0) | (taps >= x.shape[1]), NO_TAP, taps))
    scale = squares * (site.attribute("alpha") / size) + site.attribute("bias")
    return [(x * scale.apply("Pow", -site.attribute("beta"))).cast(site[0].dtype)]
