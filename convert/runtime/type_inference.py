"""A model in which every value has a unique name and, where anything can tell, a type."""

import onnx
from onnx import TensorProto

from convert.graph.editable import from_editable, to_editable, with_inferred_types
from convert.graph.store import StoredModel
from convert.graph.walk import all_graphs, all_nodes, all_tensors
from convert.runtime.cpu import runtime_types


def typed(model: StoredModel) -> StoredModel:
    model = model.with_proto(with_inferred_types(model.proto))
    graph = model.proto.graph
    known = {value.name for value in (*graph.value_info, *graph.output) if _has_type(value)}
    if unknown := [name for node in graph.node for name in node.output if name and name not in known]:
        graph.value_info.extend(runtime_types(model, unknown))
        model = model.with_proto(with_inferred_types(model.proto))
    return from_editable(to_editable(model), model.folder)


def uses_fp16(model: onnx.ModelProto) -> bool:
    """Whether any half-precision value can arise: it must start at an input, a tensor or a type attribute."""
    half = TensorProto.FLOAT16
    bodies = [onnx.GraphProto(node=function.node) for function in model.functions]
    attributes = (
        attribute
        for graph in (model.graph, *bodies)
        for node in all_nodes(graph)
        for attribute in node.attribute
    )
    return (
        any(tensor.data_type == half for tensor in all_tensors(model))
        or any(
            value.type.tensor_type.elem_type == half
            for graph in all_graphs(model.graph)
            for value in graph.input
        )
        or any(attribute.name in TYPE_ATTRIBUTES and attribute.i == half for attribute in attributes)
    )


TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def _has_type(value: onnx.ValueInfoProto) -> bool:
    kind = value.type.WhichOneof("value")
    return kind is not None and (kind != "tensor_type" or bool(value.type.tensor_type.elem_type))
