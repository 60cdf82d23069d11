"""Near-ties at a TopK's cut-off.

Of two candidates with nearly equal scores, rounding decides which one is the last to be taken, and all
that follows differs by any amount. So two things are checked in its place: that what the model chose is
as good as the reference's choice, by the reference's scores; and that it gives the reference's outputs
when it is handed the reference's choice.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from convert.graph.editable import Names, from_editable, present, to_editable
from convert.graph.store import StoredModel
from convert.graph.walk import opset_of
from convert.parity.difference import difference, scale_of
from convert.parity.traits import ANY_LENGTH, Traits
from convert.results.parity import NearTie
from convert.runtime.evaluate import evaluate
from convert.runtime.type_inference import typed
from convert.sources.source import Sample, Source
from convert.system.arrays import Arrays

# A sample's selections are arrays with these prefixes, each before the name of a TopK's indices.
SCORES, GIVEN = "scores/", "indices/"


@dataclass(frozen=True)
class Steered:
    """A model that takes each TopK's indices as an input, and returns its own as one more output."""

    model: StoredModel
    axes: dict[str, int]


def selections_of(
    model: StoredModel, traits: Traits, samples: Sequence[Sample], source: Source | None = None
) -> list[Arrays]:
    """The framework's own, where its calls can be paired with the model's nodes; else the model's."""
    if not traits.ranked:
        return []
    editable = to_editable(typed(model))
    nodes = [node for node in _top_ks(editable) if ANY_LENGTH not in traits.ranked.get(_key(node), ())]
    if not nodes:
        return []
    watched: dict[str, ir.Value] = {}
    for node in nodes:
        watched |= {SCORES + _key(node): present(node.inputs)[0], GIVEN + _key(node): node.outputs[1]}
    editable.graph.outputs.extend(set(watched.values()) - set(editable.graph.outputs))
    selections = []
    for sample, outputs in zip(
        samples, evaluate(from_editable(editable, model.folder), samples), strict=True
    ):
        own = [outputs[value.name or ""] for value in watched.values()]
        theirs = source.selections(sample.feed) if source else []
        are_paired = [array.shape for array in own] == [array.shape for array in theirs]
        selections.append(dict(zip(watched, theirs if are_paired else own, strict=True)))
    return selections


def steered(model: StoredModel, given: Collection[str]) -> Steered | None:
    """None when the model has none of these selections."""
    editable = to_editable(typed(model))
    graph, names, axes = editable.graph, Names(editable), {}
    for node in _top_ks(editable):
        if GIVEN + (key := _key(node)) not in given or opset_of(model.proto) < 11:
            continue
        axes[key] = node.attributes.get_int("axis", -1)
        port = ir.Value(name=GIVEN + key, type=ir.TensorType(ir.DataType.INT64), shape=node.outputs[1].shape)
        values = names.node("GatherElements", [present(node.inputs)[0], port], "steered", axis=axes[key])
        indices = names.node("Identity", [port], "steered")
        graph.inputs.append(port)
        graph.insert_after(node, [values, indices])
        for old, new in zip(node.outputs, (*values.outputs, *indices.outputs), strict=True):
            new.type, new.shape = old.type, old.shape
            old.name, new.name = new.name, old.name
            ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)
        node.outputs[1].name = _own(key)
        graph.outputs.append(node.outputs[1])
    return Steered(from_editable(editable, model.folder), axes) if axes else None


def with_choices(feed: Arrays, selections: Arrays, model: Steered) -> Arrays:
    return feed | {GIVEN + key: selections[GIVEN + key] for key in model.axes}


def take_near_ties(model: Steered, outputs: Sequence[Arrays], selections: Sequence[Arrays]) -> list[NearTie]:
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
