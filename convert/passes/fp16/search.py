"""Widens the FP32 region when the rules were not enough.

Each round compares every tensor before and after conversion on the worst sample, and keeps the nodes
at which the error grows most, with the nodes that feed them: a cancellation shows at a subtraction,
but its digits were lost earlier.
"""

import math
from collections.abc import Mapping
from contextlib import closing

import onnx_ir as ir

from convert.arrays import Arrays
from convert.graph.editable import present, reads_of, subgraphs_of
from convert.graph.store import StoredModel
from convert.parity.difference import difference, scale_of
from convert.parity.selections import GIVEN, steered, with_choices
from convert.parity.tensors import TensorDump, tensors_of
from convert.parity.typed import typed
from convert.passes.fp16.facts import Facts, producers, weight_bytes
from convert.passes.fp16.plan import Plan, kept_node

ROUNDS = 6
_GROWTH = 4  # times as many nodes in each round
# Past this share of the weights the result is no FP16 model, and a pass would be a false one.
MAX_WEIGHT_SHARE = 0.5
_FREE_WEIGHT_BYTES = 64 << 10


def widened(facts: Facts, plan: Plan, errors: Mapping[str, float], round_: int, weight_share: float) -> Plan:
    """The plan with more nodes kept, up to that share of the weights; the same plan when no more may be."""

    def error_of(values: list[ir.Value]) -> float:
        return max((errors.get(value.name or "", 0.0) for value in values), default=0.0)

    gains = {node: error_of(present(node.outputs)) - error_of(reads_of(node)) for node in facts.model.graph}
    float_nodes = set(facts.nodes)
    spent = sum(
        weight_bytes(node) for node in facts.nodes if node.name in plan and plan[node.name].reason == "search"
    )
    budget = max(_FREE_WEIGHT_BYTES, weight_share * sum(map(weight_bytes, facts.nodes))) - spent
    wider = dict(plan)
    picks = _GROWTH**round_
    for suspect in sorted((node for node in gains if gains[node] > 0), key=gains.__getitem__, reverse=True):
        size = len(wider)
        for node in _with_feeders(suspect, depth=round_ + 1):
            if node in float_nodes and node.name not in wider and weight_bytes(node) <= max(budget, 0):
                budget -= weight_bytes(node)
                wider[node.name or ""] = kept_node(
                    node, "search", f"the error grew by {gains[suspect]:.1e} at {suspect.name}"
                )
        picks -= len(wider) > size
        if not picks:
            break
    return wider


def tensor_errors(before: StoredModel, after: StoredModel, feed: Arrays) -> dict[str, float]:
    """The relative error of each tensor, capped at 1. Both models must be typed."""
    errors = {}
    with closing(TensorDump(tensors_of(before, feed), before.folder)) as want:
        # With the same choices at each TopK, so that the rows behind it can be compared at all.
        choices = [node.output[1] for node in before.proto.graph.node if node.op_type == "TopK"]
        given = {GIVEN + name: want[name] for name in choices if name in want}
        if given and (guided := steered(after, given)):
            after, feed = typed(guided.model), with_choices(feed, given, guided)
        for name, got in tensors_of(after, feed):
            if name in want:
                twin = want[name]
                gap = difference(got, twin, scale_of(twin)) if got.shape == twin.shape else None
                errors[name] = (
                    min(gap.relative, 1.0)
                    if gap and not gap.non_finite and math.isfinite(gap.relative)
                    else 1.0
                )
    return errors


def _with_feeders(node: ir.Node, depth: int) -> list[ir.Node]:
    found = dict.fromkeys([node])
    for _ in range(depth):
        found |= dict.fromkeys(
            feeder for member in found for value in reads_of(member) for feeder in producers(value)
        )
    return [
        *found,
        *(inner for member in found for graph in subgraphs_of(member) for inner in graph.all_nodes()),
    ]
