"""The largest magnitude of every float32 tensor, in one pass over the samples.

Each tensor is reduced to one number right behind its producer, so the runtime frees it as early as
it would anyway. A subgraph hands its numbers out through one more output of the node that holds it.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from convert.data.samples import Sample
from convert.graph.editable import (
    Names,
    constant_of,
    from_editable,
    insert_after_definition,
    is_tensor_of,
    present,
    to_editable,
)
from convert.graph.store import StoredModel
from convert.results.generation import STEP, Generation
from convert.runtime.child.generation import FORCED
from convert.runtime.cpu import OWN_CPU
from convert.runtime.evaluate import evaluate
from convert.runtime.type_inference import with_types
from convert.system.arrays import Arrays

_NOT_REACHED = -1.0
_MOST_JOINED = 256
_SAME_VALUES = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
# These keep the order of magnitudes, so the peak of the result is the result for the peak.
_ODD_AND_RISING, _SCALING = ("Erf", "Tanh"), ("Div", "Mul")
_NEVER_NEGATIVE = ("Abs", "Exp", "HardSigmoid", "Relu", "Sigmoid", "Softmax", "Sqrt")


def scan(model: StoredModel, samples: Sequence[Sample]) -> tuple[list[Arrays], dict[str, float]]:
    """The outputs, and the peak of each computed tensor that is reached, by `with_types`' names."""
    probed = _Probed(model)
    outputs = evaluate(probed.model, samples)
    for each in outputs:
        probed.take(each)
    return outputs, probed.peaks


def scan_sequences(
    graphs: Mapping[str, StoredModel], name: str, rules: Generation, samples: Sequence[Sample]
) -> dict[str, float]:
    """The peaks of one graph over whole sequences: a single token can have activations far above the rest."""
    probed, steps = _Probed(graphs[name]), None if name == STEP else 1
    feeds = [each.feed | {FORCED: each.feed[FORCED][:steps]} for each in samples]
    OWN_CPU.generate({**graphs, name: probed.model}, rules, feeds, probed.take)
    return probed.peaks


class _Probed:
    """A model with one more output, which holds the peaks of a run."""

    def __init__(self, model: StoredModel) -> None:
        editable = to_editable(with_types(model))
        vector, self._measured = _Probes(Names(editable)).of_graph(editable.graph)
        editable.graph.outputs.append(vector)
        self.model, self._output = from_editable(editable, model.folder), vector.name or ""
        self._peaks = np.full(len(self._measured), _NOT_REACHED, np.float32)

    def take(self, outputs: Arrays) -> None:
        if self._output in outputs:
            self._peaks = np.fmax(self._peaks, outputs.pop(self._output)[0])

    @property
    def peaks(self) -> dict[str, float]:
        found = zip(self._measured, self._peaks, strict=True)
        return {name: float(peak) for name, peak in found if name and peak >= 0}


def _is_positive_number(value: ir.Value | None) -> bool:
    tensor = value and constant_of(value)
    is_inline = tensor is not None and not isinstance(tensor, ir.ExternalTensor)
    return bool(
        tensor and is_inline and tensor.size == 1 and len(tensor.shape) < 3 and tensor.numpy().item() > 0
    )


class _Probes:
    """Each method returns a vector of shape [1, N], and the name of the tensor behind each of its entries."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self._peaks: dict[ir.Value | None, ir.Value] = {}

    def of_graph(self, graph: ir.Graph) -> tuple[ir.Value, list[str]]:
        nodes = list(graph)
        values = [*graph.inputs, *(value for node in nodes for value in present(node.outputs))]
        floats = [
            value for value in values if is_tensor_of(value, ir.DataType.FLOAT) and constant_of(value) is None
        ]
        parts = [self._of_tensor(value) for value in floats]
        parts += [self._of_branches(node) for node in nodes if node.op_type == "If"]
        parts += [self._of_body(node, graph) for node in nodes if node.op_type in ("Loop", "Scan")]
        return self._joined(graph, [self._unreached(graph, [""]), *parts])  # never empty

    def _of_tensor(self, value: ir.Value) -> tuple[ir.Value, list[str]]:
        node = value.producer()
        source, op = (
            (node.inputs[0], node.op_type) if node and node.inputs and not node.domain else (None, "")
        )
        if node and source and source in self._peaks and source.graph is value.graph:
            if op in _SAME_VALUES:
                return self._peaks.setdefault(value, self._peaks[source]), [value.name or ""]
            if op in _ODD_AND_RISING or (op in _SCALING and _is_positive_number(node.inputs[1])):
                same = self.names.node(op, [self._peaks[source], *present(node.inputs[1:])], "probe")
                insert_after_definition(value, [same])
                return self._peaks.setdefault(value, same.outputs[0]), [value.name or ""]
        nodes = [high := self.names.node("ReduceMax", [value], "probe", keepdims=0)]
        if op not in _NEVER_NEGATIVE:  # a second reduction, because Abs would copy the whole tensor
            nodes.append(self.names.node("ReduceMin", [value], "probe", keepdims=0))
            nodes.append(self.names.node("Neg", nodes[-1].outputs, "probe"))
            nodes.append(self.names.node("Max", [*nodes[-1].outputs, *high.outputs], "probe"))
        nodes.append(self.names.node("Flatten", nodes[-1].outputs, "probe", axis=0))
        insert_after_definition(value, nodes)
        return self._peaks.setdefault(value, nodes[-1].outputs[0]), [value.name or ""]

    def _of_branches(self, node: ir.Node) -> tuple[ir.Value, list[str]]:
        then, otherwise = (node.attributes[name].as_graph() for name in ("then_branch", "else_branch"))
        first, second = self.of_graph(then), self.of_graph(otherwise)
        then.outputs.append(self._joined(then, [first, self._unreached(then, second[1])])[0])
        otherwise.outputs.append(self._joined(otherwise, [self._unreached(otherwise, first[1]), second])[0])
        return self._new_output(node), first[1] + second[1]

    def _of_body(self, node: ir.Node, graph: ir.Graph) -> tuple[ir.Value, list[str]]:
        body = node.attributes["body"].as_graph()
        vector, measured = self.of_graph(body)
        body.outputs.append(vector)
        for name in ("scan_output_axes", "scan_output_directions"):
            if name in node.attributes:
                node.attributes[name] = ir.AttrInt64s(name, [*node.attributes[name].as_ints(), 0])
        # One row an iteration, and one more for a loop that does not run.
        rows = self._append(graph, "Flatten", [self._new_output(node)], axis=2)
        rows = self._append(graph, "Concat", [rows, self._unreached(graph, measured)[0]], axis=0)
        return self._column_maxima(graph, rows), measured

    def _column_maxima(self, graph: ir.Graph, rows: ir.Value) -> ir.Value:
        # A global pool has no axes, which moved from an attribute to an input in opset 18.
        shape = self._append(graph, "Constant", [], value=ir.tensor(np.array([0, 1, -1], np.int64)))
        columns = self._append(graph, "Reshape", [self._append(graph, "Transpose", [rows]), shape])
        return self._append(graph, "Flatten", [self._append(graph, "GlobalMaxPool", [columns])], axis=0)

    def _new_output(self, node: ir.Node) -> ir.Value:
        node.resize_outputs(len(node.outputs) + 1)
        node.outputs[-1].name = self.names.fresh("probe")
        return node.outputs[-1]

    def _unreached(self, graph: ir.Graph, measured: list[str]) -> tuple[ir.Value, list[str]]:
        filler = np.full((1, len(measured)), _NOT_REACHED, np.float32)
        return self._append(graph, "Constant", [], value=ir.tensor(filler)), measured

    def _joined(self, graph: ir.Graph, parts: list[tuple[ir.Value, list[str]]]) -> tuple[ir.Value, list[str]]:
        if parts[_MOST_JOINED:]:  # the time to load a node grows with the square of its inputs
            parts = [
                self._joined(graph, parts[at : at + _MOST_JOINED])
                for at in range(0, len(parts), _MOST_JOINED)
            ]
        vector = self._append(graph, "Concat", [value for value, _ in parts], axis=1)
        measured = [name for _, names in parts for name in names]
        vector.dtype, vector.shape = ir.DataType.FLOAT, ir.Shape([1, len(measured)])
        return vector, measured

    def _append(
        self, graph: ir.Graph, op_type: str, inputs: list[ir.Value], **attributes: object
    ) -> ir.Value:
        node = self.names.node(op_type, inputs, "probe", **attributes)
        graph.append(node)
        return node.outputs[0]
