"""Which rule replaces which node."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import onnx_ir as ir

from convert.graph.editable import present, schema_of
from convert.graph.walk import STANDARD_DOMAINS
from convert.passes.rewrites import (
    elementwise,
    functions,
    grid_sample,
    padding,
    pooling,
    precision,
    resize,
    roi_align,
    selection,
    static,
)
from convert.passes.rewrites.expression import Expr
from convert.passes.rewrites.site import Site
from convert.targets.rewritable import MISREAD, has_function_body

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
    "Col2Im": pooling.col2im,
    "ConcatFromSequence": static.concat_from_sequence,
    "GlobalLpPool": pooling.lp_pool,
    "GridSample": grid_sample.grid_sample,
    "Hardmax": selection.hardmax,
    "If": static.taken_branch,
    "IsInf": elementwise.is_inf,
    "IsNaN": elementwise.is_nan,
    "LpPool": pooling.lp_pool,
    "MaxPool": pooling.max_pool,
    "MaxUnpool": pooling.max_unpool,
    "Pad": padding.pad,
    "Resize": resize.resize,
    "RoiAlign": roi_align.roi_align,
    "SequenceAt": static.sequence_at,
    "SequenceLength": static.sequence_length,
    "Shrink": elementwise.shrink,
    "Size": static.size,
    "Upsample": resize.resize,
}
# The opset that brought each of these values of an older attribute.
_FIRST_OPSET = {"wrap": 19, "half_pixel_symmetric": 19}


def rules_for(node: ir.Node, *, operator_is_missing: bool) -> Iterator[tuple[str, Rule]]:
    """With their names, in the order to try them."""
    if node.domain not in STANDARD_DOMAINS:
        return
    if rule := RULES.get(node.op_type):
        yield rule.__name__.replace("_", "-"), rule
    elif (operator_is_missing or node.op_type in MISREAD) and has_function_body(node.op_type):
        yield "function-body", functions.function_body
    if not operator_is_missing and precision.reads_float64(node):
        yield "float32", precision.in_float32


def needs_newer_opset(node: ir.Node, current: int, wanted: int) -> bool:
    """Whether the node must be rewritten before the model can be lowered."""
    schema, older = schema_of(node.op_type, current), schema_of(node.op_type, wanted)
    if node.domain not in STANDARD_DOMAINS or schema is None or wanted >= current:
        return False
    if older is None or older.deprecated:
        return True
    if node.op_type not in RULES:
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
