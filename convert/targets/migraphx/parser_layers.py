"""What MIGraphX's parser refuses in convolutions, normalisations, losses, RNNs and attention."""

from collections.abc import Callable

from convert.graph.flow import Node
from convert.graph.windows import window_axes
from convert.targets.migraphx.view import ParserView, Refusal

_REPLACE = "Replace it in the source model."
_UNFUSE = "Use the model as it was before ONNX Runtime's transformer fusions."
_ACTIVATIONS = ("tanh", "relu", "sigmoid", "leakyrelu", "elu")


def _padding(node: Node, view: ParserView) -> Refusal:
    if "pads" in node.attributes and node.attribute("auto_pad", "NOTSET") != "NOTSET":
        return "pads together with auto_pad", "Keep only one of the two."
    return None


def _pool(node: Node, view: ParserView) -> Refusal:
    sizes = (node.operand(0).dims or ())[2:]
    if any(axis.room < 0 for axis in window_axes(node.attribute, sizes, node.attribute("kernel_shape", ()))):
        return "a window that is larger than its input", "Pad the input, or use a global pool."
    return _padding(node, view)


def _conv_transpose(node: Node, view: ParserView) -> Refusal:
    if view.version < (2, 16) and node.attribute("auto_pad") != "NOTSET":
        return "auto_pad", "Give its pads explicitly."
    # The default padding has two entries, which passes for the two sides of one axis.
    if node.operand(1).rank == 3 and "pads" not in node.attributes:
        return "a 1-D kernel without pads", "Give its pads explicitly."
    return _padding(node, view)


def _layer_norm(node: Node, view: ParserView) -> Refusal:
    data = node.operand(0)
    if data.rank is not None and data.rank < 2:
        return "an input of fewer than two dimensions", "Add a batch dimension."
    if view.version >= (2, 14) and node.op == "LayerNormalization" and data.type == "double":
        return "float64", "Use FP32 there in the source model."
    return _rms_rank(node, view) if node.op != "LayerNormalization" else None


def _rms_rank(node: Node, view: ParserView) -> Refusal:
    rank = node.operand(0).rank
    if node.op == "SkipLayerNormalization" and rank == 2:
        return "an input of two dimensions", _UNFUSE
    is_limited = node.op != "SimplifiedLayerNormalization" or view.version < (2, 13)
    return ("an input of more than three dimensions", _UNFUSE) if is_limited and rank and rank > 3 else None


def _group_norm(node: Node, view: ParserView) -> Refusal:
    shape, scales = node.operand(0).shape, node.operand(1).size
    fix = "Use opset 17, at which an exporter writes it with InstanceNormalization."
    if shape is not None and len(shape) <= 2:
        return "an input of two dimensions", fix
    if view.version < (2, 13):
        return None if scales in (None, node.attribute("num_groups")) else ("one scale a channel", fix)
    if shape and scales and isinstance(shape[1], int) and scales != shape[1]:
        return "one scale a group", fix
    return None


def _mean_variance_norm(node: Node, view: ParserView) -> Refusal:
    rank = node.operand(0).rank
    if rank and len(node.attribute("axes", (0, 2, 3))) != rank - 1:
        return "any axes but all except one", _REPLACE
    return None


def _lp_norm(node: Node, view: ParserView) -> Refusal:
    return None if node.attribute("p") in (1, 2) else ("any p but 1 and 2", _REPLACE)


def _celu(node: Node, view: ParserView) -> Refusal:
    return None if node.attribute("alpha") else ("an alpha of 0", _REPLACE)


def _loss(node: Node, view: ParserView) -> Refusal:
    fix = "Leave the loss out of the exported model."
    shape = node.operand(0).shape
    if not shape or len(shape) < 2:
        return None
    classes = shape[1]
    # It sizes a permutation by the number of classes, where it means the rank.
    if (len(shape) > 3 or (len(shape) == 3 and shape[2] != 1)) and classes != len(shape):
        return "scores of more than two dimensions", fix
    ignored = node.attribute("ignore_index")
    is_outside = ignored is not None and (ignored < 0 or (isinstance(classes, int) and ignored >= classes))
    if is_outside and node.attribute("reduction") != "none" and node.operand(1).size != 1:
        return "an ignore_index outside the classes", fix
    return None


def _recurrent(node: Node, view: ParserView) -> Refusal:
    activations = node.attribute("activations", [])
    if unknown := [name for name in activations if name.lower() not in _ACTIVATIONS]:
        return f"the {unknown[0]} activation", _REPLACE
    return None


def _grid_sample(node: Node, view: ParserView) -> Refusal:
    return None if node.operand(0).rank in (None, 4) else ("any but 4-D input", _REPLACE)


def _attention(node: Node, view: ParserView) -> Refusal:
    if not node.domain:
        return _standard_twin(node)
    if node.attribute("unidirectional") or node.attribute("do_rotary"):
        return "unidirectional and rotary attention", _UNFUSE
    if any(node.inputs[4:]):
        return "past state and attention bias", _UNFUSE
    return None if node.operand(3).rank in (None, 2) else ("any but a 2-D mask", _UNFUSE)


def _rotary_embedding(node: Node, view: ParserView) -> Refusal:
    if not node.domain:
        return _standard_twin(node)
    if node.attribute("is_packed_batching") or node.attribute("scale", 1) != 1:
        return "packed batching and scale", _UNFUSE
    return None


def _standard_twin(node: Node) -> Refusal:
    return f"the standard {node.op}, which it reads as Microsoft's", "Use --opset 22 or lower."


def _multi_head_attention(node: Node, view: ParserView) -> Refusal:
    if view.version < (2, 15) and len(node.inputs) > 3:
        return "a bias, a mask and past state", _UNFUSE
    if view.version == (2, 15) and len(node.inputs) > 5:
        return "attention bias and past state", _UNFUSE
    return None


def _group_query_attention(node: Node, view: ParserView) -> Refusal:
    if view.version >= (2, 12) and node.attribute("softcap"):
        return "softcap", _UNFUSE
    most = 11 if view.version >= (2, 15) else 9
    return None if 7 <= len(node.inputs) <= most else ("this number of inputs", _UNFUSE)


def _matmul_n_bits(node: Node, view: ParserView) -> Refusal:
    return None if node.attribute("bits", 4) == 4 else ("any but 4-bit weights", "Quantize to 4 bits.")


def _fast_gelu(node: Node, view: ParserView) -> Refusal:
    return ("float64", "Use FP32 there in the source model.") if node.output.type == "double" else None


RULES: dict[str, Callable[[Node, ParserView], Refusal]] = {
    **dict.fromkeys(["AveragePool", "LpPool", "MaxPool"], _pool),
    **dict.fromkeys(["Conv", "ConvInteger", "QLinearConv"], _padding),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], _recurrent),
    **dict.fromkeys(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"], _loss),
    **dict.fromkeys(["LayerNormalization", "SimplifiedLayerNormalization"], _layer_norm),
    **dict.fromkeys(["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"], _layer_norm),
    "Attention": _attention,
    "Celu": _celu,
    "ConvTranspose": _conv_transpose,
    "FastGelu": _fast_gelu,
    "GridSample": _grid_sample,
    "GroupNormalization": _group_norm,
    "GroupQueryAttention": _group_query_attention,
    "LpNormalization": _lp_norm,
    "MatMulNBits": _matmul_n_bits,
    "MeanVarianceNormalization": _mean_variance_norm,
    "MultiHeadAttention": _multi_head_attention,
    "RotaryEmbedding": _rotary_embedding,
}
