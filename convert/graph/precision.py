"""The precision that a graph computes in."""

import onnx

from convert.graph.walk import all_graphs, all_nodes, all_tensors
from convert.precision import FP32, PRECISIONS, Precision, coarsest

TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def precision_of(model: onnx.ModelProto) -> Precision:
    """The coarsest that any value can have. A type starts at an input, a tensor or a type attribute."""
    bodies = [onnx.GraphProto(node=function.node) for function in model.functions]
    nodes = (node for graph in (model.graph, *bodies) for node in all_nodes(graph))
    types = {each.i for node in nodes for each in node.attribute if each.name in TYPE_ATTRIBUTES}
    types |= {tensor.data_type for tensor in all_tensors(model)}
    types |= {value.type.tensor_type.elem_type for graph in all_graphs(model.graph) for value in graph.input}
    found = (each for each in PRECISIONS.values() if getattr(onnx.TensorProto, each.element_type) in types)
    return coarsest(FP32, *found)
