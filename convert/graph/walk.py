"""Iteration over a model's graphs, nodes and tensors, nested ones included."""

from collections.abc import Iterator

import onnx

STANDARD_DOMAINS = ("", "ai.onnx")
RANDOM_OPERATORS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            yield attribute.g
        elif attribute.type == onnx.AttributeProto.GRAPHS:
            yield from attribute.graphs


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for subgraph in subgraphs(node) if node.attribute else ():
            yield from all_graphs(subgraph)


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Each node, followed by the nodes of its subgraphs."""
    for node in graph.node:
        yield node
        for subgraph in subgraphs(node) if node.attribute else ():
            yield from all_nodes(subgraph)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every stored tensor: initializers, sparse ones' parts, and attributes, in functions too."""
    function_nodes = [node for function in model.functions for node in function.node]
    roots = [model.graph, *(graph for node in function_nodes for graph in subgraphs(node))]
    graphs = [graph for root in roots for graph in all_graphs(root)]
    for graph in graphs:
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
    for node in (*function_nodes, *(node for graph in graphs for node in graph.node)):
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            elif attribute.HasField("sparse_tensor"):
                yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
            yield from attribute.tensors


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs that a caller must supply: old files list their weights as inputs too."""
    stored = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in stored]


def opset_of(model: onnx.ModelProto) -> int:
    """The version of the standard domain, or 0 for a model that does not import it."""
    return next((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), 0)


def is_sorted(graph: onnx.GraphProto) -> bool:
    """Whether every node stands behind those whose outputs it reads, in subgraphs too."""
    later = {name for node in graph.node for name in node.output if name}
    for node in graph.node:
        inner = list(subgraphs(node))
        readers = (node, *(each for subgraph in inner for each in all_nodes(subgraph)))
        if any(later.intersection(each.input) for each in readers) or not all(map(is_sorted, inner)):
            return False
        later.difference_update(node.output)
    return True
