"""A model in which every value has a unique name and, where anything can tell, a type."""

import re

import onnx
from onnx import TensorProto

from convert.graph.editable import from_editable, to_editable, with_inferred_types
from convert.graph.store import StoredModel
from convert.graph.walk import subgraphs
from convert.runtime.cpu import OWN_CPU, Cpu


def with_types(model: StoredModel, cpu: Cpu = OWN_CPU) -> StoredModel:
    model = model.with_proto(with_inferred_types(model.proto))
    graph = model.proto.graph
    known = {value.name for value in (*graph.value_info, *graph.output) if _has_type(value)}
    if unknown := [name for node in graph.node for name in node.output if name and name not in known]:
        graph.value_info.extend(_runtime_types(model, unknown, cpu))
        model = model.with_proto(with_inferred_types(model.proto))
    return model if _is_in_order(model.proto.graph) else from_editable(to_editable(model), model.folder)


def _is_in_order(graph: onnx.GraphProto) -> bool:
    """Whether `to_editable` would leave it as it is, which is far quicker to tell than to do."""
    names, made = {""}, {"", *(each.name for each in (*graph.input, *graph.initializer))}
    for node in graph.node:
        outputs = list(filter(None, node.output))
        if (
            node.name in names
            or not made.issuperset(node.input)
            or not made.isdisjoint(outputs)
            or any(subgraphs(node))
        ):
            return False
        names.add(node.name)
        made.update(outputs)
    return True


def _runtime_types(model: StoredModel, names: list[str], cpu: Cpu) -> list[onnx.ValueInfoProto]:
    """The types and shapes of tensors that only the runtime can infer: those behind its own operators."""
    probe = model.copy()
    probe.proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    ports = cpu.output_types(probe)
    # The runtime gives an empty list for an unknown shape, as for a scalar.
    return [
        onnx.helper.make_tensor_value_info(name, TensorProto.DataType.Value(match[1].upper()), shape or None)
        for name, (kind, shape) in ((name, ports[name]) for name in names)
        if (match := re.fullmatch(r"tensor\((\w+)\)", kind))
    ]


def _has_type(value: onnx.ValueInfoProto) -> bool:
    kind = value.type.WhichOneof("value")
    return kind is not None and (kind != "tensor_type" or bool(value.type.tensor_type.elem_type))
