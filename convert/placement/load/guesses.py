"""Types and shapes for the operators that the onnx package cannot infer: mostly ONNX Runtime's own."""

from itertools import zip_longest

import onnx

from convert.graph.element_types import Shape, shape_of
from convert.graph.flow import Node
from convert.targets.kernels import bound_types

# How the names end of the operators that keep their first input's shape.
_SHAPE_PRESERVING = (
    *("Normalization", "Norm", "Gelu", "Softmax", "Sigmoid", "LeakyRelu", "BiasAdd"),
    *("RotaryEmbedding", "QuantizeLinear", "DequantizeLinear"),
)
# The standard operator that gives the same shape, and the positions of its inputs.
_TWINS = {
    "FusedConv": ("Conv", (0, 1)),
    "FusedGemm": ("Gemm", (0, 1)),
    "QGemm": ("Gemm", (0, 3)),
    "QLinearAdd": ("Add", (0, 3)),
    "QLinearMul": ("Mul", (0, 3)),
    "QLinearAveragePool": ("AveragePool", (0,)),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", (0,)),
    "MatMulIntegerToFloat": ("MatMul", (0, 1)),
    "DynamicQuantizeMatMul": ("MatMul", (0, 1)),
    "FusedMatMul": ("MatMul", (0, 1)),
}
_QGEMM_OUTPUT_ZERO_POINT = 8


def guess_type(node: Node, position: int) -> str | None:
    if node.operator is None or not node.operator.outputs:
        return None
    if any(value.type is None for value in node.inputs if value):
        return None
    if node.op == "QGemm":
        return node.operand(_QGEMM_OUTPUT_ZERO_POINT).type or "float"
    constraint = node.operator.outputs[min(position, len(node.operator.outputs) - 1)]
    floats = (value.type for value in node.inputs if value and "float" in (value.type or ""))
    return (
        node.operator.fixed_types.get(constraint)
        or bound_types(node).get(constraint)
        or next(floats, "float")
    )


def guess_shape(node: Node, position: int) -> Shape | None:
    first = node.operand(0).shape
    if node.op.startswith("Skip") and position == 3:  # the sum that goes on to the next residual
        return first
    if position > 0 or first is None or node.operator is None:
        return None
    if node.op == "MatMulNBits":
        return (*first[:-1], node.attribute("N"))
    if node.op.endswith("Attention"):
        return (*first[:2], None)
    if node.op in _TWINS:
        return _shape_of_twin(node)
    keeps_shape = node.op.endswith(_SHAPE_PRESERVING) and node.op not in (
        "EmbedLayerNormalization",
        "BiasSplitGelu",
    )
    return first if keeps_shape else None


def _shape_of_twin(node: Node) -> Shape | None:
    op, positions = _TWINS[node.op]
    shapes = [node.operand(position).shape for position in positions]
    if any(node.attribute(name) for name in ("channels_last", "transBatchA", "transBatchB")):
        return None
    if op == "MatMul":
        flips = zip_longest(shapes, map(node.attribute, ("transA", "transB")))
        shapes = [(*shape[:-2], *shape[-2:][::-1]) if shape and flip else shape for shape, flip in flips]
    schema = onnx.defs.get_schema(op, 17)
    types = {
        f"in{at}": onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, s)
        for at, s in enumerate(shapes)
    }
    attributes = [each for name, each in node.attributes.items() if name in schema.attributes]
    twin = onnx.NodeProto(op_type=op, input=types, output=["out"], attribute=attributes)
    try:
        return shape_of(onnx.shape_inference.infer_node_outputs(schema, twin, types)["out"])
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, KeyError):
        return None
