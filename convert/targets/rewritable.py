"""Whether `convert optimize` removes a finding. Its rules are too heavy for the audit to import.

A condition here says what its rule asks of a node. The fuzzer holds the two together.
"""

from collections.abc import Callable, Sequence

import onnx

from convert.graph.flow import Node, Value
from convert.graph.offsets import OffsetReader, window
from convert.graph.windows import transposed_axes
from convert.targets.migraphx.fusion import LAYERS
from convert.targets.migraphx.hazards_layers import has_finite_scale
from convert.targets.migraphx.hazards_numbers import MEANS
from convert.targets.migraphx.parser import COUNTS_ITS_INPUTS
from convert.targets.migraphx.provenance import is_float, is_mask
from convert.targets.migraphx.waste import RESIZING
from convert.targets.reasons import DRAGGED, Finding, Hazard, Reason

MOST_UNROLLED_NODES = 20_000
# For each operator that fails on some integers, the input that holds them. Gather's can be clamped.
UNSAFE_WHEN_NOT_TAKEN = dict.fromkeys(("Div", "GatherND", "Mod", "ScatterElements", "ScatterND"), 1)
VARIANCES = (*MEANS, "GroupNormalization", "LayerNormalization")
QUANTIZED_EXTRAS = (
    *("QGemm", "QLinearAdd", "QLinearAveragePool", "QLinearConcat", "QLinearGlobalAveragePool"),
    *("QLinearLeakyRelu", "QLinearMul", "QLinearSigmoid"),
)
COMPILER_FAULTS = (Hazard.GPU_COMPILE_FAILS, Hazard.GPU_COMPILE_MAY_FAIL)
MISCOMPILATIONS = (Hazard.MISCOMPILED, Hazard.MAY_BE_MISCOMPILED)
LOST_OUTPUT = Finding(
    Reason.RUNTIME_FAULT,
    "the provider loses an output of it that no node reads, because the others have so many readers",
    "Copy that output with a Gather.",
)
_SEQUENCES = (
    *("ConcatFromSequence", "SplitToSequence", "SequenceConstruct", "SequenceEmpty"),
    *("SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength"),
)
_MISSING = (Reason.OP_NOT_LISTED, Reason.NO_KERNEL)
_TYPE_FAULTS = (Reason.NO_PROVIDER, Reason.NO_KERNEL_FOR_TYPE, Reason.PARSER_REJECTS)
_NEVER_REMOVED = (
    *DRAGGED,
    *(Reason.TYPE_NOT_SUPPORTED, Reason.NO_KERNEL_FOR_OPSET, Reason.NO_KERNEL_FOR_TYPE, Reason.NO_PROVIDER),
    *(Reason.FOLLOWS_SHAPE, Reason.SHAPE_ARITHMETIC, Reason.INVALID_GRAPH, Reason.RUNTIME_FAULT),
    *(Reason.OP_UNKNOWN, Reason.NOT_PREDICTED, Hazard.SCALAR_OUTPUT_RESHAPED),
)

# Whether the rule applies or, where the audit cannot tell, the condition as a clause.
Applies = bool | str


def with_rewrite_advice(node: Node, finding: Finding) -> Finding:
    takes_any_shape = finding.code == Hazard.SLOW_ON_GPU and node.op not in RESIZING
    applies = takes_any_shape or _applies(node, finding)
    is_open = any(value.dims is None and not value.container for value in node.reads())
    if applies is True and is_open and not takes_any_shape:
        applies = "its shapes are fixed, as by --input"
    if not applies:
        return finding
    advice = "rewrites it" if applies is True else f"can rewrite it if {applies}"
    return Finding(finding.code, finding.detail, f"convert optimize {advice}. Otherwise: {finding.fix}")


def has_function_body(op: str) -> bool:
    schema = onnx.defs.get_schema(op) if onnx.defs.has(op) else None
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def _applies(node: Node, finding: Finding) -> Applies:
    code, values = finding.code, [*node.reads(), *filter(None, node.outputs)]
    if code in _TYPE_FAULTS and any(value.type == "double" for value in values):
        return "nothing needs its float64 digits"
    if code in _NEVER_REMOVED:
        return finding == LOST_OUTPUT
    if node.domain:
        return node.op in QUANTIZED_EXTRAS and not node.attribute("channels_last")
    if node.operator and not node.operator.schema:  # the runtime's own, under a standard operator's name
        return False
    is_shielded = code in COMPILER_FAULTS and node.op != "Loop"
    is_shielded |= code in MISCOMPILATIONS and node.op not in RESIZING
    if is_shielded or (code == Hazard.DEPENDS_ON_VALUES and node.op in (*VARIANCES, *LAYERS)):
        return True
    if code == Hazard.COMPUTED_DIFFERENTLY and node.op == "Transpose":
        return True
    if code == Reason.PARSER_REJECTS and node.op in COUNTS_ITS_INPUTS and node.inputs[-1] is None:
        return True
    if node.op in CONDITIONS:
        return (
            node.op == "Concat" or all(value.size != 0 for value in node.outputs if value)
        ) and CONDITIONS[node.op](node)
    if code in (*_MISSING, Reason.PARSER_REJECTS) and has_function_body(node.op):
        return "the target takes the operators of its ONNX function body"
    return False


def _constant(*positions: int) -> Callable[[Node], bool]:
    return lambda node: all(value.constant for at in positions if (value := node.input(at)))


def _always(node: Node) -> bool:
    return True


def _bitwise(node: Node) -> Applies:
    return (any if node.op == "BitwiseAnd" else all)(map(is_mask, node.reads()))


def _resize(node: Node) -> Applies:
    is_exact = is_float(node.operand(0)) or node.attribute("mode") == "nearest"
    return is_exact and _constant(1, 2, 3)(node)


def _max_pool(node: Node) -> Applies:
    axes = zip(node.attribute("dilations") or (), (node.operand(0).dims or ())[2:], strict=False)
    return all(dilation <= size for dilation, size in axes) or "none of its windows holds only padding"


def _roi_align(node: Node) -> Applies:
    return node.attribute("sampling_ratio") > 0 or "its adaptive sampling needs no tensor that is too large"


def _conv_transpose(node: Node) -> Applies:
    axes = transposed_axes(node.attribute, (node.operand(0).dims or ())[2:], (node.operand(1).dims or ())[2:])
    return all(-axis.after < max(axis.stride, axis.dilation) for axis in axes)


def _pad(node: Node) -> Applies:
    pads, sizes = node.attribute("pads") or node.operand(1).numbers() or [], node.operand(0).dims or ()
    axes = [axis % len(sizes) for axis in node.operand(3).numbers() or range(len(sizes)) if sizes]
    crops = (
        min(before, 0) + min(after, 0) for before, after in zip(pads, pads[len(pads) // 2 :], strict=False)
    )
    is_left = all(sizes[axis] + crop > 0 for axis, crop in zip(axes, crops, strict=False))
    return _constant(1, 3)(node) and (is_left or node.attribute("mode") == "constant")


def _slice(node: Node) -> Applies:
    def source(value: Value) -> tuple[str, Sequence[Value]]:
        if (producer := value.producer) is None:
            return "", ()
        is_integer_cast = producer.op == "Cast" and not is_float(producer.operand(0))
        return "Identity" if is_integer_cast else producer.op, producer.reads()

    reader = OffsetReader[Value](lambda it: it.numbers() if it.constant else None, lambda it: it.size, source)
    count, dims = node.operand(1).size or 0, node.operand(0).dims or ()
    axes, steps = node.operand(3).numbers() or range(count), node.operand(4).numbers() or [1] * count
    for at, axis, step in zip(range(count), axes, steps, strict=False):
        (moving, first), (other, last) = (reader.at(node.operand(side), at) for side in (1, 2))
        if moving != other:
            return False
        is_window = moving is not None and step and -len(dims) <= axis < len(dims)
        if is_window and not window(first, last, int(step), dims[int(axis)]):
            return False
    return _constant(3, 4)(node)


def _if(node: Node) -> Applies:
    if node.operand(0).constant:
        return True
    inner = [each for graph in node.subgraphs.values() for each in graph.all_nodes()]
    for each in inner:
        read = each.input(UNSAFE_WHEN_NOT_TAKEN.get(each.op, len(each.inputs)))
        if each.domain or (read and not is_float(read) and not read.constant):
            return False
    shapes = [[value.dims for value in graph.outputs] for graph in node.subgraphs.values()]
    if any(each.subgraphs for each in inner) or any(None in each for each in shapes):
        return "its branches agree in shape, and hold no control flow that must stay"
    return all(each == shapes[0] for each in shapes)


def _loop(node: Node) -> Applies:
    body, trips = node.subgraphs.get("body"), node.operand(0)
    if not body or not _constant(0, 1)(node) or any(each.domain for each in body.nodes):
        return False
    going = body.outputs[0]
    while going.producer and going.producer.op == "Identity":
        going = going.producer.operand(0)
    goes_on = not node.input(1) or going in body.inputs[1:2] or going.numbers() == [True]
    if not (goes_on and trips.numbers()) or any(each.subgraphs for each in body.nodes):
        return "its number of iterations follows from constants"
    return 0 < max(trips.numbers() or ()) * len(body.nodes) <= MOST_UNROLLED_NODES


def _each(operators: str, condition: Callable[[Node], Applies]) -> dict[str, Callable[[Node], Applies]]:
    return dict.fromkeys(operators.split(), condition)


# Each operator that has a rule, and what the rule asks of a node besides fixed shapes.
CONDITIONS: dict[str, Callable[[Node], Applies]] = {
    **_each("AveragePool BitwiseNot Cast CastLike ConvInteger EyeLike GlobalLpPool GridSample", _always),
    **_each("Gather GatherElements Hardmax IsInf IsNaN LogSoftmax LpPool LRN QLinearConv", _always),
    **_each("ScatterElements ScatterND Selu Shrink Size Softmax Softplus", _always),
    **_each("ArgMax ArgMin", lambda node: bool(node.attribute("select_last_index"))),
    **_each("AffineGrid ReduceLogSumExp Trilu", _constant(1)),
    **_each("BitwiseAnd BitwiseOr BitwiseXor", _bitwise),
    **_each(
        "Div ReduceMean",
        lambda node: "int" in (node.output.type or "") and _constant(1)(node) | (node.op == "Div"),
    ),
    **_each("Flatten Reshape Squeeze Unsqueeze", lambda node: node.output.size == 1),
    **_each("Resize Upsample", _resize),
    **dict.fromkeys(_SEQUENCES, lambda node: "the sequence is static and no output"),
    "Col2Im": _constant(1, 2),
    "Concat": lambda node: 0 < sum(value.size == 0 for value in node.reads()) < len(node.inputs),
    "ConvTranspose": _conv_transpose,
    "If": _if,
    "LayerNormalization": lambda node: (
        not any(each.uses or each.is_output for each in node.outputs[1:] if each)
    ),
    "Loop": _loop,
    "MatMulInteger": lambda node: (node.operand(2).size or 1) == 1,
    "MaxPool": _max_pool,
    "MaxUnpool": _constant(2),
    "Pad": _pad,
    "QLinearMatMul": lambda node: node.operand(1).size == 1,
    "QuantizeLinear": lambda node: (
        node.operand(1).size == 1 and node.output.type in ("int8", "uint8") and has_finite_scale(node)
    ),
    "RoiAlign": _roi_align,
    "Slice": _slice,
    "STFT": _constant(1, 3),
}
