"""Nodes that stay in FP32 because of the values that they hold or compute."""

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from convert.graph.editable import MOVES_VALUES, present, read_array
from convert.passes.fp16.analysis import Analysis, downstream, floats, is_heavy, light_feeders, upstream
from convert.passes.fp16.structure_rules import Kept
from convert.precision import FP16

# Production inputs will reach further than the samples did.
HEADROOM = 4
_MASK_MAGNITUDE = 1e4

_BUILDS_MASK = MOVES_VALUES | {"Add", "Clip", "Div", "Max", "Min", "Mul", "Neg", "Sub", "Trilu", "Where"}
_SOFTMAXES = ("Softmax", "LogSoftmax", "Attention", "ReduceMax", "ReduceLogSumExp")
_BEFORE_EPSILON = MOVES_VALUES | {
    *("Pow", "ReduceL1", "ReduceL2", "ReduceMean", "ReduceSum", "ReduceSumSquare", "Sqrt"),
}
_AFTER_EPSILON = MOVES_VALUES | {"Pow", "Reciprocal", "Sqrt"}
_SQUARES_INSIDE = ("GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization")
NORMS = ("GlobalLpPool", "LpNormalization", "LpPool", "ReduceL2")
_SUMS_SQUARES_INSIDE = (*NORMS, "LRN")
_KEEPS_A_NORM = MOVES_VALUES | {"Add", "Clip", "Max", "Mul"}
_MAGNIFY_A_NORM = ("Div", "Log", "Pow", "Reciprocal")
_EXP_INSIDE = ("Mish", "ReduceLogSumExp", "Softplus")


def overflow(analysis: Analysis) -> Kept:
    for node, value, peak in _computed_tensors(analysis):
        if peak is not None and peak > analysis.largest / HEADROOM:
            yield (
                node,
                f"{value.name} reaches {peak:.3g}, over 1/{HEADROOM} of {analysis.half}'s largest value",
            )


def underflow(analysis: Analysis) -> Kept:
    for node, value, peak in _computed_tensors(analysis):
        if peak and peak < analysis.smallest_normal:
            yield node, f"{value.name} reaches only {peak:.3g}, where {analysis.half} loses its digits"
    for node in analysis.nodes:
        if _magnifies_a_subnormal(node, analysis):
            for member in (node, *light_feeders(floats(node.inputs[:1]))):
                yield (
                    member,
                    f"{node.name} magnifies numbers so small that {analysis.half} loses their digits",
                )


def not_measured(analysis: Analysis) -> Kept:
    for node, value, peak in _computed_tensors(analysis):
        if peak is None:
            yield node, f"no sample reaches {value.name}, so its range is unknown"


def constant_out_of_range(analysis: Analysis) -> Kept:
    for value, peak, readers in _constants(analysis):
        if peak > analysis.largest or 0 < peak < analysis.smallest_normal:
            # Beside values of ordinary size, a bias that vanishes is no loss.
            needed = (
                node
                for node in readers
                if peak > 1 or not (node.op_type in ("Conv", "Gemm") and value in node.inputs[2:])
            )
            yield from (
                (node, f"{analysis.half} cannot hold the constant {value.name}, of magnitude {peak:.3g}")
                for node in needed
            )


def mask_constant(analysis: Analysis) -> Kept:
    """By structure, not by range: in samples without padding a mask is all zero."""
    for value, peak, readers in _constants(analysis):
        if peak >= _MASK_MAGNITUDE:
            path = list(downstream(value, lambda node: node.op_type in _BUILDS_MASK))
            if any(node.op_type in _SOFTMAXES for node in path):
                on_path = (
                    node for node in (*readers, *path) if node.op_type in _SOFTMAXES or not is_heavy(node)
                )
                yield from (
                    (node, f"carries the mask {value.name}, of magnitude {peak:.3g}") for node in on_path
                )


def vanishing_epsilon(analysis: Analysis) -> Kept:
    """The whole normalisation stays: the squares before an epsilon are as small, the inverse as large."""
    for node in analysis.nodes:
        if "epsilon" in node.attributes and not _survives(
            epsilon := node.attributes["epsilon"].as_float(), analysis
        ):
            yield node, f"its epsilon, {epsilon:.1e}, does not survive in {analysis.half}"
        for value in floats(node.inputs) if node.op_type in ("Add", "Clip", "Max", "Sum") else ():
            if (
                analysis.constant(value) is not None
                and 0 < (epsilon := analysis.peak(value) or 0) < analysis.smallest_normal
            ):
                before = upstream(
                    floats(node.inputs), lambda node: node.op_type in _BEFORE_EPSILON or _is_square(node)
                )
                after = downstream(node.outputs[0], lambda node: node.op_type in _AFTER_EPSILON)
                for member in (node, *before, *after):
                    if not is_heavy(member):
                        yield member, f"normalises with the epsilon {epsilon:.1e} of {node.name}"


def inner_overflow(analysis: Analysis) -> Kept:
    """An operator's inside is not measured, and MIGraphX computes much of it in the input's type."""
    for node in analysis.nodes:
        first = next(iter(floats(node.inputs[:1])), None)
        peak = analysis.peak(first) if first is not None else None
        if node.op_type == "MeanVarianceNormalization" and analysis.half is FP16:
            yield node, "its built-in epsilon vanishes in FP16"
        elif analysis.half is FP16 and divides_by_a_norm(node):
            yield node, "the squares of a small row would vanish in FP16, and its norm is a divisor"
        elif peak is None:
            continue
        elif node.op_type in (*_SQUARES_INSIDE, *_SUMS_SQUARES_INSIDE):
            summed = node.op_type in _SUMS_SQUARES_INSIDE
            inside = peak**2 * (_terms(node) if summed else 1)
            if inside > analysis.largest / HEADROOM or 0 < peak**2 < analysis.smallest_normal:
                yield node, f"it squares an input that reaches {peak:.3g}"
        elif node.op_type in _EXP_INSIDE and peak > math.log(analysis.largest / HEADROOM):
            yield node, f"it takes the exponential of an input that reaches {peak:.3g}"


def long_sum(analysis: Analysis) -> Kept:
    """A running FP16 sum stops growing after 2048 equal terms, and a BF16 one after 256."""
    for node in analysis.nodes:
        if node.op_type in ("CumSum", "ReduceProd"):
            yield node, "it accumulates, and every step would round"
        elif (
            node.op_type in ("ReduceL1", "ReduceMean", "ReduceSum", "ReduceSumSquare", "ReduceLogSum")
            and (terms := _terms(node)) > analysis.exact_integers
        ):
            yield (
                node,
                f"it adds up {terms:,} terms"
                if math.isfinite(terms)
                else "it adds up an unknown number of terms",
            )


def _computed_tensors(analysis: Analysis) -> Iterator[tuple[ir.Node, ir.Value, float | None]]:
    for node in analysis.nodes:
        for value in floats([*node.outputs, *node.inputs]):
            if analysis.constant_range(value) is None:
                yield node, value, analysis.peak(value)


def _constants(analysis: Analysis) -> Iterator[tuple[ir.Value, float, list[ir.Node]]]:
    """Each float constant, its magnitude, and the nodes that hold or read it."""
    for value in dict.fromkeys(value for node in analysis.nodes for value in floats(node.inputs)):
        if analysis.constant_range(value) is not None:
            yield value, analysis.peak(value) or 0, list(value.consumers())
    for node in analysis.nodes:
        if node.op_type == "ConstantOfShape" and "value" in node.attributes and floats(node.outputs):
            fill = read_array(node.attributes["value"].as_tensor(), analysis.folder)
            yield node.outputs[0], float(np.abs(fill).max()), [node, *node.outputs[0].consumers()]


def _magnifies_a_subnormal(node: ir.Node, analysis: Analysis) -> bool:
    """Only peaks are measured, but the peak of a logarithm or an inverse tells the smallest input."""
    peak = analysis.peak(node.outputs[0]) or 0
    if node.op_type in ("Log", "ReduceLogSum"):
        return peak > -math.log(analysis.smallest_normal)
    exponent = analysis.constant_range(present(node.inputs)[1]) if node.op_type == "Pow" else None
    power = -1 if node.op_type == "Reciprocal" else exponent[0] if exponent else 0
    return power < 0 < peak and math.log(peak) > power * math.log(analysis.smallest_normal)


def _survives(epsilon: float, analysis: Analysis) -> bool:
    return (
        epsilon < analysis.largest
        and abs(float(np.array(epsilon, analysis.dtype.numpy())) - epsilon) <= 0.1 * epsilon
    )


def divides_by_a_norm(node: ir.Node) -> bool:
    """The peak says nothing of the smallest row, and a division gives every row the same weight."""
    if node.op_type not in NORMS or node.attributes.get_int("p", 2) == 1:
        return False
    readers = downstream(node.outputs[0], lambda each: each.op_type in _KEEPS_A_NORM)
    return node.op_type == "LpNormalization" or any(each.op_type in _MAGNIFY_A_NORM for each in readers)


def _is_square(node: ir.Node) -> bool:
    return node.op_type == "Mul" and node.inputs[0] is node.inputs[1]


def _terms(node: ir.Node) -> float:
    """How many input elements go into one output element, at most."""
    source, result = present(node.inputs)[0].shape, node.outputs[0].shape
    if source is None or result is None or not (source.is_static() and result.is_static()):
        return math.inf
    if node.op_type == "LpNormalization":
        return source.numpy()[node.attributes.get_int("axis", -1)]
    if node.op_type == "LRN":
        return node.attributes["size"].as_int()
    if node.op_type == "LpPool":
        return math.prod(node.attributes["kernel_shape"].as_ints())
    return math.prod(source.numpy()) // max(1, math.prod(result.numpy()))
