"""The findings that `convert optimize` removes. Its rules are too heavy for the audit to import."""

import onnx

from convert.targets.reasons import Hazard, Reason

_SEQUENCES = ("ConcatFromSequence", "SplitToSequence", "SequenceConstruct", "SequenceEmpty")
_SEQUENCE_EDITS = ("SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength")
# Each operator that has a rule, and what the rule asks of a node besides fixed shapes.
CONDITIONS = {
    **dict.fromkeys(("AveragePool", "GlobalLpPool", "LpPool", "MaxPool"), ""),
    **dict.fromkeys(("ArgMax", "ArgMin", "BitwiseNot", "GridSample", "Hardmax", "IsInf", "IsNaN"), ""),
    **dict.fromkeys(("RoiAlign", "Shrink", "Size"), ""),
    **dict.fromkeys(("AffineGrid", "Col2Im", "MaxUnpool"), "its output shape is constant"),
    **dict.fromkeys(("BitwiseAnd", "BitwiseOr", "BitwiseXor"), "it combines masks of 0 and 1"),
    **dict.fromkeys(("Resize", "Upsample"), "it resizes floats by constant scales or sizes"),
    **dict.fromkeys((*_SEQUENCES, *_SEQUENCE_EDITS), "the sequence is static and no output"),
    "If": "its condition is constant",
    "Pad": "its pads are constant",
}
# MIGraphX takes these for Microsoft's operators of the same names.
MISREAD = ("Attention", "RotaryEmbedding")
_MISSING = (Reason.OP_NOT_LISTED, Reason.NO_KERNEL)
_TYPE_FAULTS = (Reason.NO_PROVIDER, Reason.NO_KERNEL_FOR_TYPE, Reason.PARSER_REJECTS)
_REMOVED = (
    *_MISSING,
    Reason.MODE_NOT_SUPPORTED,
    Reason.PARSER_REJECTS,
    Reason.KERNEL_REJECTS,
    Reason.CONTROL_FLOW_REJECTED,
    Hazard.RESIZE_ANTIALIAS_IGNORED,
    Hazard.POOL_CEIL_MODE_WINDOW,
    Hazard.ATTRIBUTE_IGNORED,
    Hazard.COMPUTED_DIFFERENTLY,
)


def with_rewrite_advice(op: str, code: str, detail: str, fix: str) -> str:
    if code in _TYPE_FAULTS and ("double" in detail or "float64" in detail):
        condition = "nothing needs its float64 digits"
    elif op in CONDITIONS and code in _REMOVED:
        condition = CONDITIONS[op]
    elif (code in _MISSING or (op in MISREAD and code == Reason.PARSER_REJECTS)) and has_function_body(op):
        condition = "the target takes the operators of its ONNX function body"
    else:
        return fix
    return f"convert optimize rewrites it{f', if {condition}' if condition else ''}. Otherwise: {fix}"


def has_function_body(op: str) -> bool:
    schema = onnx.defs.get_schema(op) if onnx.defs.has(op) else None
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]
