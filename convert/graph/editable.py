"""A stored model as an onnx_ir model, for the stages that edit graphs. Never imported by the audit."""

import functools
import itertools
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import onnx.inliner
import onnx_ir as ir

from convert.graph.store import StoredModel, append_bytes, is_large

MOVES_VALUES = frozenset(
    {
        *("Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Pad"),
        *("Reshape", "Slice", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
    }
)


@functools.cache
def schema_of(op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None


def with_inferred_types(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with local functions inlined, and the type of every value that ONNX can infer."""
    if proto.functions:
        proto = onnx.inliner.inline_local_functions(proto, convert_version=True)
    return onnx.shape_inference.infer_shapes(proto, data_prop=True)


def to_editable(model: StoredModel) -> ir.Model:
    """Sorted, and with a name for each node and value that is unique across subgraphs too.

    The same proto always gets the same names, so what is measured on one copy applies to another.
    """
    editable = ir.from_proto(model.proto)
    editable.graph.sort()
    names = Names(editable)
    seen: set[str | None] = set()
    for value in _values(editable):
        if value.name and value.name in seen:
            value.name = names.fresh(value.name)
        seen.add(value.name)
    seen = {None, ""}
    for node in editable.graph.all_nodes():
        if node.name in seen:
            node.name = names.fresh(node.name or node.op_type)
        seen.add(node.name)
    return editable


def from_editable(editable: ir.Model, folder: Path) -> StoredModel:
    return StoredModel(ir.to_proto(editable), folder)


class Names:
    """Makes nodes and names that clash with nothing in a model."""

    def __init__(self, model: ir.Model) -> None:
        self._taken = {value.name for value in _values(model)} | {
            node.name for node in model.graph.all_nodes()
        }
        self._suffixes: dict[str, Iterator[int]] = {}

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            name = f"{wanted}_{next(self._suffixes.setdefault(wanted, itertools.count(1)))}"
        self._taken.add(name)
        return name

    def node(self, op_type: str, inputs: Sequence[ir.Value], output: str, **attributes: Any) -> ir.Node:
        result = ir.Value(name=self.fresh(output))
        return ir.node(op_type, inputs, attributes, outputs=[result], name=self.fresh(f"{op_type}_{output}"))

    def cast(self, value: ir.Value, dtype: ir.DataType, output: str) -> ir.Node:
        node = self.node("Cast", [value], output, to=int(dtype))
        node.outputs[0].dtype, node.outputs[0].shape = dtype, value.shape
        return node


def insert_after_definition(value: ir.Value, nodes: Sequence[ir.Node]) -> None:
    """Put nodes that read `value` right behind its producer, or at the top of its graph."""
    graph = value.graph
    assert isinstance(graph, ir.Graph)
    if (producer := value.producer()) is not None:
        graph.insert_after(producer, nodes)
    elif len(graph):
        graph.insert_before(graph[0], nodes)
    else:
        graph.extend(nodes)


def subgraphs_of(node: ir.Node) -> list[ir.Graph]:
    return [
        attribute.as_graph()
        for attribute in node.attributes.values()
        if attribute.type == ir.AttributeType.GRAPH
    ]


def present(values: Iterable[ir.Value | None]) -> list[ir.Value]:
    """Without the optional inputs and outputs that a node leaves out."""
    return [value for value in values if value is not None and value.name]


def readers_past(value: ir.Value, operators: Container[str]) -> list[ir.Node]:
    """The nodes that read it, directly or through any of those operators."""
    readers = list(value.consumers())
    for reader in readers:
        readers += reader.outputs[0].consumers() if reader.op_type in operators else ()
    return readers


def reads_of(node: ir.Node) -> list[ir.Value]:
    """A node's inputs, and all that its subgraphs read."""
    values = present(node.inputs)
    for graph in subgraphs_of(node):
        values += [value for inner in graph for value in reads_of(inner)]
        values += list(graph.outputs)
    return values


def is_tensor_of(value: ir.Value, dtype: ir.DataType) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype == dtype


def constant_of(value: ir.Value) -> ir.TensorProtocol | None:
    """The tensor behind an initializer or a Constant node."""
    producer = value.producer()
    if producer is not None and (producer.op_type != "Constant" or "sparse_value" in producer.attributes):
        return None
    return None if value.is_graph_input() else ir.convenience.get_const_tensor(value)


def read_array(tensor: ir.TensorProtocol, folder: Path) -> np.ndarray:
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor.numpy()
    shape = tensor.shape.numpy()
    return np.memmap(folder / tensor.location, tensor.dtype.numpy(), "r", tensor.offset or 0, shape)


def write_array(array: np.ndarray, name: str, file: BinaryIO) -> ir.TensorProtocol:
    """A tensor for a stored model: inline when small, else appended to the weights file."""
    tensor = ir.Tensor(np.asarray(array), name=name)
    if not is_large(array.nbytes, tensor.dtype):
        return tensor
    offset, length = append_bytes(file, np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return ir.ExternalTensor(
        Path(file.name).name, offset, length, tensor.dtype, shape=tensor.shape, name=name
    )


def _values(model: ir.Model) -> Iterator[ir.Value]:
    # The model's own inputs and outputs come first, so they are never the ones renamed.
    graphs = list(model.graphs())
    inner = (
        value
        for graph in graphs
        for value in (
            *graph.inputs,
            *graph.initializers.values(),
            *(out for node in graph for out in node.outputs),
        )
    )
    return iter(dict.fromkeys([*model.graph.inputs, *model.graph.outputs, *inner]))
