"""The precision that a graph computes in."""

import math
from collections.abc import Iterable

import onnx

from convert.graph.quantization import is_quantized
from convert.graph.walk import all_graphs, all_nodes, all_tensors, fed_inputs, subgraphs
from convert.precision import FP32, HALVES, INT8, Precision, coarsest

TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_READ_NO_VALUES = ("Shape", "Size")


def named_precision(model: onnx.ModelProto) -> Precision:
    """What a report calls the model. Everything else here is about its floats alone."""
    return INT8 if is_quantized(model.graph) else precision_of(model)


def precision_held(model: onnx.ModelProto) -> Precision:
    return coarsest(FP32, *halves_held(model))


def halves_held(model: onnx.ModelProto) -> list[Precision]:
    """Those that any value has, used or not. A type starts at an input, a tensor or an attribute."""
    bodies = [onnx.GraphProto(node=function.node) for function in model.functions]
    nodes = (node for graph in (model.graph, *bodies) for node in all_nodes(graph))
    types = {each.i for node in nodes for each in node.attribute if each.name in TYPE_ATTRIBUTES}
    types |= {tensor.data_type for tensor in all_tensors(model)}
    types |= {value.type.tensor_type.elem_type for graph in all_graphs(model.graph) for value in graph.input}
    return [each for each in HALVES if getattr(onnx.TensorProto, each.element_type) in types]


def precision_of(model: onnx.ModelProto) -> Precision:
    return coarsest(FP32, *output_precisions(model).values())


def output_precisions(model: onnx.ModelProto) -> dict[str, Precision]:
    """For each output, the coarsest that the inputs' values pass through on their way to it.

    A constant counts only where most of the weights that are used have its type.
    """
    graph = model.graph
    if precision_held(model) is FP32:
        return {value.name: FP32 for value in graph.output}
    functions = {(each.domain, each.name) for each in model.functions}
    in_functions = precision_held(onnx.ModelProto(functions=model.functions))
    stored = {tensor.name: tensor for tensor in graph.initializer}
    # What each value is held in, and for those that follow from the inputs, what they have passed through.
    passed = {value.name: _coarsest_of([value.type.tensor_type.elem_type]) for value in fed_inputs(graph)}
    held = passed | {name: _coarsest_of([tensor.data_type]) for name, tensor in stored.items()}
    for node in graph.node:
        reads = _reads(node)
        own = in_functions if (node.domain, node.op_type) in functions else _made_by(node)
        kept = reads[1:] if node.op_type == "CastLike" else [] if node.op_type == "Cast" else reads
        results = list(filter(None, node.output))
        held |= dict.fromkeys(results, own := coarsest(own, *(held.get(name, FP32) for name in kept)))
        if before := [passed[name] for name in reads if name in passed]:
            passed |= dict.fromkeys(results, coarsest(own, *before))
        if node.op_type == "Constant":
            stored |= dict(zip(results, (each.t for each in node.attribute), strict=False))
    weights = _of_most_weights(graph, stored)
    return {
        value.name: coarsest(weights, passed.get(value.name) or held.get(value.name, FP32))
        for value in graph.output
    }


def _of_most_weights(graph: onnx.GraphProto, stored: dict[str, onnx.TensorProto]) -> Precision:
    used = {value.name for value in graph.output}
    for node in reversed(graph.node):
        used.update(_reads(node) if used.intersection(node.output) else ())
    by_type, counts = _by_type(), dict.fromkeys((FP32, *HALVES), 0)
    for tensor in (stored[name] for name in used & stored.keys() if stored[name].data_type in by_type):
        counts[by_type[tensor.data_type]] += math.prod(tensor.dims) if max(tensor.dims, default=1) > 1 else 0
    return max(counts, key=lambda each: counts[each])


def _made_by(node: onnx.NodeProto) -> Precision:
    if any(subgraphs(node)):
        return precision_held(onnx.ModelProto(graph=onnx.GraphProto(node=[node])))
    types = {each.i if each.name in TYPE_ATTRIBUTES else each.t.data_type for each in node.attribute} - {0}
    return _coarsest_of(types) if types else FP32


def _reads(node: onnx.NodeProto) -> list[str]:
    inner = [each for graph in subgraphs(node) for each in all_nodes(graph)]
    return (
        []
        if node.op_type in _READ_NO_VALUES
        else [name for each in (node, *inner) for name in each.input if name]
    )


def _coarsest_of(types: Iterable[int]) -> Precision:
    return coarsest(FP32, *filter(None, map(_by_type().get, types)))


def _by_type() -> dict[int, Precision]:
    return {getattr(onnx.TensorProto, each.element_type): each for each in (FP32, *HALVES)}
