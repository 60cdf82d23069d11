"""Large constants that arise when MIGraphX's GPU compiler multiplies out a sum, and swallow smaller terms."""

import numpy as np

from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.findings import NEGATE_INPUT, miscompiled
from convert.targets.migraphx.compiler.siblings import before_steps
from convert.targets.migraphx.fusion import RESHAPING, past_reshapes
from convert.targets.migraphx.provenance import is_float
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

_SUMS = ("Add", "Sub", "Sum")
# From this size on, one rounding of the constant is more than parity allows in a term near 1.
_TOO_LARGE = {"bfloat16": 4, "float16": 32}
_TOO_LARGE_FOR_FP32 = 1000
_NEVER_CANCELLED = 1e6  # an offset of this size hides a position, and is meant to swallow it


def scaled_offset(node: Node, view: ParserView) -> Finding | None:
    """In (x + bias) + (mask - 1) * 1e9, it adds mask * 1e9 to x, and -1e9 to the bias."""
    if not is_float(node.output) or not (scaled := _with_a_constant(node, view)):
        return None
    step = before_steps(scaled[0], RESHAPING, view).producer
    if not step or step.op not in _SUMS or not (shifted := _with_a_constant(step, view)):
        return None
    factors, offsets = scaled[1].contents(), shifted[1].contents()
    if factors is None or offsets is None or not (factors.size and offsets.size):
        return None
    factor, offset = (np.abs(each.astype(float)) for each in (factors, offsets))
    with np.errstate(all="ignore"):
        largest = offset.max() * (1 / factor if node.op == "Div" else factor).max()
    if offset.max() >= _NEVER_CANCELLED or not largest >= _TOO_LARGE.get(
        node.output.type or "", _TOO_LARGE_FOR_FP32
    ):
        return None
    if not any(reader.op in _SUMS for _, reader, _ in past_reshapes(node.output)):
        return None
    detail = "multiplies out the sum before it, whose large constant then swallows the other terms of a sum"
    return miscompiled(detail, NEGATE_INPUT, is_seen=False)


def _with_a_constant(node: Node, view: ParserView) -> tuple[Value, Value] | None:
    """Its computed and its constant operand. The compiler turns no constant minuend or dividend round."""
    if len(node.inputs) != 2:
        return None
    first, second = node.operand(0), node.operand(1)
    if view.knows(first) and node.op not in ("Div", "Sub"):
        first, second = second, first
    return (first, second) if view.knows(second) and not view.knows(first) else None
