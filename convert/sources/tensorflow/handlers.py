"""The operators of GELU, which tf2onnx lacks."""

import math
from typing import Any

import numpy as np
from tf2onnx import utils
from tf2onnx.handler import tf_op


@tf_op("Erfc")
class Erfc:
    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        erf = _make(graph, node, "Erf", node.input[0])
        node.type = "Sub"
        graph.replace_inputs(node, [_number(graph, node, 1), erf])


@tf_op("TFL_GELU")
class LiteGelu:
    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        def op(op_type: str, *inputs: str | float) -> str:
            names = (each if isinstance(each, str) else _number(graph, node, each) for each in inputs)
            return _make(graph, node, op_type, *names)

        x = node.input[0]
        if node.get_attr_value("approximate"):
            cubic = op("Mul", x, op("Add", op("Mul", op("Mul", x, x), 0.044715), 1))
            step = op("Tanh", op("Mul", cubic, math.sqrt(2 / math.pi)))
        else:
            step = op("Erf", op("Mul", x, math.sqrt(0.5)))
        inputs = [op("Mul", x, 0.5), op("Add", step, 1)]
        node.type = "Mul"
        node.attr.pop("approximate", None)
        graph.replace_inputs(node, inputs)


def _make(graph: Any, beside: Any, op_type: str, *inputs: str) -> str:
    return str(graph.make_node(op_type, list(inputs), op_name_scope=beside.name).output[0])


def _number(graph: Any, node: Any, value: float) -> str:
    dtype = utils.map_onnx_to_numpy_type(graph.get_dtype(node.output[0]))
    return str(graph.make_const(utils.make_name("constant"), np.array(value, dtype)).output[0])
