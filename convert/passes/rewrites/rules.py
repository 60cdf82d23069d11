"""Which rule replaces which node."""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import onnx_ir as ir

from convert.graph.editable import present, schema_of
from convert.graph.quantization import INTEGER_PRODUCTS, PRODUCTS
from convert.graph.walk import STANDARD_DOMAINS
from convert.passes.rewrites import (
    activations,
    biases,
    compilable,
    control_flow,
    convolution,
    element_types,
    elementwise,
    functions,
    grid_sample,
    indexing,
    padding,
    pooling,
    quantized,
    resize,
    roi_align,
    selection,
    signed,
    static,
    unmerged,
)
from convert.passes.rewrites.expression import Expr
from convert.passes.rewrites.site import Site
from convert.targets.migraphx.compiler import blas
from convert.targets.migraphx.compiler.narrow_floats import FACTORS
from convert.targets.migraphx.fusion import (
    ARITHMETIC,
    BLOCKS,
    BROADCASTING,
    LAYERS,
    POOLS,
    REDUCING,
    RESHAPING,
    SUMS,
)
from convert.targets.migraphx.parser import COUNTS_ITS_INPUTS
from convert.targets.reasons import DOUBTS, WASTE, Hazard, Reason
from convert.targets.rewritable import (
    COMPILER_FAULTS,
    MISCOMPILATIONS,
    QUANTIZED_EXTRAS,
    VARIANCES,
    has_function_body,
)

# Returns a tensor for each output, or raises NotRewritableError.
Rule = Callable[[Site], Sequence[Expr | None]]

RULES: dict[str, Rule] = {
    "AffineGrid": grid_sample.affine_grid,
    "ArgMax": selection.last_extreme,
    "ArgMin": selection.last_extreme,
    "AveragePool": pooling.average_pool,
    "BitwiseAnd": elementwise.bitwise,
    "BitwiseNot": elementwise.bitwise_not,
    "BitwiseOr": elementwise.bitwise,
    "BitwiseXor": elementwise.bitwise,
    "Cast": elementwise.cast,
    "CastLike": elementwise.cast,
    "Col2Im": pooling.col2im,
    "Concat": indexing.concat,
    "ConcatFromSequence": static.concat_from_sequence,
    "ConvInteger": quantized.conv_integer,
    "ConvTranspose": convolution.conv_transpose,
    "Div": element_types.in_int32,
    "EyeLike": indexing.eye_like,
    "Flatten": indexing.reshaped,
    "Gather": indexing.gather,
    "GatherElements": indexing.from_the_start,
    "GlobalLpPool": pooling.lp_pool,
    "GridSample": grid_sample.grid_sample,
    "Hardmax": selection.hardmax,
    "If": control_flow.both_branches,
    "IsInf": elementwise.is_inf,
    "IsNaN": elementwise.is_nan,
    "LayerNormalization": activations.layer_norm,
    "LogSoftmax": activations.log_softmax,
    "Loop": control_flow.unrolled_loop,
    "LpPool": pooling.lp_pool,
    "LRN": activations.lrn,
    "MatMulInteger": quantized.matmul_integer,
    "MaxPool": pooling.max_pool,
    "MaxUnpool": pooling.max_unpool,
    "Pad": padding.pad,
    "QLinearConv": quantized.qlinear_conv,
    "QLinearMatMul": quantized.qlinear_matmul,
    "QuantizeLinear": quantized.clamped_quantize,
    "ReduceLogSumExp": activations.log_sum_exp,
    "ReduceMean": element_types.in_int32,
    "Reshape": indexing.reshaped,
    "Resize": resize.resize,
    "RoiAlign": roi_align.roi_align,
    "ScatterElements": indexing.from_the_start,
    "ScatterND": indexing.from_the_start,
    "Selu": activations.selu,
    "SequenceAt": static.sequence_at,
    "SequenceLength": static.sequence_length,
    "Shrink": elementwise.shrink,
    "Size": static.size,
    "Slice": indexing.slice_,
    "Softmax": activations.flat_softmax,
    "Softplus": activations.softplus,
    "Squeeze": compilable.copied_inputs,
    "STFT": convolution.stft,
    "Trilu": indexing.trilu,
    "Unsqueeze": indexing.reshaped,
    "Upsample": resize.resize,
}
_FOR_THE_COMPILER: dict[str, Rule] = {
    **dict.fromkeys((*BROADCASTING, "Where"), compilable.same_rank),
    **dict.fromkeys(("GreaterOrEqual", "LessOrEqual"), compilable.or_equal),
    **dict.fromkeys(REDUCING, compilable.shielded_reduction),
    **dict.fromkeys(("Concat", "Tile"), compilable.gathered_repeats),
    **dict.fromkeys(
        (
            *RESHAPING,
            "BatchNormalization",
            "Conv",
            "ConvTranspose",
            "CumSum",
            "DepthToSpace",
            "Einsum",
            "Gemm",
            "GroupNormalization",
            "LogSoftmax",
            "MatMul",
            "MatMulInteger",
            "SpaceToDepth",
        ),
        compilable.copied_inputs,
    ),
    "ConvInteger": compilable.copied_channel,
    "Expand": compilable.gathered_expansion,
    "Gather": indexing.gather,
    "GatherElements": indexing.gather_elements,
    "GatherND": compilable.squeezed_pick,
    **dict.fromkeys(("ArgMax", "ArgMin", "OneHot"), compilable.copied_result),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), compilable.cut_sequences),
    "Pad": padding.pad_of_a_copy,
    "ReverseSequence": compilable.gathered_sequences,
    "Selu": activations.selu,
}
_KEPT_APART: dict[str, Rule] = {
    **dict.fromkeys((*ARITHMETIC, "BatchNormalization", "Cast"), unmerged.negated_inputs),
    **dict.fromkeys(
        ("Conv", "Flatten", "Gemm", "LRN", "MatMul", "Slice", "Split", "Transpose", *BLOCKS, *REDUCING),
        compilable.copied_inputs,
    ),
    **dict.fromkeys(("Resize", "Upsample"), resize.resize),
    "Concat": unmerged.copied_parts,
    "Unsqueeze": compilable.copied_inputs,
    "Expand": compilable.gathered_expansion,
    "Gather": indexing.gather,
    "GatherElements": indexing.gather_elements,
}
# Forms that move fewer bytes, and may spread a NaN further.
_CHEAP: dict[str, Rule] = {
    **dict.fromkeys(("Resize", "Upsample"), resize.cheap_resize),
    "RoiAlign": roi_align.cheap_roi_align,
}
NEWER_OPERATOR, CONSTANT = "needs-newer-opset", "is-constant"
_MISSING_OPERATOR = (NEWER_OPERATOR, Reason.OP_NOT_LISTED, Reason.NO_KERNEL)
_RELEASED_NAMES = {"in-float32": "float32"}
# Those whose rule can also stand in for an attribute or an input that an older opset lacks.
_LOWERED_BY_RULE = (
    *("ArgMax", "ArgMin", "AveragePool", "GridSample", "IsInf", "IsNaN", "LpPool", "MaxPool", "Pad"),
    *("Resize", "RoiAlign", "Shrink"),
)
# The opset that brought each of these values of an older attribute.
_FIRST_OPSET = {"wrap": 19, "half_pixel_symmetric": 19}


def rules_for(node: ir.Node, reason: str, mended: Container[str]) -> Iterator[tuple[str, Rule]]:
    """With their names, in the order to try them. `mended` holds the codes of the waste to avoid."""
    is_cheap = Hazard.SLOW_ON_GPU in mended and node.domain in STANDARD_DOMAINS and node.op_type in _CHEAP
    for rule in [*([_CHEAP[node.op_type]] if is_cheap else []), *_candidates(node, reason)]:
        yield _name_of(rule), rule


def is_for_cost(rule: str, reason: str) -> bool:
    return reason in WASTE or rule in map(_name_of, _CHEAP.values())


def _name_of(rule: Rule) -> str:
    name = rule.__name__.strip("_").replace("_", "-")
    return _RELEASED_NAMES.get(name, name)


def _candidates(node: ir.Node, reason: str) -> Iterator[Rule]:
    op, is_missing = node.op_type, reason in _MISSING_OPERATOR
    if reason == CONSTANT:
        yield static.folded
        if op in RULES and node.domain in STANDARD_DOMAINS:  # for a result that is too large to store
            yield RULES[op]
    elif reason == Reason.RUNTIME_FAULT and node.outputs[1:]:
        if not all(each.name for each in node.outputs):
            yield static.folded
        yield compilable.copied_outputs
    elif node.domain not in STANDARD_DOMAINS:
        if node.domain == "com.microsoft" and op in QUANTIZED_EXTRAS:
            yield quantized.qgemm if op == "QGemm" else quantized.dequantized
    elif reason == Hazard.QUANTIZATION_DROPPED:
        if op in PRODUCTS or op in INTEGER_PRODUCTS:
            yield signed.signed_operands if op in PRODUCTS else RULES[op]
    elif reason == Hazard.SLOW_ON_GPU:
        if op not in _CHEAP:
            yield biases.shielded_bias
    elif reason == Hazard.VALUE_OUT_OF_RANGE:
        if op in (*VARIANCES, "InstanceNormalization"):
            yield unmerged.centred_variance
        if op in SUMS:
            yield unmerged.negated_result
        if op == "Cast" and (source := present(node.inputs)[0].dtype) and source.is_integer():
            yield compilable.copied_result
        elif op not in ("DynamicQuantizeLinear", "GRU", "LSTM", "RNN"):
            yield RULES[op] if op in ("QuantizeLinear", "Resize") else element_types.in_int32
    elif reason in MISCOMPILATIONS:
        if op in FACTORS:
            yield unmerged.wide_factor
        if op in blas.PRODUCTS:
            yield unmerged.thick_batch
        if op == "MatMul":
            yield unmerged.repeated_weights
        if op in ("Cast", "Div"):
            yield unmerged.lone_cast if op == "Cast" else unmerged.true_division
        if op in _KEPT_APART:
            yield _KEPT_APART[op]
    elif reason in COMPILER_FAULTS and op in _FOR_THE_COMPILER:
        yield _FOR_THE_COMPILER[op]
    elif reason == Hazard.GPU_COMPILE_MAY_FAIL and op in POOLS:
        yield compilable.copied_inputs
    elif reason == Hazard.COMPUTED_DIFFERENTLY and op == "Transpose":
        yield indexing.idle_transpose
    elif reason == Hazard.DEPENDS_ON_VALUES and op in VARIANCES:
        yield element_types.widened
    elif reason == Hazard.DEPENDS_ON_VALUES and op in LAYERS:
        yield quantized.float_weights
    elif op in COUNTS_ITS_INPUTS and node.inputs[-1] is None and reason == Reason.PARSER_REJECTS:
        yield functions.without_empty_inputs
    else:
        if op == "GatherElements":
            yield indexing.gather_elements
        if op in RULES:
            yield RULES[op]
        if op == "If":
            yield control_flow.taken_branch
        needs_body = is_missing or reason in (Reason.PARSER_REJECTS, *DOUBTS)  # a doubt is of a node inside
        if op not in RULES and needs_body and has_function_body(op):
            yield functions.function_body
        if not is_missing and element_types.reads_float64(node):
            yield element_types.in_float32


def needs_newer_opset(node: ir.Node, current: int, wanted: int) -> bool:
    """Whether the node must be rewritten before the model can be lowered."""
    schema, older = schema_of(node.op_type, current), schema_of(node.op_type, wanted)
    if node.domain not in STANDARD_DOMAINS or schema is None or wanted >= current:
        return False
    if older is None or older.deprecated:
        return True
    if node.op_type not in _LOWERED_BY_RULE:
        return False
    inputs = present(node.inputs)
    if node.op_type == "GridSample" and wanted < 20 and inputs[0].shape is not None:
        return len(inputs[0].shape) != 4
    if node.attributes.get_int("ceil_mode") and wanted < 22 <= current:
        return True  # ONNX would infer one window more
    return (
        bool(present(node.inputs[older.max_input :]))
        or (inputs[0].dtype == ir.DataType.FLOAT16 and "tensor(float16)" not in older.inputs[0].types)
        or any(
            _FIRST_OPSET.get(str(attribute.value), 0) > wanted
            or (name not in older.attributes and not _has_no_effect(name, attribute.value))
            for name, attribute in node.attributes.items()
        )
    )


def _has_no_effect(name: str, value: Any) -> bool:
    return set(value) == {1} if name == "dilations" else value in (0, "stretch")
