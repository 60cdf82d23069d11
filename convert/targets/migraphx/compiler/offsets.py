"""Large constants that arise when MIGraphX's GPU compiler multiplies out a sum, and swallow smaller terms."""

import numpy as np

from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.findings import COPY_INPUT, NEGATE_INPUT, miscompiled
from convert.targets.migraphx.compiler.narrow_floats import LARGE_TERM
from convert.targets.migraphx.compiler.siblings import before_steps
from convert.targets.migraphx.fusion import LINEAR_LAYERS, RESHAPING, SUMS, past_reshapes
from convert.targets.migraphx.provenance import is_float
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

_LARGE_TERM_IN_FP32 = 1000
_NEVER_CANCELLED = 1e6  # an offset of this size hides a position, and is meant to swallow it
_LARGEST_BIAS = 16  # smaller offsets are not worth reading a layer's weights


def scaled_offset(node: Node, view: ParserView) -> Finding | None:
    """(x - mean) / deviation loses the digits of x. In y + (mask - 1) * 1e9, y loses all of its own."""
    if not (found := _offsets_and_factor(node, view)) or (factors := found[1].contents()) is None:
        return None
    offsets, factors = found[0], np.abs(factors.astype(float))
    if not factors.size:
        return None
    limit = LARGE_TERM.get(node.output.type or "", _LARGE_TERM_IN_FP32)
    with np.errstate(all="ignore"):
        factors = 1 / factors if node.op == "Div" else factors
        # Behind a view, an offset no longer meets the factor at its own place.
        if offsets.shape != factors.shape or any(
            each.producer and each.producer.op in RESHAPING for each in node.reads() if not view.knows(each)
        ):
            factors = factors.max()
        terms = offsets * factors
    # Measurements are mostly positive, so an offset that is added, such as a box's position, cancels nothing.
    if (terms <= -limit).any():
        detail = "multiplies out the difference before it, whose two large terms then cancel"
    elif (terms >= limit).any() and any(it.op in SUMS for _, it, _ in past_reshapes(node.output)):
        detail = "multiplies out the sum before it, whose large constant swallows the other terms of a sum"
    else:
        return None
    return miscompiled(detail, NEGATE_INPUT, is_seen=False)


def weighted_offset(node: Node, view: ParserView) -> Finding | None:
    """(x - mean) @ weights becomes x @ weights - mean @ weights, which cancels, or overflows in FP16."""
    if not (found := _offsets_and_factor(node, view)) or (largest := np.abs(found[0]).max()) < _LARGEST_BIAS:
        return None
    if (weights := found[1].contents()) is not None and weights.size:
        rows = weights.astype(np.float32).reshape(len(weights), -1)
        if largest * max(np.linalg.norm(rows, axis=axis).max() for axis in (0, 1)) < _LARGE_TERM_IN_FP32:
            return None
    detail = "multiplies out the sum before it, whose two large terms then cancel or overflow"
    return miscompiled(detail, COPY_INPUT, is_seen=False)


def _offsets_and_factor(node: Node, view: ParserView) -> tuple[np.ndarray, Value] | None:
    """The b and c of (x + b) * c."""
    if not is_float(node.output) or not (scaled := _with_a_constant(node, view)):
        return None
    step = before_steps(scaled[0], RESHAPING, view).producer
    if not step or step.op not in SUMS or not (shifted := _with_a_constant(step, view)):
        return None
    if (offsets := shifted[1].contents()) is None or not offsets.size:
        return None
    offsets = offsets.astype(float) * (-1 if step.op == "Sub" else 1)
    return (offsets, scaled[1]) if np.abs(offsets).max() < _NEVER_CANCELLED else None


def _with_a_constant(node: Node, view: ParserView) -> tuple[Value, Value] | None:
    """Its computed and its constant operand. The compiler turns no constant minuend or dividend round."""
    if len(node.inputs) != 2 and node.op not in LINEAR_LAYERS:
        return None
    first, second = node.operand(0), node.operand(1)
    if view.knows(first) and node.op not in ("Div", "Sub"):
        first, second = second, first
    return (first, second) if view.knows(second) and not view.knows(first) else None
