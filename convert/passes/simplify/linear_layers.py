"""Large linear layers as Gemm, as onnxsim would write them, so that it need not load their weights."""

import math

import numpy as np
import onnx
import onnx_ir as ir

from convert.graph.editable import Names, from_editable, is_tensor_of, with_inferred_types
from convert.graph.store import StoredModel
from convert.graph.walk import opset_of

_GEMM_BROADCASTS_FROM = 7


def with_gemms(model: StoredModel) -> StoredModel:
    """A layer whose shapes are not known yet is left to onnxsim."""
    proto = model.proto
    has_matmul = any(node.op_type == "MatMul" for node in proto.graph.node)
    if not has_matmul or proto.functions or opset_of(proto) < _GEMM_BROADCASTS_FROM:
        return model
    try:
        editable = ir.from_proto(with_inferred_types(proto))
    except onnx.shape_inference.InferenceError:
        return model
    names = Names(editable)
    layers = [(node, add) for node in editable.graph if (add := _bias_add_of(node))]
    for matmul, add in layers:
        _fuse(matmul, add, editable.graph, names)
    return from_editable(editable, model.folder) if layers else model


def _bias_add_of(node: ir.Node) -> ir.Node | None:
    if (node.domain, node.op_type) != ("", "MatMul"):
        return None
    (rows, weights), product = node.inputs, node.outputs[0]
    if not (
        rows and weights and _is_constant(weights) and isinstance(weights.const_value, ir.ExternalTensor)
    ):
        return None
    is_batched = rows.shape and rows.shape.is_static() and len(rows.shape) > 2 and 0 not in rows.shape
    if not is_batched or not is_tensor_of(rows, ir.DataType.FLOAT) or len(weights.const_value.shape) != 2:
        return None
    if len(product.uses()) != 1 or product.is_graph_output():
        return None
    add, position = next(iter(product.uses()))
    if (add.domain, add.op_type) != ("", "Add") or add.graph is not node.graph:
        return None
    bias = add.inputs[1 - position]
    return add if bias and _is_constant(bias) and bias.shape == weights.const_value.shape[1:] else None


def _is_constant(value: ir.Value) -> bool:
    return value.is_initializer() and not value.is_graph_input()


def _fuse(matmul: ir.Node, add: ir.Node, graph: ir.Graph, names: Names) -> None:
    rows, weights = matmul.inputs
    (bias,) = (value for value in add.inputs if value is not matmul.outputs[0])
    assert rows and rows.shape and weights and weights.shape and bias
    *batch, width = rows.shape.numpy()

    def reshaped(value: ir.Value, *sizes: int) -> ir.Node:
        shape = ir.Value(name=names.fresh("linear_shape"), const_value=ir.tensor(np.array(sizes, np.int64)))
        graph.register_initializer(shape)
        return names.node("Reshape", [value, shape], "linear_rows")

    flat = reshaped(rows, math.prod(batch), width)
    gemm = names.node("Gemm", [flat.outputs[0], weights, bias], "linear")
    result = reshaped(gemm.outputs[0], *batch, weights.shape.numpy()[1])
    ir.convenience.replace_nodes_and_values(
        graph, add, [matmul, add], [flat, gemm, result], add.outputs, result.outputs
    )
    flat.name = gemm.name = result.name = ""  # onnxsim numbers them, as it does its own
