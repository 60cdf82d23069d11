"""The layers that can compute in INT8."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import onnx

from convert.graph.quantization import PRODUCTS, attribute
from convert.graph.walk import STANDARD_DOMAINS


@dataclass(frozen=True)
class Layer:
    """A product of an activation and stored weights. Attention's two products have none, and stay float."""

    name: str
    op: str
    activation: str
    weights: str
    size: int  # of the weights
    summed_axis: int | None  # of a matrix of weights; None for a convolution


def layers_of(graph: onnx.GraphProto) -> Iterator[Layer]:
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in (it for it in graph.node if it.op_type in PRODUCTS and it.domain in STANDARD_DOMAINS):
        weights = stored.get(node.input[1])
        if weights is None or weights.data_type != onnx.TensorProto.FLOAT or node.input[0] in stored:
            continue
        is_plain = not attribute(node, "transA", 0) and all(
            it.f == 1 for it in node.attribute if it.name == "alpha"
        )
        if is_plain and (node.op_type == "Conv" or len(weights.dims) == 2) and math.prod(weights.dims):
            axis = None if node.op_type == "Conv" else attribute(node, "transB", 0)
            yield Layer(node.name, node.op_type, node.input[0], weights.name, math.prod(weights.dims), axis)
