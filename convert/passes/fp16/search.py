"""Widens the FP32 region when the rules were not enough.

An error is seldom made where it shows: a network can amplify the rounding of its first layer a hundred
times. So the model is cut into stretches, and each is tried alone in FP16. Their squared errors roughly
add up, and those that harm most for their weights are kept.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from convert.passes.fp16.analysis import Analysis, weight_bytes
from convert.passes.fp16.plan import KeptNodes, kept_node

_STRETCHES = 40
_STRETCHES_FOR_MARGIN = 6
# Of the squared error, the share that each round leaves in FP16.
_LEFT_BY_ROUND = (0.5, 0.2, 0.05, 0.01, 0.0)
_MOST_WEIGHTS_FOR_MARGIN = 0.025
_FREE_WEIGHT_BYTES = 64 << 10
_BIAS_BYTES = 16 << 10
_RESERVE = 0.01
_ROUNDED_DOWN = 0.999


@dataclass(frozen=True)
class _Stretch:
    nodes: list[ir.Node]
    squared_error: float

    @property
    def weights(self) -> int:
        return weight_bytes(*self.nodes)


@dataclass(frozen=True)
class SearchSpace:
    nodes: list[ir.Node]
    weight_bytes: float
    stretches: int


def search_space(analysis: Analysis, plan: KeptNodes, least_share: float, *, fails: bool) -> SearchSpace:
    """Unless the model `fails`, a wider margin is all there is to gain: not worth large weights, or long."""
    total = weight_bytes(*analysis.nodes)
    by_rules = weight_bytes(*(node for node in analysis.nodes if node.name in plan))
    # A weight in FP32 takes twice the bytes: with a third of them there, half of the bytes are FP16.
    most = (1 - least_share) / (1 + least_share) * _ROUNDED_DOWN if least_share else 2
    share = most * total - by_rules if fails else _MOST_WEIGHTS_FOR_MARGIN * total
    budget = max(share, _FREE_WEIGHT_BYTES)
    is_thorough = fails or total <= budget
    largest = budget if is_thorough else _BIAS_BYTES
    nodes = [node for node in analysis.nodes if node.name not in plan and weight_bytes(node) <= largest]
    return SearchSpace(nodes, budget, _STRETCHES if is_thorough else _STRETCHES_FOR_MARGIN)


def widened(plan: KeptNodes, nodes: Iterable[ir.Node], detail: str) -> KeptNodes:
    return {node.name or "": kept_node(node, "search", detail) for node in nodes} | plan


def wider_plans(
    plan: KeptNodes,
    space: SearchSpace,
    squared_error_of: Callable[[Collection[ir.Node]], float],
) -> Iterator[KeptNodes]:
    """Ever wider plans. `squared_error_of` tries the model with only those nodes in FP16."""
    budget = space.weight_bytes
    stretches = [_Stretch(nodes, squared_error_of(nodes)) for nodes in _cut(space.nodes, space.stretches)]
    stretches.sort(key=lambda each: each.squared_error / max(each.weights, 1), reverse=True)
    # Room for the last round, which keeps biases, normalisations and the nodes without weights.
    reserve = _RESERVE * budget
    kept: list[ir.Node] = []
    whole = left = sum(each.squared_error for each in stretches)
    for share_left in _LEFT_BY_ROUND:
        wider = plan
        while stretches and left > share_left * whole:
            stretch = stretches.pop(0)
            if stretch.squared_error and weight_bytes(*kept, *stretch.nodes) <= budget - reserve:
                kept += stretch.nodes
                left -= stretch.squared_error
                detail = f"its segment alone gives a mean error of {stretch.squared_error**0.5:.1e}"
                wider = widened(wider, stretch.nodes, detail)
        if wider != plan:
            yield (plan := wider)
    rest = sorted((node for node in space.nodes if node.name not in plan), key=weight_bytes)
    room, spent = budget - weight_bytes(*kept), itertools.accumulate(map(weight_bytes, rest))
    if lightest := [node for node, total in zip(rest, spent, strict=True) if total <= room]:
        yield widened(plan, lightest, "it has few weights or none")


def _cut(nodes: list[ir.Node], count: int) -> list[list[ir.Node]]:
    """Into stretches of about equal size, by nodes and by weights."""
    if len(nodes) <= count:
        return [[node] for node in nodes]
    total = sum(map(weight_bytes, nodes)) or 1
    ends = itertools.accumulate(weight_bytes(node) / total + 1 / len(nodes) for node in nodes)
    groups = itertools.groupby(zip(ends, nodes, strict=True), lambda pair: int(pair[0] / 2 * count))
    return [[node for _, node in group] for _, group in groups]
