"""Without VNNI, the CPU provider multiplies uint8 by int8 in 16 bits, and saturates. It is exact for two uint8."""

import numpy as np
import onnx
import onnx_ir as ir

from convert.graph.editable import Names, from_editable, is_tensor_of, to_editable
from convert.graph.store import StoredModel
from convert.graph.walk import all_nodes

# For each product: the positions of its right operand and of that operand's zero point.
_RIGHT_OPERANDS = {"MatMulInteger": (1, 3), "QGemm": (3, 5), "QLinearConv": (3, 5), "QLinearMatMul": (3, 5)}


def has_integer_products(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _RIGHT_OPERANDS for node in all_nodes(model.graph))


def with_exact_products(model: StoredModel) -> StoredModel:
    """From a typed model. Adding 128 to an operand and to its zero point leaves the product as it is."""
    editable = to_editable(model)
    names = Names(editable)
    for node in [node for node in editable.graph.all_nodes() if node.op_type in _RIGHT_OPERANDS]:
        data, zero = _RIGHT_OPERANDS[node.op_type]
        left, right = node.inputs[0], node.inputs[data]
        if left and right and is_tensor_of(left, ir.DataType.UINT8) and is_tensor_of(right, ir.DataType.INT8):
            node.resize_inputs(max(len(node.inputs), zero + 1))
            for position in (data, zero):
                node.replace_input_with(position, _unsigned(node, node.inputs[position], names))
    return from_editable(editable, model.folder)


def _unsigned(reader: ir.Node, value: ir.Value | None, names: Names) -> ir.Value:
    nodes = [names.node("Constant", [], "shift", value=ir.tensor(np.array(128, np.int32)))]
    if value is not None:
        nodes.append(names.cast(value, ir.DataType.INT32, "wide"))
        nodes.append(names.node("Add", [each.outputs[0] for each in nodes], "shifted"))
    nodes.append(names.cast(nodes[-1].outputs[0], ir.DataType.UINT8, "unsigned"))
    assert reader.graph is not None
    reader.graph.insert_before(reader, nodes)
    return nodes[-1].outputs[0]
