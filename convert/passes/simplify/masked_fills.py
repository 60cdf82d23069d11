"""`x[mask] = number` as Where. The dynamo exporter scatters at a NonZero, whose size depends on the data."""

import math

import onnx
import onnx_ir as ir

from convert.graph.editable import Names, from_editable, with_inferred_types
from convert.graph.store import StoredModel
from convert.passes.rewrites.known import fixed_shape

_TYPES = ir.DataType
# Those for which ONNX Runtime has a Where.
_SELECTABLE = (_TYPES.FLOAT, _TYPES.FLOAT16, _TYPES.DOUBLE, _TYPES.INT32, _TYPES.INT64, _TYPES.UINT8)


def with_masked_fills(model: StoredModel) -> StoredModel:
    """The nodes that this leaves unread are for onnxsim to remove."""
    proto = model.proto
    if proto.functions or not {"NonZero", "ScatterND"} <= {node.op_type for node in proto.graph.node}:
        return model
    try:
        editable = ir.from_proto(with_inferred_types(proto))
    except onnx.shape_inference.InferenceError:
        return model
    names, is_changed = Names(editable), False
    for node in list(editable.graph):
        if inputs := _where_inputs(node):
            where, is_changed = names.node("Where", inputs, "masked_fill"), True
            ir.convenience.replace_nodes_and_values(
                editable.graph, node, [node], [where], node.outputs, where.outputs
            )
    return from_editable(editable, model.folder) if is_changed else model


def _where_inputs(node: ir.Node) -> list[ir.Value] | None:
    if (node.domain, node.op_type) != ("", "ScatterND"):
        return None
    x, indices, updates = node.inputs
    mask = _source(_source(indices, "Transpose"), "NonZero")
    number = _source(_source(updates, "Reshape") or updates, "Expand")
    if not (x and indices and mask and number) or node.attributes.get_string("reduction", "none") != "none":
        return None
    transpose, shape, number_shape = indices.producer(), fixed_shape(x), fixed_shape(number)
    assert transpose
    if tuple(transpose.attributes.get_ints("perm", (1, 0))) != (1, 0) or not shape or number_shape is None:
        return None
    is_one_number = math.prod(number_shape) == 1 and len(number_shape) <= len(shape)
    is_whole_mask = mask.dtype == _TYPES.BOOL and fixed_shape(mask) == shape
    return [mask, number, x] if is_one_number and is_whole_mask and x.dtype in _SELECTABLE else None


def _source(value: ir.Value | None, op_type: str) -> ir.Value | None:
    """The first input of the node that writes the value, if that is such a node."""
    node = value and value.producer()
    return node.inputs[0] if node and (node.domain, node.op_type) == ("", op_type) else None
