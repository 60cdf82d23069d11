"""Constant factors that MIGraphX's GPU compiler multiplies into 16-bit weights or means."""

import numpy as np

from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.findings import COPY_INPUT, NEGATE_INPUT, miscompiled
from convert.targets.migraphx.compiler.narrow_floats import LARGE_TERM, factors_of, has_large_mean
from convert.targets.migraphx.fusion import LINEAR_LAYERS, MOST_STEPS, RESHAPING, SUMS, is_idle
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

SCALING = ("BatchNormalization", "Div", "Mul")
_HALF = np.finfo(np.float16)
_MILD = 64  # a factor within this range is not worth reading the weights
_LEAVES_THE_RANGE = "multiplies a constant factor into FP16 weights, which then underflow or overflow"


def factor_before_layer(node: Node, view: ParserView) -> Finding | None:
    """(x / 32768) @ weights becomes x @ (weights / 32768)."""
    if node.output.type == "float16" and _is_out_of_range(node, 1, view):
        return miscompiled(_LEAVES_THE_RANGE, COPY_INPUT, is_seen=False)
    return None


def factor_behind_layer(node: Node, view: ParserView) -> Finding | None:
    if node.output.type != "float16" or view.knows(node.output):
        return None
    start, gain = _row_ending_in(node.output, view)
    layer = start.producer
    if gain != 1 and layer and layer.op in LINEAR_LAYERS and _is_out_of_range(layer, gain, view):
        return miscompiled(_LEAVES_THE_RANGE, NEGATE_INPUT, is_seen=False)
    return None


def scaled_mean(node: Node, view: ParserView) -> Finding | None:
    """A channel that hardly varies has a large factor, by which it multiplies x and the mean apart."""
    if node.operand(3).type not in LARGE_TERM or view.knows(node.output):
        return None  # before any constant is read
    if not has_large_mean(lambda at: node.operand(at).contents(), node.attribute("epsilon", 0)):
        return None
    detail = "scales its input and its mean apart, which then cancel in 16 bits"
    return miscompiled(detail, "Compute it in FP32, with FP32 constants.", is_seen=False)


def _is_out_of_range(layer: Node, later_gain: float, view: ParserView) -> bool:
    data, weights = sorted(layer.reads()[:2], key=view.knows)
    if view.knows(data) or not view.knows(weights):
        return False
    gain = later_gain * (1 if layer.op == "Conv" else _row_ending_in(data, view)[1])
    if 1 / _MILD < gain < _MILD or (numbers := weights.contents()) is None:
        return False
    largest = float(np.abs(numbers).max(initial=0)) * gain
    return 0 < largest < float(_HALF.tiny) if gain < 1 else largest > float(_HALF.max)


def _row_ending_in(value: Value, view: ParserView) -> tuple[Value, float]:
    """Where its row of views and of steps with constants starts, and their joint factor."""
    gain = 1.0
    for _ in range(MOST_STEPS):
        if not (step := value.producer) or not (step.op in (*RESHAPING, *SCALING, *SUMS) or is_idle(step)):
            break
        computed = [each for each in step.reads() if not view.knows(each)]
        if len(computed) != 1 or (step.op == "Div" and computed[0] is not step.operand(0)):
            break
        gain *= _factor_of(step)
        if len((value := computed[0]).uses) > 1:
            break
    return value, gain


def _factor_of(step: Node) -> float:
    """One for all its channels. A tiny factor marks a dead channel, but a huge divisor marks large values."""
    known = factors_of(step.op, lambda at: step.operand(at).contents(), step.attribute("epsilon", 0))
    sizes = np.abs(known[0].astype(float)) if known else np.ones(0)
    if not (sizes := sizes[np.isfinite(sizes) & (sizes > 0)]).size:
        return 1
    return float(1 / sizes[np.abs(np.log(sizes)).argmax()] if step.op == "Div" else sizes.max())
