"""Whether a graph is quantized, and what its quantization nodes read."""

import math
from collections import defaultdict

import onnx
from onnx import TensorProto

from convert.graph.walk import all_graphs, all_nodes

PRODUCTS = ("Conv", "Gemm", "MatMul")
INTEGER_PRODUCTS = ("ConvInteger", "MatMulInteger", "QGemm", "QLinearConv", "QLinearMatMul")
_RUNTIMES_OWN = ("DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QAttention")
_EIGHT_BITS = (TensorProto.INT8, TensorProto.UINT8)
# A product's operand may pass these on its way from a DequantizeLinear.
VIEWS = ("Cast", "Expand", "Identity", "Reshape", "Transpose")


class Wiring:
    """Who makes and who reads each tensor, by name. Large tensors need no data."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes = list(all_nodes(graph))
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        self.stored = {tensor.name: tensor for each in all_graphs(graph) for tensor in each.initializer}
        self.outputs = {value.name for each in all_graphs(graph) for value in each.output}
        self._types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
        for node in self.nodes:
            for name in dict.fromkeys(node.input):
                self.readers[name].append(node)
            if node.op_type == "Constant" and node.output and node.attribute:
                self.stored[node.output[0]] = node.attribute[0].t

    def made_by(self, name: str, op: str, past: tuple[str, ...] = ()) -> onnx.NodeProto | None:
        """The node of that operator which gives the tensor, perhaps through nodes of these others."""
        for _ in self.nodes:  # a broken file can hold a cycle
            if (node := self.producers.get(name)) is None or not node.input:
                break
            if node.op_type not in past:
                return node if node.op_type == op else None
            name = node.input[0]
        return None

    def dequantizers(self, product: onnx.NodeProto) -> list[onnx.NodeProto | None]:
        """For each of its two operands."""
        return [self.made_by(name, "DequantizeLinear", VIEWS) for name in product.input[:2]]

    def constant(self, name: str) -> TensorProto | None:
        """Exporters share equal constants through Identity nodes."""
        node = self.producers.get(name)
        return self.stored.get(node.input[0] if node and node.op_type == "Identity" and node.input else name)

    def size(self, name: str) -> int | None:
        return None if (tensor := self.constant(name)) is None else math.prod(tensor.dims)

    def integer_type(self, dequantizer: onnx.NodeProto) -> int:
        """Of what a DequantizeLinear reads. By default that is uint8."""
        for name in filter(None, dequantizer.input[::2]):
            if (tensor := self.constant(name)) is not None:
                return tensor.data_type
            if cast := self.made_by(name, "Cast"):
                return attribute(cast, "to", 0)
            if name in self._types:
                return self._types[name]
        source = self.made_by(dequantizer.input[0], "QuantizeLinear", VIEWS[1:])
        if source and (zero := self.constant(zero_point_of(source))) is not None:
            return zero.data_type
        return (source and attribute(source, "output_dtype", 0)) or TensorProto.UINT8


def zero_point_of(node: onnx.NodeProto) -> str:
    """The name of a QuantizeLinear's or a DequantizeLinear's, or an empty one."""
    return node.input[2] if len(node.input) > 2 else ""


def attribute(node: onnx.NodeProto, name: str, default: int) -> int:
    return next((each.i for each in node.attribute if each.name == name), default)


def has_quantization(graph: onnx.GraphProto) -> bool:
    wanted = {"DequantizeLinear", *INTEGER_PRODUCTS, *_RUNTIMES_OWN}
    return any(node.op_type in wanted for node in all_nodes(graph))


def is_quantized(graph: onnx.GraphProto) -> bool:
    """Whether a product reads eight-bit integers, itself or through a DequantizeLinear."""
    if not has_quantization(graph):
        return False
    wiring = Wiring(graph)
    return any(
        node.op_type in (*INTEGER_PRODUCTS, *_RUNTIMES_OWN)
        or (
            node.op_type in (*PRODUCTS, "ConvTranspose")
            and any(it and wiring.integer_type(it) in _EIGHT_BITS for it in wiring.dequantizers(node))
        )
        for node in wiring.nodes
    )
