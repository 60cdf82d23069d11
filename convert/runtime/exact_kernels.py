"""Works round two inexact kernels of the CPU provider, which would make a right GPU look wrong.

Without VNNI, it multiplies uint8 by int8 in 16 bits, and saturates. And its Sigmoid is off by about 1e-7
however small the result, so a rare class's probability has few right digits.
"""

import numpy as np
import onnx
import onnx_ir as ir

from convert.graph.editable import Names, from_editable, is_tensor_of, present, to_editable
from convert.graph.store import StoredModel
from convert.graph.walk import all_nodes

# For each product: the positions of its right operand and of that operand's zero point.
_RIGHT_OPERANDS = {"MatMulInteger": (1, 3), "QGemm": (3, 5), "QLinearConv": (3, 5), "QLinearMatMul": (3, 5)}


def has_inexact_kernels(model: onnx.ModelProto) -> bool:
    nodes = list(all_nodes(model.graph))
    gates = {name for node in nodes if node.op_type == "Mul" for name in node.input}
    return any(
        node.op_type in _RIGHT_OPERANDS or (node.op_type == "Sigmoid" and node.output[0] not in gates)
        for node in nodes
    )


def with_exact_kernels(model: StoredModel) -> StoredModel:
    """From a typed model. Every tensor keeps its name."""
    editable = to_editable(model)
    names = Names(editable)
    for node in list(editable.graph.all_nodes()):
        if node.op_type in _RIGHT_OPERANDS:
            _with_unsigned_operands(node, names)
        elif node.op_type == "Sigmoid" and is_tensor_of(node.outputs[0], ir.DataType.FLOAT):
            _as_a_quotient(node, names)
    return from_editable(editable, model.folder)


def _as_a_quotient(node: ir.Node, names: Names) -> None:
    """The node becomes the last step of 1 / (1 + exp(-x))."""
    one = names.node("Constant", [], "one", value=ir.tensor(np.array(1, np.float32)))
    negated = names.node("Neg", present(node.inputs), "negated")
    power = names.node("Exp", negated.outputs, "power")
    total = names.node("Add", [*power.outputs, *one.outputs], "total")
    assert node.graph is not None
    node.graph.insert_before(node, [one, negated, power, total])
    node.op_type = "Reciprocal"
    node.replace_input_with(0, total.outputs[0])


def _with_unsigned_operands(node: ir.Node, names: Names) -> None:
    """Two uint8 are multiplied exactly, and adding 128 to an operand and its zero point changes nothing."""
    data, zero = _RIGHT_OPERANDS[node.op_type]
    left, right = node.inputs[0], node.inputs[data]
    if left and right and is_tensor_of(left, ir.DataType.UINT8) and is_tensor_of(right, ir.DataType.INT8):
        node.resize_inputs(max(len(node.inputs), zero + 1))
        for position in (data, zero):
            node.replace_input_with(position, _unsigned(node, node.inputs[position], names))


def _unsigned(reader: ir.Node, value: ir.Value | None, names: Names) -> ir.Value:
    nodes = [names.node("Constant", [], "shift", value=ir.tensor(np.array(128, np.int32)))]
    if value is not None:
        nodes.append(names.cast(value, ir.DataType.INT32, "wide"))
        nodes.append(names.node("Add", [each.outputs[0] for each in nodes], "shifted"))
    nodes.append(names.cast(nodes[-1].outputs[0], ir.DataType.UINT8, "unsigned"))
    assert reader.graph is not None
    reader.graph.insert_before(reader, nodes)
    return nodes[-1].outputs[0]
