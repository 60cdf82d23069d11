"""The second gate: what MIGraphX's ONNX parser throws on. A refused node stops the whole model."""

from collections.abc import Callable

from convert.graph.flow import Node
from convert.targets.advice import EVALUATION_MODE, LOWER_OPSET, MAKE_CONSTANT
from convert.targets.migraphx import parser_layers, parser_tensors
from convert.targets.migraphx.view import ParserView, Refusal
from convert.targets.reasons import Finding, Reason
from convert.targets.registry import Target, Version
from convert.targets.tables import parser_operators

_NEVER = (99, 0)
# The provider claims these types, but the parser reads them only from this release.
_FIRST_PARSED = {
    "bfloat16": (2, 12),
    "float8e4m3fn": _NEVER,
    "float8e5m2": _NEVER,
    "float8e5m2fnuz": _NEVER,
    "int4": (2, 11),
    "uint4": (2, 11),
}
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
# Inputs whose values the parser must be able to compute. It throws on some; the others give an
# output of open shape, which the provider cannot allocate.
_EVALUATED_INPUTS: dict[str, dict[int, str]] = {
    **{f"Reduce{kind}": {1: "axes"} for kind in _REDUCTIONS},
    "ConstantOfShape": {0: "shape"},
    "CumSum": {1: "axis"},
    "Expand": {1: "shape"},
    "OneHot": {1: "depth"},
    "Pad": {1: "pads", 2: "constant_value", 3: "axes"},
    "Range": {0: "start", 1: "limit", 2: "delta"},
    "Reshape": {1: "shape"},
    "ReverseSequence": {1: "sequence_lens"},
    "Slice": {1: "starts", 2: "ends", 3: "axes", 4: "steps"},
    "Split": {1: "split"},
    "Squeeze": {1: "axes"},
    "Tile": {1: "repeats"},
    "TopK": {1: "k"},
    "Trilu": {1: "k"},
    "Unsqueeze": {1: "axes"},
}
# The runtime quantizes the result of these again when a DequantizeLinear feeds them.
_REQUANTIZED = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
# The parser takes an optional input of these for present if the list of inputs reaches it.
COUNTS_ITS_INPUTS = frozenset(
    {
        *(f"Reduce{kind}" for kind in _REDUCTIONS),
        *("Conv", "ConvInteger", "ConvTranspose", "DequantizeLinear", "Gemm", "LayerNormalization"),
        *("MatMulInteger", "QLinearConv", "QuantizeLinear", "Split", "Trilu"),
    }
)


def refusal(target: Target, node: Node, view: ParserView) -> Finding | None:
    found = (
        _missing_parser(target, node)
        or _unreadable_type(node, view.version)
        or _run_time_input(node, view)
        or _empty_last_input(node)
        or _misread_omission(node, view)
    )
    if not found and (rule := _RULES.get(node.op)):
        found = rule(node, view)
    return (
        Finding(Reason.PARSER_REJECTS, f"MIGraphX claims it, then refuses {found[0]}", found[1])
        if found
        else None
    )


def _misread_omission(node: Node, view: ParserView) -> Refusal:
    what = "its omitted input, which it takes for the omitted output of an earlier node"
    return (what, "Give that output a name.") if node in view.misread else None


def _missing_parser(target: Target, node: Node) -> Refusal:
    if node.op not in parser_operators(target):
        return "it as an unknown operator", "Replace it in the source model."
    return None


def _unreadable_type(node: Node, version: Version) -> Refusal:
    for value in filter(None, (*node.inputs, *node.outputs)):
        if (
            _FIRST_PARSED.get(value.type or "", version) > version
            or value.container
            or value.type == "string"
        ):
            return f"its {value.type} values", "Use FP32, FP16 or INT8 there in the source model."
        if value.type == "float4e2m1" and node.op not in ("QuantizeLinear", "DequantizeLinear"):
            return "4-bit floats outside quantization", "Use FP32, FP16 or INT8 there in the source model."
        is_packed = value.stored and value.type in ("int4", "uint4")
        if is_packed and (not value.dims or value.dims[-1] % 2):
            return "4-bit weights with an odd last size", "Quantize this tensor to 8 bits."
    return None


def _run_time_input(node: Node, view: ParserView) -> Refusal:
    for position, name in _EVALUATED_INPUTS.get(node.op, {}).items():
        if not view.knows(node.input(position)):
            return f"{name} that it cannot compute at load", MAKE_CONSTANT
    return None


def _empty_last_input(node: Node) -> Refusal:
    if node.op in COUNTS_ITS_INPUTS and node.inputs and node.inputs[-1] is None:
        return "an optional input that is named as empty", "Drop the empty name from its inputs."
    return None


def _training_batch_norm(node: Node, view: ParserView) -> Refusal:
    return ("training mode", EVALUATION_MODE) if any(node.outputs[1:]) else None


def _quantize(node: Node, view: ParserView) -> Refusal:
    if view.version >= (2, 11) and node.attribute("output_dtype") == 0:
        return "the default output_dtype that opset 21 brought", LOWER_OPSET
    return _dequantize(node, view)


def _dequantize(node: Node, view: ParserView) -> Refusal:
    is_moved = node.op == "DequantizeLinear" and any(each.op in _REQUANTIZED for each in node.consumers())
    if view.version >= (2, 11) and node.version >= 21 and is_moved and node.operand(1).size == 1:
        return "the QuantizeLinear of opset 21 that the runtime adds behind it", LOWER_OPSET
    scale, zero_point = node.operand(1).dims, node.operand(2).dims
    if (
        view.version >= (2, 11)
        and None not in (scale, zero_point)
        and (scale or (1,)) != (zero_point or (1,))
    ):
        return "a scale and a zero point of different shapes", "Give both the same shape."
    return None


def _quantized_matmul(node: Node, view: ParserView) -> Refusal:
    fix = "Quantize the model in the QDQ format."
    if view.version < (2, 16) and any(node.operand(position).rank for position in (1, 2, 4, 5)):
        return "scales and zero points that are not scalars", fix
    left, right = node.operand(0).shape, node.operand(3).shape
    if left and right and (max(len(left), 2) != max(len(right), 2) or _differ(left[:-2], right[:-2])):
        return "inputs whose batch dimensions differ", fix
    return None


def _differ(one: tuple[object, ...], other: tuple[object, ...]) -> bool:
    return any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(one, other, strict=False))


def _channels_last(node: Node, view: ParserView) -> Refusal:
    return (
        ("channels_last", "Quantize the model in the QDQ format.")
        if node.attribute("channels_last")
        else None
    )


def _if(node: Node, view: ParserView) -> Refusal:
    if view.knows(node.input(0)) or len(node.subgraphs) != 2:
        return None
    for one, other in zip(*(graph.outputs for graph in node.subgraphs.values()), strict=False):
        if one.shape is None or other.shape is None:
            continue
        if len(one.shape or (1,)) != len(other.shape or (1,)) or _differ(one.shape, other.shape):
            return (
                "branches whose outputs differ in shape",
                "Give both branches the same shapes in the source model.",
            )
    return None


def _scan(node: Node, view: ParserView) -> Refusal:
    return (
        ("the Scan of opset 8", "Add --opset 17 to convert export or convert optimize.")
        if node.version == 8
        else None
    )


def _aten(node: Node, view: ParserView) -> Refusal:
    if "embedding_bag" not in node.attribute("operator", "") or node.operand(2).size != 1:
        return (
            "any ATen operator but a simple embedding_bag",
            "Replace it in the source model with operators that ONNX has.",
        )
    return None


_RULES: dict[str, Callable[[Node, ParserView], Refusal]] = {
    **parser_tensors.RULES,
    **parser_layers.RULES,
    "ATen": _aten,
    "BatchNormalization": _training_batch_norm,
    "DequantizeLinear": _dequantize,
    "If": _if,
    "QLinearAveragePool": _channels_last,
    "QLinearGlobalAveragePool": _channels_last,
    "QLinearMatMul": _quantized_matmul,
    "QuantizeLinear": _quantize,
    "Scan": _scan,
}
