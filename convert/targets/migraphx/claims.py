"""The first gate: whether the MIGraphX provider claims a node. A declined node falls back."""

from collections.abc import Callable

from convert.graph.flow import Node, Value
from convert.targets.advice import MAKE_CONSTANT, replace_or_allow
from convert.targets.reasons import Finding, Reason
from convert.targets.registry import TARGETS, Target
from convert.targets.tables import listed_operators

MOST_DECLINED = 10

_NEVER = (99, 0)
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_FIRST_MIGRAPHX_FOR_TYPE = {
    **dict.fromkeys(["float16", "float", "double", "bool", *_INTEGERS], (2, 8)),
    **dict.fromkeys(
        ["float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "int4", "uint4"], (2, 11)
    ),
    "bfloat16": (2, 13),
    "float4e2m1": (2, 15),
}
# Inputs that must be computable from initializers and Shape nodes alone.
_SHAPE_LIKE_INPUTS = {
    "ConstantOfShape": {0: "shape"},
    "Expand": {1: "shape"},
    "NonZero": {0: "input"},
    "OneHot": {1: "depth"},
    "Pad": {1: "pads"},
    "Range": {0: "start", 1: "limit", 2: "delta"},
    "ReduceSum": {1: "axes"},
    "Reshape": {1: "shape"},
    "Slice": {1: "starts", 2: "ends", 3: "axes", 4: "steps"},
    "Split": {1: "split"},
    "Squeeze": {1: "axes"},
    "Tile": {1: "repeats"},
    "TopK": {1: "k"},
    "Unsqueeze": {1: "axes"},
}
_NOT_CHECKED_BY_PLUGIN = ("NonZero", "Reshape")


def declined(target: Target, node: Node, is_computable: Callable[[Value], bool]) -> Finding | None:
    if node.op not in listed_operators(target):
        return Finding(Reason.OP_NOT_LISTED, "not on the MIGraphX provider's list", _not_listed_fix(node))
    for value in (*node.reads(), *node.outputs):
        if (
            value
            and value.type
            and _FIRST_MIGRAPHX_FOR_TYPE.get(value.type, _NEVER) > (target.migraphx or _NEVER)
        ):
            detail = f"MIGraphX takes no {value.type} values"
            return Finding(Reason.TYPE_NOT_SUPPORTED, detail, replace_or_allow(node.op))
    if node.domain:
        return None
    if (rule := _MODE_RULES.get(node.op)) and (mode := rule(target, node)):
        return Finding(Reason.MODE_NOT_SUPPORTED, f"MIGraphX declines {mode}", replace_or_allow(node.op))
    for position, name in _shape_like_inputs(target, node).items():
        if position >= len(node.inputs):
            continue
        value = node.inputs[position]
        if value is None and not target.is_plugin:
            detail = f"MIGraphX declines it when its {name} input is left empty"
            return Finding(Reason.MODE_NOT_SUPPORTED, detail, f"Give its {name}, or drop the empty input.")
        if value and not is_computable(value):
            if node.op == "NonZero":
                detail = "MIGraphX declines it, since its output's size depends on the data"
                return Finding(Reason.INPUT_NOT_CONSTANT, detail, replace_or_allow(node.op))
            detail = f"MIGraphX needs its {name} to be known at load, but it is computed from the data"
            if value.graph is not node.graph:
                detail = f"MIGraphX needs its {name} to be known at load, but it comes from an outer graph"
            return Finding(Reason.INPUT_NOT_CONSTANT, detail, MAKE_CONSTANT)
    return None


def _not_listed_fix(node: Node) -> str:
    takers = (name for name, target in TARGETS.items() if node.op in listed_operators(target))
    return replace_or_allow(node.op, taken_by=next(takers, None))


def _shape_like_inputs(target: Target, node: Node) -> dict[int, str]:
    if target.is_plugin and node.op in _NOT_CHECKED_BY_PLUGIN:
        return {}
    inputs = _SHAPE_LIKE_INPUTS.get(node.op, {})
    if (
        node.op == "Pad"
        and len(node.inputs) == 3
        and node.attribute("mode") == "constant"
        and not target.has_late_fixes
    ):
        return inputs | {2: "constant_value"}
    return inputs


def _arg_extreme(target: Target, node: Node) -> str | None:
    return "select_last_index" if node.attribute("select_last_index") else None


def _integer_product(target: Target, node: Node) -> str | None:
    if target.migraphx and target.migraphx < (2, 10):
        if len(node.inputs) != 2 or node.operand(0).type != "int8":
            return "zero points and unsigned inputs"
        if node.op == "ConvInteger" and node.operand(0).rank != 4:
            return "any but a 2-D convolution"
    return None


def _max_pool(target: Target, node: Node) -> str | None:
    if len(node.outputs) > 1:
        return "its indices output"
    if any(dilation != 1 for dilation in node.attribute("dilations", ())):
        return "dilations"
    if node.attribute("storage_order"):
        return "column-major storage"
    return "8-bit input" if node.operand(0).type in ("int8", "uint8") and not target.is_plugin else None


def _pad(target: Target, node: Node) -> str | None:
    mode = node.attribute("mode")
    allowed = mode in ("constant", "reflect") or (mode == "edge" and target.has_late_fixes)
    return None if allowed else f"{mode} mode"


def _resize(target: Target, node: Node) -> str | None:
    if node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
        return "tf_crop_and_resize"
    return "cubic mode" if node.attribute("mode") == "cubic" else None


def _slice(target: Target, node: Node) -> str | None:
    # The provider narrows both to 32 bits, so an end of INT64_MAX reads as -1.
    starts, ends = ([_as_int32(n, target) for n in node.attribute(name, ())] for name in ("starts", "ends"))
    return "a start after its end" if any(a > b for a, b in zip(starts, ends, strict=False)) else None


def _as_int32(number: int, target: Target) -> int:
    return number if target.has_late_fixes else (number + 2**31) % 2**32 - 2**31


def _split(target: Target, node: Node) -> str | None:
    shape = node.operand(0).shape
    if shape == (0,):
        return "an empty input"
    is_open_vector = shape is not None and len(shape) == 1 and not isinstance(shape[0], int)
    return "a vector of unknown length" if is_open_vector and not target.is_plugin else None


_MODE_RULES: dict[str, Callable[[Target, Node], str | None]] = {
    "ArgMax": _arg_extreme,
    "ArgMin": _arg_extreme,
    "ConvInteger": _integer_product,
    "MatMulInteger": _integer_product,
    "MaxPool": _max_pool,
    "Pad": _pad,
    "Resize": _resize,
    "Upsample": _resize,
    "Slice": _slice,
    "Split": _split,
}
