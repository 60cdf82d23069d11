"""Near-ties at a choice: a TopK, an ArgMax or a threshold.

Of two candidates with nearly equal scores, rounding decides which one is taken, and all
that follows differs by any amount. So two things are checked in its place: that what the model chose is
as good as the reference's choice, by the reference's scores; and that it gives the reference's outputs
when it is handed the reference's choice.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from convert.data.samples import Sample
from convert.graph.editable import Names, from_editable, present, to_editable
from convert.graph.store import StoredModel
from convert.graph.walk import opset_of
from convert.parity.agreement import tie_scale
from convert.parity.choices import THRESHOLDS, choices_in
from convert.parity.difference import difference, scale_of
from convert.parity.masks import as_infinite, mask_level
from convert.parity.traits import Traits
from convert.results.parity import NearTie
from convert.runtime.cpu import Cpu
from convert.runtime.evaluate import evaluate
from convert.runtime.type_inference import with_types
from convert.system.arrays import Arrays
from convert.tasks.task import ANY_LENGTH

# A sample's selections are arrays with these prefixes, each before the name of a choice's tensor.
SCORES, THRESHOLD, RANKING, LABELS = "scores/", "threshold/", "indices/", "labels/"
# Gives the scores and the indices of each of a framework's top-k calls, in turn.
TopKCalls = Callable[[Arrays], list[np.ndarray]]


@dataclass(frozen=True)
class ForcedModel:
    """A model that takes each choice as an input, and returns its own as one more output."""

    model: StoredModel
    nodes: dict[str, ir.Node]  # by the key of the reference's choice


def selections_of(
    model: StoredModel,
    traits: Traits,
    samples: Sequence[Sample],
    cpu: Cpu,
    own_calls: TopKCalls | None = None,
) -> list[Arrays]:
    """The framework's own top-k calls, where they can be paired with the model's nodes; else the model's."""
    if not traits.chooses:
        return []
    editable = to_editable(with_types(model, cpu))
    watched: dict[str, ir.Value] = {}
    top_ks = []
    for node in choices_in(editable.graph):
        name, inputs = _chosen(node).name or "", present(node.inputs)
        if ANY_LENGTH not in traits.ranked.get(name, ()) and name not in traits.constant:
            watched |= {SCORES + name: inputs[0], _key(node): _chosen(node)}
            watched |= {THRESHOLD + name: inputs[1]} if node.op_type in THRESHOLDS else {}
            top_ks += [SCORES + name, _key(node)] * (node.op_type == "TopK")
    if not watched:
        return []
    editable.graph.outputs.extend(set(watched.values()) - set(editable.graph.outputs))
    selections = []
    for sample, outputs in zip(
        samples, evaluate(from_editable(editable, model.folder), samples, cpu), strict=True
    ):
        own = {key: outputs[value.name or ""] for key, value in watched.items()}
        theirs = own_calls(sample.feed) if own_calls and top_ks else []
        are_paired = [own[key].shape for key in top_ks] == [array.shape for array in theirs]
        selections.append(own | dict(zip(top_ks, theirs, strict=True)) if are_paired else own)
    return selections


def without_rankings(selections: Sequence[Arrays]) -> list[Arrays]:
    return [{key: each[key] for key in each if not key.startswith(RANKING)} for each in selections]


def with_forced_choices(model: StoredModel, given: Collection[str], cpu: Cpu) -> ForcedModel | None:
    """None when the model has none of these choices."""
    editable = to_editable(with_types(model, cpu))
    graph, names = editable.graph, Names(editable)
    nodes = _paired(choices_in(graph), given) if opset_of(model.proto) >= 11 else {}
    for key, node in nodes.items():
        own = _chosen(node)
        graph.inputs.append(port := ir.Value(name=key, type=own.type, shape=own.shape))
        forced = [names.node("Identity", [port], "forced")]
        if node.op_type == "TopK":
            scores, axis = present(node.inputs)[0], node.attributes.get_int("axis", -1)
            forced.insert(0, names.node("GatherElements", [scores, port], "forced", axis=axis))
        graph.insert_after(node, forced)
        for old, new in zip(node.outputs, (each.outputs[0] for each in forced), strict=True):
            new.type, new.shape = old.type, old.shape
            old.name, new.name = new.name, old.name
            ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)
        own.name = f"own/{key}"
        graph.outputs.append(own)
    return ForcedModel(from_editable(editable, model.folder), nodes) if nodes else None


def with_choices(feed: Arrays, selections: Arrays, model: ForcedModel) -> Arrays:
    return feed | {key: selections[key] for key in model.nodes}


def take_near_ties(
    model: ForcedModel, outputs: Sequence[Arrays], selections: Sequence[Arrays]
) -> list[NearTie]:
    """Takes the model's own choices out of its outputs, and measures them by the reference's scores."""
    ties = []
    for key, node in model.nodes.items():
        name = key.partition("/")[2]
        level = mask_level([each[SCORES + name] for each in selections])
        found = [
            _loss(node, arrays.pop(f"own/{key}"), each[key], as_infinite(each[SCORES + name], level))
            if node.op_type not in THRESHOLDS
            else _crossing(arrays.pop(f"own/{key}"), each[key], each[SCORES + name], each[THRESHOLD + name])
            for arrays, each in zip(outputs, selections, strict=True)
        ]
        shares, losses, scales = zip(*found, strict=True)
        ties.append(NearTie(name, float(min(shares)), max(losses) / max(*scales, 1e-30)))
    return ties


def _loss(
    node: ir.Node, own: np.ndarray, given: np.ndarray, scores: np.ndarray
) -> tuple[float, float, float]:
    """The share of equal choices, how far the scores of the others are apart, and the scale of that."""
    axis = node.attributes.get_int("axis", -1 if node.op_type == "TopK" else 0)
    choices = [each if each.ndim == scores.ndim else np.expand_dims(each, axis) for each in (own, given)]
    got, want = (np.take_along_axis(scores, each, axis) for each in choices)
    if not node.attributes.get_int("sorted", 1):
        got, want = np.sort(got, axis), np.sort(want, axis)
    gap, both = difference(got, want, 1), np.sort(np.concatenate(choices, axis), axis)
    share = np.count_nonzero(np.diff(both, axis=axis) == 0) / max(1, want.size)
    return share, np.inf if gap.non_finite else gap.absolute, tie_scale(scores, axis)


def _crossing(
    own: np.ndarray, given: np.ndarray, scores: np.ndarray, threshold: np.ndarray
) -> tuple[float, float, float]:
    differs, distances = own.reshape(given.shape) != given, np.abs(scores.astype(np.float64) - threshold)
    loss = np.nan_to_num(distances, nan=np.inf).max(initial=0, where=differs)
    return 1 - differs.mean(), float(loss), min(scale_of(scores), scale_of(distances)) or scale_of(threshold)


def _paired(nodes: Sequence[ir.Node], given: Collection[str]) -> dict[str, ir.Node]:
    """By name or, where another tool has named the tensors, by their order."""
    paired: dict[str, ir.Node] = {}
    for prefix in (RANKING, LABELS):
        own = {_key(node): node for node in nodes if _key(node).startswith(prefix)}
        keys = [key for key in given if key.startswith(prefix)]
        by_order = dict(zip(keys, own.values(), strict=True)) if len(keys) == len(own) else {}
        by_name = {key: own[key] for key in keys if key in own}
        paired |= by_name if len(by_name) >= len(by_order) else by_order
    return {
        key: node
        for key, node in paired.items()
        if (node.op_type in THRESHOLDS) == (THRESHOLD + key.partition("/")[2] in given)
    }


def _chosen(node: ir.Node) -> ir.Value:
    return node.outputs[-1]


def _key(node: ir.Node) -> str:
    return f"{RANKING if node.op_type == 'TopK' else LABELS}{_chosen(node).name}"
