"""What MIGraphX's GPU compiler makes of QuantizeLinear and DequantizeLinear.

It turns some products into integer ones, and deletes the pairs of those two nodes that are left.
Its reference kernels and the CPU provider compute every pair.
"""

import onnx
from onnx import TensorProto

from convert.graph.quantization import PRODUCTS, VIEWS, Wiring, attribute, zero_point_of
from convert.targets.migraphx.fusion import ELEMENTWISE

_UNSIGNED = "its operands are uint8, and MIGraphX multiplies only int8"
_NO_ZERO_POINT = "an operand's zero point is left out, and MIGraphX needs it stated"
_ONE_SIDE = "only one of its operands is quantized"
_NOT_CONSTANT = "a scale or a zero point is not a constant"
_OTHER_TYPE = "its operands are not int8"
_WRONG_AXIS = "it has scales along an axis that MIGraphX cannot take out of the sum"
_SCALED = "its alpha is not 1"
MENDABLE = (_UNSIGNED, _NO_ZERO_POINT)
_SIGNED = (TensorProto.INT8, TensorProto.FLOAT8E4M3FNUZ)


def quantized_products(wiring: Wiring) -> list[tuple[onnx.NodeProto, str | None]]:
    """Each product that has a quantized operand, and why it runs in float. None for an integer one."""
    products = (node for node in wiring.nodes if node.op_type in PRODUCTS and len(node.input) > 1)
    return [(node, _why_float(node, wiring)) for node in products if any(wiring.dequantizers(node))]


def why_operator_is_float(node: onnx.NodeProto, wiring: Wiring) -> str | None:
    """The parser writes a QLinear operator as a float one between pairs. The others stay in integers."""
    zeros = (
        [wiring.constant(name) for name in node.input[2:6:3]] if node.op_type.startswith("QLinear") else []
    )
    if any(each is None for each in zeros):
        return _NOT_CONSTANT
    return _UNSIGNED if any(each and each.data_type == TensorProto.UINT8 for each in zeros) else None


def _why_float(node: onnx.NodeProto, wiring: Wiring) -> str | None:
    sides = [each for each in wiring.dequantizers(node) if each and len(each.input) > 1]
    if len(sides) < 2:
        return _ONE_SIDE
    if any(name and wiring.size(name) is None for each in sides for name in each.input[1:]):
        return _NOT_CONSTANT
    if any(each.name == "alpha" and each.f != 1 for each in node.attribute):
        return _SCALED
    if not all(_has_fitting_scales(node, side, each, wiring) for side, each in enumerate(sides)):
        return _WRONG_AXIS
    types = set(map(wiring.integer_type, sides))
    if types - {TensorProto.UINT8, *_SIGNED}:
        return _OTHER_TYPE
    if TensorProto.UINT8 in types:
        return _UNSIGNED
    return None if all(map(zero_point_of, sides)) else _NO_ZERO_POINT


def _has_fitting_scales(node: onnx.NodeProto, side: int, dequantizer: onnx.NodeProto, wiring: Wiring) -> bool:
    """One scale, or for weights one for each output channel."""
    if wiring.size(dequantizer.input[1]) == 1:
        return True
    source = wiring.made_by(dequantizer.input[0], "QuantizeLinear")
    weights = wiring.constant(source.input[0] if source else dequantizer.input[0])
    if not side or weights is None or not weights.dims or attribute(dequantizer, "block_size", 0):
        return False
    axis, last = attribute(dequantizer, "axis", 1) % len(weights.dims), len(weights.dims) - 1
    is_turned = bool(wiring.made_by(node.input[1], "Transpose")) != bool(attribute(node, "transB", 0))
    return axis == (0 if node.op_type == "Conv" else last - is_turned)


def integer_products(wiring: Wiring) -> list[onnx.NodeProto]:
    return [node for node, why in quantized_products(wiring) if not why]


def pairs_in(wiring: Wiring) -> list[tuple[onnx.NodeProto, onnx.NodeProto]]:
    """Each QuantizeLinear and DequantizeLinear that are deleted, for each reader but an integer product."""
    dequantizers = (node for node in wiring.nodes if node.op_type == "DequantizeLinear")
    return [(source, node) for node in dequantizers if (source := _paired_quantizer(node, wiring))]


def deleted_pairs(wiring: Wiring) -> list[tuple[onnx.NodeProto, onnx.NodeProto]]:
    """The pairs that serve anything but integer products."""
    fused = {id(each) for node in integer_products(wiring) for each in wiring.dequantizers(node)}
    return [
        (source, node)
        for source, node in pairs_in(wiring)
        if id(node) not in fused
        or any(each.op_type not in (*PRODUCTS, *VIEWS) for each in wiring.readers[node.output[0]])
    ]


def _paired_quantizer(dequantizer: onnx.NodeProto, wiring: Wiring) -> onnx.NodeProto | None:
    source = wiring.made_by(dequantizer.input[0], "QuantizeLinear", ("Identity",))
    if source is None or len(source.input) != len(dequantizer.input):
        return None
    pairs = zip(source.input[1:], dequantizer.input[1:], strict=True)
    return (
        source
        if all(a == b or _are_equal(wiring.constant(a), wiring.constant(b)) for a, b in pairs)
        else None
    )


def _are_equal(first: TensorProto | None, second: TensorProto | None) -> bool:
    if first is None or second is None:
        return False
    fields = ("raw_data", "float_data", "int32_data")
    if not all(any(getattr(tensor, name) for name in fields) for tensor in (first, second)):
        return False
    return onnx.numpy_helper.to_array(first).tobytes() == onnx.numpy_helper.to_array(second).tobytes()


def second_reader(quantizer: onnx.NodeProto, wiring: Wiring) -> onnx.NodeProto | None:
    """To store a tensor only once, MIGraphX hands its quantized values to a sole other, pointwise reader.

    That is the skip connection of a residual block.
    """
    others = [node for node in wiring.readers[quantizer.input[0]] if node is not quantizer]
    is_sole = len(others) == 1 and quantizer.input[0] not in wiring.outputs
    return others[0] if is_sole and others[0].op_type in ELEMENTWISE - {"QuantizeLinear"} else None
