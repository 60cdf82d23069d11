"""Widens the FP32 region when the rules were not enough.

An error is seldom made where it shows: a network can amplify the rounding of its first layer a hundred
times. So the model is cut into stretches, and each is tried alone in FP16. Their squared errors roughly
add up, and those that harm most for their weights are kept.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from convert.passes.fp16.analysis import Analysis, weight_bytes
from convert.passes.fp16.plan import KeptNodes, kept_node
from convert.passes.fp16.trials import Trials

WORST_SAMPLES = 2
_STRETCHES = 40
_STRETCHES_FOR_MARGIN = 6
# A quick search may take this many runs of the model for each sample, or this many multiplications.
_QUICK_RUNS, _QUICK_WORK = 8, 400e9
_CHEAP_WORK = 100e9  # of the trials on one sample
_LARGEST_MERGED = 0.4  # of the weights that the search may spend
_LEFT_BY_ROUND = 0.35  # of the squared error that the round before has left
_ROUNDS = 4
_MOST_WEIGHTS_FOR_MARGIN = 0.025
_FREE_WEIGHT_BYTES = 64 << 10
_BIAS_BYTES = 16 << 10
_RESERVE = 0.01
_ROUNDED_DOWN = 0.999


@dataclass(frozen=True)
class Stretch:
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


def merged(stretches: list[list[ir.Node]], space: SearchSpace, trials: Trials) -> list[list[ir.Node]]:
    """For a quick search. Early stretches take longest to try, and light ones matter least."""
    allowed, stretches = max(_QUICK_RUNS * trials.work_of_a_run, _QUICK_WORK / WORST_SAMPLES), list(stretches)
    while trials.work(stretches) > allowed:
        pairs = {at: weight_bytes(*stretches[at - 1], *stretches[at]) for at in range(1, len(stretches))}
        if not (small := [at for at, size in pairs.items() if size <= _LARGEST_MERGED * space.weight_bytes]):
            break
        at = max(small, key=lambda at: trials.work([stretches[at]]) / (pairs[at] + 1))
        stretches[at - 1 : at + 1] = [stretches[at - 1] + stretches[at]]
    return stretches


def samples_for(stretches: list[list[ir.Node]], trials: Trials) -> int:
    """Trials only rank the stretches, so the worst sample has to do where a second would take long."""
    return WORST_SAMPLES if trials.work(stretches) <= _CHEAP_WORK else 1


def for_margin(space: SearchSpace, plan: KeptNodes) -> SearchSpace:
    """What is left to spend on a model that a round has made pass."""
    budget = max(_MOST_WEIGHTS_FOR_MARGIN * weight_bytes(*space.nodes), _FREE_WEIGHT_BYTES)
    left = space.weight_bytes - weight_bytes(*(node for node in space.nodes if node.name in plan))
    return replace(space, weight_bytes=min(budget, left))


def wider_plans(
    plan: KeptNodes, space: SearchSpace, tried: Sequence[Stretch], left_at_first: float
) -> Iterator[KeptNodes]:
    """Ever wider plans. The first leaves that share of the squared error; one that cannot is skipped."""
    stretches = [each for each in tried if each.squared_error and each.nodes[0].name not in plan]
    stretches.sort(key=lambda each: each.squared_error / max(each.weights, 1), reverse=True)
    kept: list[Stretch] = []
    whole = left = sum(each.squared_error for each in stretches)
    # Room for the last round, which keeps biases, normalisations and the nodes without weights.
    budget = (1 - _RESERVE) * space.weight_bytes
    for share_left in (*(left_at_first * _LEFT_BY_ROUND**at for at in range(_ROUNDS)), 0):
        while stretches and left > share_left * whole:
            if _weights_of([*kept, stretch := stretches.pop(0)]) <= budget:
                kept.append(stretch)
                left -= stretch.squared_error
        if left <= share_left * whole:
            yield _with_kept(plan, kept)
    plan = _with_kept(plan, kept)
    rest = sorted((node for node in space.nodes if node.name not in plan), key=weight_bytes)
    room, spent = space.weight_bytes - _weights_of(kept), itertools.accumulate(map(weight_bytes, rest))
    yield widened(
        plan,
        (it for it, total in zip(rest, spent, strict=True) if total <= room),
        "it has few weights or none",
    )


def _weights_of(stretches: Iterable[Stretch]) -> int:
    return weight_bytes(*(node for each in stretches for node in each.nodes))


def _with_kept(plan: KeptNodes, stretches: Iterable[Stretch]) -> KeptNodes:
    for each in stretches:
        plan = widened(
            plan, each.nodes, f"its segment alone gives a mean error of {each.squared_error**0.5:.1e}"
        )
    return plan


def stretches_of(space: SearchSpace) -> list[list[ir.Node]]:
    """Of about equal size, by nodes and by weights."""
    steps: list[list[ir.Node]] = []
    for node in space.nodes:  # a Neg rounds nothing, so those that shield a bias must not move the cuts
        if node.op_type == "Neg" and steps:
            steps[-1].append(node)
        else:
            steps.append([node])
    if len(steps) <= space.stretches:
        return steps
    total = sum(map(weight_bytes, space.nodes)) or 1
    ends = itertools.accumulate(weight_bytes(*step) / total + 1 / len(steps) for step in steps)
    groups = itertools.groupby(zip(ends, steps, strict=True), lambda pair: int(pair[0] / 2 * space.stretches))
    return [[node for _, step in group for node in step] for _, group in groups]
