"""Nodes that MIGraphX accepts, but computes differently from the standard."""

from collections.abc import Callable

from convert.graph.element_types import element_count
from convert.graph.flow import Node
from convert.targets.advice import EVALUATION_MODE
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding, Hazard


def hazard(node: Node, view: ParserView) -> Finding | None:
    if any(value and value.type in ("int4", "uint4") and not value.stored for value in node.inputs):
        detail = "MIGraphX unpacks 4-bit integers only in weights, and reads these as 8-bit ones"
        return Finding(Hazard.COMPUTED_DIFFERENTLY, detail, "Quantize activations to 8 bits.")
    rule = _RULES.get(node.op)
    return rule(node, view) if rule else None


def _nms(node: Node, view: ParserView) -> Finding:
    detail = "MIGraphX pads its output with zero rows, which read as detections of box 0"
    return Finding(
        Hazard.NMS_PADDED_OUTPUT, detail, "Export the model without it, and suppress boxes afterwards."
    )


def _non_zero(node: Node, view: ParserView) -> Finding | None:
    if view.knows(node.input(0)):
        return None
    detail = "MIGraphX pads its output with zeros, which read as the first element's index"
    return Finding(Hazard.NONZERO_PADDED_OUTPUT, detail, "Select with Where and a mask instead.")


def _resize(node: Node, view: ParserView) -> Finding | None:
    before, after = node.operand(0).dims, node.output.dims
    only_grows = before and after and all(new >= old for old, new in zip(before, after, strict=False))
    if node.attribute("antialias") and node.attribute("mode") != "nearest" and not only_grows:
        fix = "Resize before the model, or export with antialias=False."
        return Finding(Hazard.RESIZE_ANTIALIAS_IGNORED, "MIGraphX ignores antialias", fix)
    scales = node.attribute("scales") or node.operand(1).numbers() or ()
    if node.version <= 10 and (node.attribute("mode") == "linear" or any(scale % 1 for scale in scales)):
        detail = (
            "MIGraphX interpolates with half-pixel coordinates, where opset 10 and before use asymmetric ones"
        )
        return Finding(Hazard.COMPUTED_DIFFERENTLY, detail, "Export the model again at opset 17.")
    if node.attribute("axes", []) != sorted(node.attribute("axes", [])):
        return _ignored("the order of axes", "Give a scale for every axis, in order.")
    return None


def _pool(node: Node, view: ParserView) -> Finding | None:
    kernel = node.attribute("kernel_shape", [])
    if view.version < (2, 9) and any(step != 1 for step in node.attribute("dilations", ())):
        return _ignored("dilations", "Use ROCm 6.1 or later.")
    if not node.attribute("ceil_mode") or node.attribute("auto_pad") not in ("NOTSET", "VALID"):
        return None
    count = len(kernel)
    sizes = (node.operand(0).shape or (None,) * (count + 2))[2:]
    strides, dilations = (node.attribute(name) or [1] * count for name in ("strides", "dilations"))
    pads = node.attribute("pads") or [0] * 2 * count
    for axis in zip(sizes, kernel, strides, dilations, pads, pads[count:], strict=False):
        if _keeps_a_window_in_the_padding(*axis):
            detail = "with ceil_mode, MIGraphX keeps a last window that the standard drops"
            return Finding(Hazard.POOL_CEIL_MODE_WINDOW, detail, "Pad the input, and use ceil_mode=False.")
    return None


def _keeps_a_window_in_the_padding(
    size: int | str | None, kernel: int, stride: int, dilation: int, before: int, after: int
) -> bool:
    span = (kernel - 1) * dilation + 1
    if not isinstance(size, int):
        return stride > 1 and stride + after > span  # then it does so for some sizes
    steps = -(-(size + before + after - span) // max(stride, 1))
    return steps * stride >= size + before


def _old_softmax(node: Node, view: ParserView) -> Finding | None:
    shape, axis = node.operand(0).shape, node.attribute("axis")
    if node.version >= 13 or axis == -1 or shape is None:
        return None
    later = shape[axis:][1:]
    if element_count(later) == 1 and all(isinstance(size, int) for size in later):
        return None
    detail = "MIGraphX normalises one axis, where opset 12 and before normalise every axis from it on"
    return Finding(Hazard.COMPUTED_DIFFERENTLY, detail, "Export the model again at opset 17.")


def _dropout(node: Node, view: ParserView) -> Finding | None:
    training = node.input(2)
    if training is None or training.numbers() == [False] or node.operand(1).numbers() == [0]:
        return None
    return _ignored("training_mode", EVALUATION_MODE)


def _integer_product(node: Node, view: ParserView) -> Finding | None:
    if any(node.operand(side).type == "uint8" and not node.input(side + 2) for side in (0, 1)):
        detail = "MIGraphX takes an omitted uint8 zero point as 128, not 0"
        return Finding(Hazard.COMPUTED_DIFFERENTLY, detail, "Give both zero points explicitly.")
    return None


def _log_probabilities(node: Node, view: ParserView) -> Finding | None:
    if not any(node.outputs[1:]):
        return None
    detail = "MIGraphX returns log_prob for the labelled classes only"
    return Finding(Hazard.COMPUTED_DIFFERENTLY, detail, "Leave the loss out of the exported model.")


def _recurrent(node: Node, view: ParserView) -> Finding | None:
    for name in ("activation_alpha", "activation_beta"):
        if name in node.attributes:
            return _ignored(name, "Use the default activations.")
    return None


def _gather_elements(node: Node, view: ParserView) -> Finding | None:
    if node.attribute("axis") and any(index < 0 for index in node.operand(1).numbers() or ()):
        detail = "MIGraphX reads a negative index from the row before"
        return Finding(Hazard.COMPUTED_DIFFERENTLY, detail, "Add the axis's size to negative indices.")
    return None


def _loop(node: Node, view: ParserView) -> Finding | None:
    trips, stacks_outputs = node.input(0), len(node.outputs) > len(node.inputs) - 2
    if trips and (not stacks_outputs or (view.knows(trips) and not node.input(1))):
        return None
    detail = "MIGraphX fixes its iterations at load, at ten unless it can tell, and pads its outputs"
    return Finding(Hazard.COMPUTED_DIFFERENTLY, detail, "Unroll it, or run the loop outside the model.")


def _round(node: Node, view: ParserView) -> Finding | None:
    if view.version >= (2, 9):
        return None
    detail = "MIGraphX rounds halves away from zero, not to even"
    return Finding(Hazard.COMPUTED_DIFFERENTLY, detail, "Use ROCm 6.1 or later.")


def _ignored(what: str, fix: str) -> Finding:
    return Finding(Hazard.ATTRIBUTE_IGNORED, f"MIGraphX ignores {what}", fix)


_RULES: dict[str, Callable[[Node, ParserView], Finding | None]] = {
    **dict.fromkeys(["AveragePool", "LpPool", "MaxPool"], _pool),
    **dict.fromkeys(["ConvInteger", "MatMulInteger"], _integer_product),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], _recurrent),
    **dict.fromkeys(["LogSoftmax", "Softmax"], _old_softmax),
    **dict.fromkeys(["Resize", "Upsample"], _resize),
    "Dropout": _dropout,
    "GatherElements": _gather_elements,
    "Loop": _loop,
    "NonMaxSuppression": _nms,
    "NonZero": _non_zero,
    "Round": _round,
    "SoftmaxCrossEntropyLoss": _log_probabilities,
}
