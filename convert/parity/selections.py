"""Near-ties at a TopK's cut-off.

Of two candidates with nearly equal scores, rounding decides which one is the last to be taken, and all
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
from convert.parity.difference import difference, scale_of
from convert.parity.traits import Traits
from convert.results.parity import NearTie
from convert.runtime.cpu import Cpu
from convert.runtime.evaluate import evaluate
from convert.runtime.type_inference import with_types
from convert.system.arrays import Arrays
from convert.tasks.task import ANY_LENGTH

# A sample's selections are arrays with these prefixes, each before the name of a TopK's indices.
SCORES, GIVEN = "scores/", "indices/"
# Gives the scores and the indices of each of a framework's top-k calls, in turn.
TopKCalls = Callable[[Arrays], list[np.ndarray]]


@dataclass(frozen=True)
class ForcedTopK:
    """A model that takes each TopK's indices as an input, and returns its own as one more output."""

    model: StoredModel
    axes: dict[str, int]


def selections_of(
    model: StoredModel,
    traits: Traits,
    samples: Sequence[Sample],
    cpu: Cpu,
    own_calls: TopKCalls | None = None,
) -> list[Arrays]:
    """The framework's own, where its calls can be paired with the model's nodes; else the model's."""
    if not traits.ranked:
        return []
    editable = to_editable(with_types(model, cpu))
    nodes = [node for node in _top_ks(editable) if ANY_LENGTH not in traits.ranked.get(_key(node), ())]
    if not nodes:
        return []
    watched: dict[str, ir.Value] = {}
    for node in nodes:
        watched |= {SCORES + _key(node): present(node.inputs)[0], GIVEN + _key(node): node.outputs[1]}
    editable.graph.outputs.extend(set(watched.values()) - set(editable.graph.outputs))
    selections = []
    for sample, outputs in zip(
        samples, evaluate(from_editable(editable, model.folder), samples, cpu), strict=True
    ):
        own = [outputs[value.name or ""] for value in watched.values()]
        theirs = own_calls(sample.feed) if own_calls else []
        are_paired = [array.shape for array in own] == [array.shape for array in theirs]
        selections.append(dict(zip(watched, theirs if are_paired else own, strict=True)))
    return selections


def with_forced_top_k(model: StoredModel, given: Collection[str], cpu: Cpu) -> ForcedTopK | None:
    """None when the model has none of these selections."""
    editable = to_editable(with_types(model, cpu))
    graph, names, axes = editable.graph, Names(editable), {}
    for node in _top_ks(editable):
        if GIVEN + (key := _key(node)) not in given or opset_of(model.proto) < 11:
            continue
        axes[key] = node.attributes.get_int("axis", -1)
        port = ir.Value(name=GIVEN + key, type=ir.TensorType(ir.DataType.INT64), shape=node.outputs[1].shape)
        values = names.node("GatherElements", [present(node.inputs)[0], port], "forced", axis=axes[key])
        indices = names.node("Identity", [port], "forced")
        graph.inputs.append(port)
        graph.insert_after(node, [values, indices])
        for old, new in zip(node.outputs, (*values.outputs, *indices.outputs), strict=True):
            new.type, new.shape = old.type, old.shape
            old.name, new.name = new.name, old.name
            ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)
        node.outputs[1].name = _own(key)
        graph.outputs.append(node.outputs[1])
    return ForcedTopK(from_editable(editable, model.folder), axes) if axes else None


def with_choices(feed: Arrays, selections: Arrays, model: ForcedTopK) -> Arrays:
    return feed | {GIVEN + key: selections[GIVEN + key] for key in model.axes}


def take_near_ties(
    model: ForcedTopK, outputs: Sequence[Arrays], selections: Sequence[Arrays]
) -> list[NearTie]:
    """Takes the model's own choices out of its outputs, and measures them."""
    ties = []
    for key, axis in model.axes.items():
        shares, errors = [], []
        for arrays, selection in zip(outputs, selections, strict=True):
            scores, choices = selection[SCORES + key], (arrays.pop(_own(key)), selection[GIVEN + key])
            got, want = (np.sort(np.take_along_axis(scores, each, axis), axis) for each in choices)
            gap = difference(got, want, scale_of(scores))
            errors.append(np.inf if gap.non_finite else gap.relative)
            both = np.sort(np.concatenate(choices, axis), axis)
            shares.append(np.count_nonzero(np.diff(both, axis=axis) == 0) / max(1, want.size))
        ties.append(NearTie(key, float(min(shares)), float(max(errors))))
    return ties


def _top_ks(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph if node.op_type == "TopK" and len(present(node.outputs)) == 2]


def _key(node: ir.Node) -> str:
    return node.outputs[1].name or ""


def _own(key: str) -> str:
    return f"own/{key}"
