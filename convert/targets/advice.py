"""Fixes that several rules give."""

import shlex

LOWER_OPSET = "Lower the opset with: convert optimize --opset 17. convert export takes that option too."
MAKE_CONSTANT = (
    "Make it a constant in the source model. If it comes from an input's shape, "
    "pin that with: convert optimize --input NAME:SHAPE"
)
FIX_THE_CAUSE = "Fix the nodes that MIGraphX declines: --allow-cpu does not move the others to the GPU."
EVALUATION_MODE = "Put that layer into evaluation mode in the source model."

_REPLACEMENTS = {
    "IsNaN": "Write it as Not(Equal(x, x)); a transformers model has none with attn_implementation='eager'",
    "IsInf": "Write it as a comparison of Abs(x) with the largest finite number",
    "Hardmax": "Write it as ArgMax and OneHot",
    "LpPool": "Write it as Pow, AveragePool and Pow",
    "Shrink": "Write it with Where",
    "Size": "Pin the input shapes with convert optimize --input NAME:SHAPE, which folds it away",
}


def replace_or_allow(op: str, taken_by: str | None = None) -> str:
    replacement = _REPLACEMENTS.get(op, "Replace it in the source model, or move it out of the graph")
    upgrade = f" Or deploy on {taken_by}, which takes it." if taken_by else ""
    return f"{replacement}.{upgrade} To leave it on the CPU: {allow_flag(op)}"


def allow_flag(op: str) -> str:
    return f"--allow-cpu {shlex.quote(op)}"
