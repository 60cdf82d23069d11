"""A model as a row of smaller ones, each of which hands its tensors to the next."""

import itertools
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from convert.graph.editable import present, reads_of
from convert.graph.store import StoredModel


class Cutter:
    def __init__(self, model: StoredModel, graph: ir.Graph) -> None:
        """The model must be typed and sorted, and `graph` is its editable one."""
        self._model, self._nodes = model, list(graph)
        self._made_at = {value: at for at, node in enumerate(self._nodes) for value in present(node.outputs)}
        self._reads = [[each for each in reads_of(node) if each.graph is graph] for node in self._nodes]
        self._last_read = {value: at for at, values in enumerate(self._reads) for value in values}
        self._last_read |= dict.fromkeys(graph.outputs, len(self._nodes))
        # Only a tensor can leave a session.
        others = (it for it in self._made_at if not isinstance(it.type, ir.TensorType))
        self._closed = {
            at for it in others for at in range(self._made_at[it] + 1, self._last_read.get(it, 0) + 1)
        }

    def can_cut(self, start: int) -> bool:
        """Before the node at this position."""
        return start not in self._closed

    def alive(self, start: int) -> frozenset[str]:
        """The tensors that the nodes from this position on, or the caller, still need."""
        return frozenset(value.name or "" for value, last in self._last_read.items() if last >= start)

    def pieces(self, starts: Sequence[int]) -> list[StoredModel]:
        whole, pieces = self._model.proto, []
        weights = {tensor.name: tensor for tensor in whole.graph.initializer}
        for start, end in itertools.pairwise([*starts, len(self._nodes)]):
            proto = onnx.ModelProto(ir_version=whole.ir_version, opset_import=whole.opset_import)
            made = [value for node in self._nodes[start:end] for value in present(node.outputs)]
            read = dict.fromkeys(itertools.chain(*self._reads[start:end]))
            given = [value for value in read if self._made_at.get(value, -1) < start]
            proto.graph.name = "piece"
            proto.graph.node.extend(whole.graph.node[start:end])
            for node in proto.graph.node:  # the runtime's fusions crash on a bias that is named as empty
                while node.input[2:] and not node.input[-1]:
                    node.input.pop()
            proto.graph.initializer.extend(weights[it.name] for it in given if it.name in weights)
            proto.graph.input.extend(_described(it) for it in given if it.name not in weights)
            for value in (it for it in made if it.type):
                (
                    proto.graph.output if self._last_read.get(value, 0) >= end else proto.graph.value_info
                ).append(_described(value))
            pieces.append(self._model.with_proto(proto))
        return pieces if starts[1:] else [self._model]


def _described(value: ir.Value) -> onnx.ValueInfoProto:
    """Without its shape, which ONNX can infer wrongly."""
    described = ir.serde.serialize_value(value)
    if described.type.HasField("tensor_type"):
        described.type.tensor_type.ClearField("shape")
    return described
