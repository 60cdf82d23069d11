"""Where MIGraphX's arithmetic departs from the standard: in types, or formulas that overflow or cancel."""

from collections.abc import Callable

from convert.graph.flow import Node, Value
from convert.targets.migraphx.fusion import LAYERS, MOST_STEPS, REDUCING
from convert.targets.migraphx.provenance import is_float, is_mask, is_whole, readers_past_views
from convert.targets.migraphx.view import ParserView, differs
from convert.targets.reasons import Finding, Hazard
from convert.targets.registry import Version

EXACT_IN_FLOAT32 = 2**24
MEANS = ("GlobalAveragePool", "ReduceMean")
_PASS_ON_QUANTIZATION = ("Identity", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_IN_INT32 = "Cast these integers to int32 in the source model."
_EXPONENTIAL = "MIGraphX takes its exponential first, which overflows above 88, or above 11 in FP16"


def computes_in_float32(version: Version, element_type: str | None) -> bool:
    """Whether the GPU compiler turns integers of this type into float32 for every operator."""
    return version < (2, 16) and element_type in ("int16", "int64", "uint16", "uint32", "uint64")


def takes_variance_in_one_pass(version: Version) -> bool:
    """As the mean of the squares less the square of the mean, in the input's type."""
    return version >= (2, 10)


def converts(node: Node) -> bool:
    """Whether the parser starts it with a conversion."""
    is_mixed = node.op == "Pow" and node.operand(0).type != node.operand(1).type
    return is_mixed or node.op in ("Cast", "CastLike", "DequantizeLinear")


def _cast(node: Node, view: ParserView) -> Finding | None:
    """The GPU compiler makes one conversion of any two in a row, whatever the first one did to the values."""
    source, result = node.operand(0), node.output
    truncates = is_float(source) and "int" in (result.type or "")
    if not (truncates or result.type == "bool") or view.knows(source):
        return None
    if result.type == "bool" and is_float(source) and not is_mask(source):
        detail = (
            "MIGraphX takes a number below 1 for false on the host, and its GPU compiler can remove the Cast"
        )
        return differs(detail, "Compare with 0 instead.")
    if not _is_converted_again(result, view):
        return None
    if truncates and not is_whole(source):
        detail = "MIGraphX's GPU compiler removes it, so its result keeps its fractions"
        return differs(detail, "Round with Floor or Ceil before casting.")
    if not truncates and not is_mask(source):
        detail = "MIGraphX's GPU compiler removes it, which is wrong for any value but 0 and 1"
        return _for_some_values(detail, "Compare with 0 instead.")
    return None


def _is_converted_again(result: Value, view: ParserView) -> bool:
    """A Cast to another integer type still cuts the fractions off, so the search goes on behind it."""
    values = [result]
    for value in values:
        is_widened = computes_in_float32(view.version, value.type)
        for reader, _ in readers_past_views(value):
            stays_whole = reader.op == "Cast" and all(
                "int" in (it.type or "") for it in (value, reader.output)
            )
            if stays_whole and reader.operand(0) is value and len(values) < MOST_STEPS:
                values.append(reader.output)
            elif converts(reader) or (is_widened and reader.op not in ("Gather", "Shape")):
                return True
            elif reader.op in REDUCING and reader.output.size == reader.operand(0).size:
                values += [reader.output] * (len(values) < MOST_STEPS)  # it is dropped
    return False


def _integer_division(node: Node, view: ParserView) -> Finding | None:
    if not computes_in_float32(view.version, node.output.type) or view.knows(node.output):
        return None
    return differs(
        "MIGraphX's GPU compiler divides these integers as floats, and keeps the fractions", _IN_INT32
    )


def _far_index(node: Node, view: ParserView) -> Finding | None:
    data = node.operand(0)
    if not data.dims or not computes_in_float32(view.version, node.operand(1).type):
        return None
    # GatherElements works out a position in the flattened tensor.
    reach = (
        data.size if node.op == "GatherElements" else data.dims[node.attribute("axis", 0) % len(data.dims)]
    )
    if (reach or 0) <= EXACT_IN_FLOAT32:
        return None
    return differs(
        "MIGraphX's GPU compiler holds its indices in float32, which is inexact above 2^24", _IN_INT32
    )


def _round(node: Node, view: ParserView) -> Finding | None:
    if view.version >= (2, 9):
        return None
    return differs("MIGraphX rounds halves away from zero, not to even", "Use ROCm 6.1 or later.")


def _selu(node: Node, view: ParserView) -> Finding:
    detail = "MIGraphX's formula for it cancels, which is wrong above about 7, or above 2 in FP16"
    return _for_some_values(detail, "Write it as Elu times gamma.")


def _softplus(node: Node, view: ParserView) -> Finding:
    reader = node.sole_consumer()
    if reader and reader.op == "Tanh":  # as in Mish, where an infinity gives the right 1
        detail = "MIGraphX adds 1 to its exponential, which loses the digits below -7, or below -3 in FP16"
        return _for_some_values(detail, "Below zero, write it as a series in Exp(x).")
    return _for_some_values(_EXPONENTIAL, "Write it as Relu(x) + Log(1 + Exp(-Abs(x))).")


def _log_sum_exp(node: Node, view: ParserView) -> Finding:
    return _for_some_values(_EXPONENTIAL, "Subtract the maximum first, and add it afterwards.")


def _log_softmax(node: Node, view: ParserView) -> Finding:
    detail = (
        "MIGraphX's reference kernel, and from 2.16 its GPU, takes the log of a Softmax that can underflow"
    )
    return _for_some_values(detail, "Write it as x less the maximum, less the log of a sum.")


def _mean(node: Node, view: ParserView) -> Finding | None:
    return _integer_division(node, view) or (_variance(node, view) if _deviates(node.operand(0)) else None)


def _deviates(squares: Value) -> bool:
    """Whether it is (x - mean(x))²."""
    square = squares.producer
    if not square or not (square.op == "Pow" or (square.op == "Mul" and len(set(square.inputs)) == 1)):
        return False
    difference = square.operand(0).producer
    mean = difference.operand(1).producer if difference and difference.op == "Sub" else None
    return mean is not None and mean.op in MEANS


def _variance(node: Node, view: ParserView) -> Finding | None:
    is_widened = node.op == "LayerNormalization" and (
        view.version < (2, 14) or node.attribute("stash_type") == 1
    )
    if (
        node.output.type not in ("float16", "bfloat16")
        or is_widened
        or not takes_variance_in_one_pass(view.version)
    ):
        return None
    detail = (
        "MIGraphX's GPU compiler takes this variance in one pass in 16 bits, which fails if the mean is large"
    )
    return _for_some_values(detail, "Keep it in FP32.")


def _rounded_weights(node: Node, view: ParserView) -> Finding | None:
    """From ONNX Runtime 1.21 on. It first moves both quantizing nodes up to the layer."""
    weights = node.operand(1)
    if view.version < (2, 12) or weights.type != "float" or not weights.constant:
        return None
    if weights.producer and weights.producer.op == "DequantizeLinear":
        return None
    before, after = node.operand(0).producer, node.sole_consumer()
    while before and before.op in _PASS_ON_QUANTIZATION:
        before = before.operand(0).producer
    while after and after.op in (*_PASS_ON_QUANTIZATION, "Clip", "Relu"):
        after = after.sole_consumer()
    if not (before and after and before.op == "DequantizeLinear" and after.op == "QuantizeLinear"):
        return None
    detail = "the runtime rounds its float weights to 8 bits, since its input and its result are quantized"
    return _for_some_values(detail, "Quantize its weights yourself, and check the result.")


def _merged_pairs(node: Node, view: ParserView) -> Finding | None:
    """Of QuantizeLinear, DequantizeLinear and both again, the runtime keeps one pair, with a new scale."""
    undone = node.operand(0).producer
    first = undone.operand(0).producer if undone and undone.op == "DequantizeLinear" else None
    if not first or first.op != "QuantizeLinear" or first.output.type != node.output.type:
        return None
    steps = [[each.operand(at).numbers() for at in (1, 2)] for each in (first, node)]
    is_merged = all(len(each or ()) == 1 for pair in steps for each in pair) and any(
        reader.op == "DequantizeLinear" for reader in node.consumers()
    )
    if not is_merged or steps[0] == steps[1]:
        return None
    detail = "the runtime merges it with the quantization before it, and then rounds to other steps"
    return _for_some_values(detail, "Quantize the tensor once, or put a Clip between the two.")


def _for_some_values(detail: str, fix: str) -> Finding:
    return Finding(Hazard.DEPENDS_ON_VALUES, detail, fix)


RULES: dict[str, Callable[[Node, ParserView], Finding | None]] = {
    **dict.fromkeys(["Cast", "CastLike"], _cast),
    **dict.fromkeys(["Gather", "GatherElements", "ScatterElements"], _far_index),
    **dict.fromkeys(["GroupNormalization", "LayerNormalization"], _variance),
    **dict.fromkeys(MEANS, _mean),
    **dict.fromkeys(LAYERS, _rounded_weights),
    "Div": _integer_division,
    "LogSoftmax": _log_softmax,
    "QuantizeLinear": _merged_pairs,
    "ReduceLogSumExp": _log_sum_exp,
    "Round": _round,
    "Selu": _selu,
    "Softplus": _softplus,
}
