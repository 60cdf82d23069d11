"""What MIGraphX gets wrong in convolutions, pools, normalisations, RNNs and quantized operators."""

import math
from collections.abc import Callable

from convert.graph.element_types import element_count
from convert.graph.flow import Node, Value
from convert.graph.windows import transposed_axes, window_axes
from convert.targets.migraphx.compiler.views import strided_pixels
from convert.targets.migraphx.hazards_tensors import has_own_padding, windows_that_absorb_padding
from convert.targets.migraphx.provenance import is_never_negative, readers_past_views
from convert.targets.migraphx.view import ParserView, differs, ignored
from convert.targets.reasons import Finding, Hazard

_MOST_ELEMENTS_DILATED = 100_000
_WEAK_LRN = 5e-5
_AS_QDQ = "Quantize the model in the QDQ format."
# Where each quantizing operator has its result's zero point.
_ZERO_POINTS = {"QLinearAdd": 7, "QLinearConv": 7, "QLinearMatMul": 7, "QuantizeLinear": 2}
_ACTIVATED = ("Add", "BatchNormalization", "Conv", "ConvTranspose", "Gemm", "InstanceNormalization", "MatMul")


def _pool(node: Node, view: ParserView) -> Finding | None:
    kernel = node.attribute("kernel_shape", [])
    sizes = (node.operand(0).shape or (None,) * (len(kernel) + 2))[2:]
    # Where a size is open, the findings are those of any size that would have them.
    axes = window_axes(node.attribute, [size if isinstance(size, int) else 0 for size in sizes], kernel)
    rounds_up = node.attribute("ceil_mode") and node.attribute("auto_pad") in ("NOTSET", "VALID")
    overhangs = rounds_up and any(axis.room % axis.stride if axis.size else axis.stride > 1 for axis in axes)
    if any(axis.dilation != 1 for axis in axes):
        if view.version < (2, 9):
            return ignored("dilations", "Use ROCm 6.1 or later.")
        is_padded = has_own_padding(node) and not node.attribute("count_include_pad")
        size = element_count(node.operand(0).shape)
        if is_padded or overhangs or size > _MOST_ELEMENTS_DILATED:
            detail = "MIGraphX's GPU compiler refuses a dilated pool that is padded or large"
            return Finding(Hazard.GPU_COMPILE_FAILS, detail, "Write it as a depthwise convolution.")
    for axis in axes if rounds_up else ():
        last = -(-axis.room // axis.stride) * axis.stride
        in_padding = last >= axis.size + axis.before if axis.size else axis.stride + axis.after > axis.span
        if in_padding and (axis.size or axis.stride > 1):
            detail = "with ceil_mode, MIGraphX keeps a last window that the standard drops"
            return Finding(Hazard.POOL_CEIL_MODE_WINDOW, detail, "Pad the input, and use ceil_mode=False.")
    is_cropped = node.op != "MaxPool" and (rounds_up or not node.attribute("count_include_pad"))
    for axis in (each for each in axes if is_cropped and each.size and each.before != each.after):
        # It pads both sides alike, by whole strides at the start, and crops the result.
        both = axis.before - min(axis.before - axis.after, 0) // axis.stride * axis.stride
        room = axis.size + 2 * both - axis.span
        last = (-(-room // axis.stride) if rounds_up else room // axis.stride) * axis.stride - both
        if last > axis.size or both > axis.span:
            detail = "with unequal pads, MIGraphX puts a window outside the tensor"
            code = Hazard.POOL_CEIL_MODE_WINDOW if rounds_up else Hazard.COMPUTED_DIFFERENTLY
            return Finding(code, detail, "Pad the input first, and use ceil_mode=False.")
    if overhangs and node.attribute("count_include_pad"):
        detail = "with ceil_mode and count_include_pad, MIGraphX and the CPU can divide by different counts"
        return differs(detail, "Pad the input, and use ceil_mode=False.")
    return None


def _conv_transpose(node: Node, view: ParserView) -> Finding | None:
    """MIGraphX crops by the stated pads, and then adds zeros at the end up to the size that it needs."""
    count = (node.operand(1).rank or 2) - 2
    pads = node.attribute("pads") or [0] * 2 * count
    extras = node.attribute("output_padding") or [0] * count
    fix = "Take the output padding off the pads at the end, and give no output_shape."
    if node.attribute("output_shape") or node.attribute("auto_pad") != "NOTSET":
        sizes, kernel = (node.operand(0).shape or ())[2:], (node.operand(1).dims or ())[2:]
        known = [size for size in sizes if isinstance(size, int)]
        axes = transposed_axes(node.attribute, known, kernel) if len(known) == count else []
        needed = [axis.before for axis in axes] + [max(axis.after, 0) for axis in axes]
        if node.attribute("output_shape") and needed != pads:
            return differs("MIGraphX does not work out its pads from output_shape", fix)
        if not node.attribute("output_shape") and any(extras):
            return differs("with auto_pad, MIGraphX leaves the rows of output_padding empty", fix)
        extras = [max(-axis.after, 0) for axis in axes]
    if any(extra and after for extra, after in zip(extras, pads[count:], strict=False)):
        return differs("with pads and output_padding, MIGraphX leaves the last rows empty", fix)
    readers = windows_that_absorb_padding(node) if not node.input(2) else []
    if not any(extras):  # stated zeros are merged too, and replace a Conv's own padding
        is_stated = bool(node.attribute("output_padding"))
        readers = [each for each in readers if is_stated and each.op == "Conv"]
    if any(reader.op != "Conv" or has_own_padding(reader) for reader in readers):
        return differs("MIGraphX merges its output padding into the next node's padding", "Give it a bias.")
    return None


def _old_softmax(node: Node, view: ParserView) -> Finding | None:
    shape, axis = node.operand(0).shape, node.attribute("axis")
    if node.version >= 13 or axis == -1 or shape is None:
        return None
    later = shape[axis:][1:]
    if element_count(later) == 1 and all(isinstance(size, int) for size in later):
        return None
    detail = "MIGraphX normalises one axis, where opset 12 and before normalise every axis from it on"
    return differs(detail, "Add --opset 17 to convert export or convert optimize.")


def _layer_norm(node: Node, view: ParserView) -> Finding | None:
    rank, axis = node.operand(0).rank, node.attribute("axis")
    if rank and 0 < axis % rank < rank - 1 and any(each.rank == 1 for each in node.reads()[1:]):
        detail = "MIGraphX lays a one-dimensional scale along the first normalised axis, not the last"
        return differs(detail, "Give the scale and the bias the whole normalised shape.")
    return None


def _lrn(node: Node, view: ParserView) -> Finding | None:
    size, bias = node.attribute("size", 1), node.attribute("bias")
    detail = "MIGraphX's reference kernel carries each channel's scale on to the next; no GPU has been tried"
    fix = "Write it with a pool over the channels."
    if node.attribute("alpha") > _WEAK_LRN * size * bias:
        return differs(detail, fix)
    # This error shows only where a later step magnifies it, so a misread view is the graver doubt.
    return strided_pixels(node, view) or Finding(Hazard.DEPENDS_ON_VALUES, detail, fix)


def _log_probabilities(node: Node, view: ParserView) -> Finding | None:
    if not any(node.outputs[1:]):
        return None
    detail = "MIGraphX returns log_prob for the labelled classes only"
    return differs(detail, "Leave the loss out of the exported model.")


def _recurrent(node: Node, view: ParserView) -> Finding | None:
    for name in ("activation_alpha", "activation_beta"):
        if name in node.attributes:
            return ignored(name, "Use the default activations.")
    for name in ("clip", "input_forget"):
        if node.attribute(name):
            return ignored(name, "Write the cell out in the source model.")
    return None


def _integer_product(node: Node, view: ParserView) -> Finding | None:
    for data, zero_point in ((node.operand(side), node.input(side + 2)) for side in (0, 1)):
        if data.type == "uint8" and not zero_point:
            return differs(
                "MIGraphX takes an omitted uint8 zero point as 128, not 0", "Give both zero points."
            )
        middle = {128 if data.type == "uint8" else 0}
        if node.op == "MatMulInteger" and zero_point and set(zero_point.numbers() or [None]) != middle:
            return differs("MIGraphX subtracts its zero points in eight bits, which overflows", _AS_QDQ)
    return None


def _quantized(node: Node, view: ParserView) -> Finding | None:
    if node.op == "QLinearConv" and view.version < (2, 16) and node.input(8):
        return differs("MIGraphX does not scale its bias", _AS_QDQ)
    if node.op == "QuantizeLinear" and (finding := _infinite_scale(node, view)):
        return finding
    source = node.operand(0)
    turned = source.producer if node.op == "QuantizeLinear" and node.operand(1).size == 1 else None
    if turned and turned.op == "Transpose" and turned.operand(0).is_output:
        detail = (
            "the runtime also quantizes the output before its Transpose, which only the GPU compiler undoes"
        )
        return Finding(Hazard.DEPENDS_ON_VALUES, detail, "Put a Clip between the two.")
    if node.op == "QuantizeLinear" and is_never_negative(source):
        return None
    lowest = -128 if node.output.type == "int8" else 0
    zero_point = node.input(_ZERO_POINTS[node.op])
    scale = node.operand(_ZERO_POINTS[node.op] - 1).numbers()
    is_undone = any(
        reader.op.startswith(("DequantizeLinear", "QLinear")) and reader.operand(at + 1).numbers() == scale
        for reader, at in readers_past_views(node.output)
    )
    if is_undone and (zero_point.numbers() if zero_point else [0]) == [lowest]:
        detail = (
            "it serves as a ReLU too, which is lost when MIGraphX's GPU compiler removes the quantization"
        )
        fix = "Quantize symmetrically, which keeps the ReLU as a node."
        is_likely = node.op != "QuantizeLinear" or _follows_a_layer(source)
        return differs(detail, fix) if is_likely else Finding(Hazard.DEPENDS_ON_VALUES, detail, fix)
    return None


def _infinite_scale(node: Node, view: ParserView) -> Finding | None:
    """A calibration that overflowed leaves one. It makes NaN, whose integer differs between runtimes."""
    if has_finite_scale(node):
        return None
    return differs("its scale is not a finite number", "Calibrate again, on inputs that do not overflow.")


def has_finite_scale(node: Node) -> bool:
    return all(map(math.isfinite, node.operand(1).numbers() or ()))


def _dynamic_quantize(node: Node, view: ParserView) -> Finding | None:
    """It gives the scale and the zero point as many axes as the input has."""
    rank, pending = node.operand(0).rank or 0, [each for each in node.outputs[1:] if each]
    for value in pending if rank > 1 else ():
        results = [each.output for each in value.uses if each.op not in ("ConvInteger", "MatMulInteger")]
        pending += [each for each in results if (each.rank or 0) < rank and each not in pending]
        if value.is_output:
            return differs("MIGraphX gives its scale and zero point more axes", "Do not return them.")
    return None


def _follows_a_layer(value: Value) -> bool:
    return value.producer is not None and value.producer.op in _ACTIVATED


RULES: dict[str, Callable[[Node, ParserView], Finding | None]] = {
    **dict.fromkeys(["AveragePool", "LpPool", "MaxPool"], _pool),
    **dict.fromkeys(["ConvInteger", "MatMulInteger"], _integer_product),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], _recurrent),
    **dict.fromkeys(["LogSoftmax", "Softmax"], _old_softmax),
    **dict.fromkeys(_ZERO_POINTS, _quantized),
    "ConvTranspose": _conv_transpose,
    "DequantizeLinear": _infinite_scale,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "LayerNormalization": _layer_norm,
    "LRN": _lrn,
    "SoftmaxCrossEntropyLoss": _log_probabilities,
}
