"""Carries out a plan: every float32 node that it does not keep becomes FP16, or BF16.

Node outputs keep their names, so a tensor can be compared before and after. A tensor gets at most
one Cast, shared by all its readers, and two FP32 nodes never pass a value through FP16.
"""

from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx_ir as ir

from convert.graph.editable import (
    Names,
    constant_of,
    from_editable,
    insert_after_definition,
    read_array,
    schema_of,
    to_editable,
    write_array,
)
from convert.graph.store import StoredModel, new_file
from convert.graph.walk import STANDARD_DOMAINS
from convert.passes.fp16.analysis import allows, floats, is_float_node, takes_any_type

SINGLE = ir.DataType.FLOAT
_SHARED_OUT = 1 << 19  # elements


def convert_to_fp16(
    model: StoredModel, kept: Container[str], half: ir.DataType, *, fp16_io: bool
) -> StoredModel:
    """`model` must be typed; `kept` holds the names of the nodes that stay in FP32."""
    editable = to_editable(model)
    half_nodes = {
        node for node in editable.graph.all_nodes() if is_float_node(node) and node.name not in kept
    }
    with new_file(model.folder, ".data") as weights:
        converter = _Converter(editable, half, half_nodes, fp16_io, model.folder, weights)
        # Decided for the whole model before any type changes.
        values = [
            value
            for graph in editable.graphs()
            for value in floats(
                dict.fromkeys(
                    [*graph.inputs, *graph.initializers.values(), *(v for n in graph for v in n.outputs)]
                )
            )
        ]
        for value in values:
            converter.convert(value)
    for node in half_nodes:
        _set_type_attribute(node, half)
    return from_editable(editable, model.folder)


class _Converter:
    def __init__(
        self,
        model: ir.Model,
        half: ir.DataType,
        half_nodes: set[ir.Node],
        fp16_io: bool,
        folder: Path,
        weights: BinaryIO,
    ) -> None:
        self.main = model.graph
        self.names = Names(model)
        self.half_nodes = half_nodes
        self.half = half
        self.opset = next(
            (model.opset_imports[it] for it in STANDARD_DOMAINS if it in model.opset_imports), 0
        )
        self.port_type = self.half if fp16_io else SINGLE
        self.folder = folder
        self.weights = weights

    def convert(self, value: ir.Value) -> None:
        """Give a value the type that its producer makes, and a Cast for the readers that want the other."""
        wanted = {use: self._wanted_by(use.node, use.idx) for use in value.uses()}
        as_output = (
            (self.port_type if value.graph is self.main else SINGLE) if value.is_graph_output() else None
        )
        needs = {*wanted.values(), as_output} - {None}
        tensor = constant_of(value)
        if tensor is not None and needs == {self.half} and None not in wanted.values():
            self._narrow_constant(value, tensor)
        elif value.producer() in self.half_nodes:
            value.dtype = self.half
        elif value.is_graph_input() and value.graph is self.main:
            value.dtype = self.port_type
        other = SINGLE if value.dtype == self.half else self.half
        if other not in needs:
            return
        twin = self._twin(value, other, tensor)
        for use in (use for use, dtype in wanted.items() if dtype == other):
            use.node.replace_input_with(use.idx, twin)
        if as_output == other:
            assert isinstance(value.graph, ir.Graph)
            outputs = value.graph.outputs
            for index in [index for index, output in enumerate(outputs) if output is value]:
                outputs[index] = twin
            name, value.name = (
                value.name,
                self.names.fresh(f"{value.name}_{'fp16' if other == SINGLE else 'fp32'}"),
            )
            twin.name = name

    def _wanted_by(self, node: ir.Node, index: int) -> ir.DataType | None:
        if takes_any_type(node, index):
            return None
        schema = schema_of(node.op_type, self.opset) if node in self.half_nodes else None
        return self.half if schema is not None and allows(self.half, schema, index) else SINGLE

    def _twin(self, value: ir.Value, dtype: ir.DataType, tensor: ir.TensorProtocol | None) -> ir.Value:
        name = f"{value.name}_to_{'fp16' if dtype == self.half else 'fp32'}"
        if tensor is None or isinstance(tensor, ir.ExternalTensor):  # a Cast is smaller than a large copy
            node = self.names.cast(value, dtype, name)
        else:
            node = self.names.node(
                "Constant", [], name, value=ir.Tensor(np.asarray(_narrowed(tensor.numpy(), self.half)))
            )
            node.outputs[0].dtype, node.outputs[0].shape = dtype, value.shape
        insert_after_definition(value, [node])
        return node.outputs[0]

    def _narrow_constant(self, value: ir.Value, tensor: ir.TensorProtocol) -> None:
        narrow = write_array(
            _narrowed(read_array(tensor, self.folder), self.half), value.name or "", self.weights
        )
        value.dtype = self.half
        if (node := value.producer()) is not None:
            node.attributes.clear()
            node.attributes["value"] = ir.AttrTensor("value", narrow)
        else:
            value.const_value = narrow


def _narrowed(array: np.ndarray, half: ir.DataType) -> np.ndarray:
    """Rounds, and never clamps: the rules keep in FP32 whatever reads a constant that does not fit."""
    narrow = np.empty(array.shape, half.numpy())

    def fill(part: Any) -> None:
        with np.errstate(over="raise"):
            narrow[part] = array[part]

    if array.size < _SHARED_OUT:
        fill(...)
    else:  # NumPy rounds one number at a time
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(fill, (slice(len(array) // 2), slice(len(array) // 2, None))))
    return narrow


def _set_type_attribute(node: ir.Node, half: ir.DataType) -> None:
    if node.outputs[0].dtype != half:
        return
    if node.op_type == "Cast":
        node.attributes["to"] = ir.AttrInt64("to", half)
    elif node.op_type == "ConstantOfShape":
        fill = node.attributes["value"].as_tensor().numpy() if "value" in node.attributes else np.zeros(1)
        node.attributes["value"] = ir.AttrTensor("value", ir.Tensor(_narrowed(fill, half)))
