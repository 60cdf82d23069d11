"""Formulas that MIGraphX's GPU compiler takes for a variance, a GELU or a layer normalisation.

It matches their operators and constants, and never checks that a tensor which comes twice is the same one.
"""

import numpy as np

from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.findings import NEGATE_INPUT, miscompiled
from convert.targets.migraphx.fusion import RESHAPING, before_views, past_reshapes, reduced_axes
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

_MEANS = ("AveragePool", "GlobalAveragePool", "ReduceMean")
_VIEWS = (*RESHAPING, "Expand")


def covariance(node: Node, view: ParserView) -> Finding | None:
    """The mean of this product becomes the variance of its second factor."""
    first, second = (_centred(each) for each in (node.operand(0), node.operand(1)))
    if view.version < (2, 10) or not first or not second or view.knows(node.output):
        return None
    tensor, source, axes = second
    if first[0] is tensor and first[2] >= axes:
        return None  # it is a variance, whichever mean the first factor has lost
    means = [it for _, it, way in past_reshapes(node.output) if it.op in _MEANS and way <= set(RESHAPING)]
    if tensor is not source or not means:
        return None
    is_direct = all(each.producer and each.producer.op == "Sub" for each in node.reads())
    is_seen = is_direct and any(it.operand(0) is node.output and _axes(it) == axes for it in means)
    return miscompiled("takes the mean of this product for a variance", NEGATE_INPUT, is_seen=is_seen)


def gate_like_gelu(node: Node, view: ParserView) -> Finding | None:
    """A product with GELU's tanh term becomes the GELU of the other factor."""
    if view.version < (2, 9) or view.knows(node.output):
        return None
    for factor, gate in _both_ways(node.output, "Mul"):
        for term, offset in _both_ways(gate, "Add"):
            if halved := _beside(term, "Mul", 0.5):
                tanh, x, has_offset = halved, factor, _is_near(offset, 0.5)
            elif _is_near(offset, 1) and (halved := _beside(factor, "Mul", 0.5)):
                tanh, x, has_offset = term, halved, True
            else:
                continue
            if (inputs := _inside_gelu(tanh)) and (not has_offset or inputs != {x}):
                return miscompiled("takes it for the GELU of one of its factors", NEGATE_INPUT)
    return None


def ratio_like_layer_norm(node: Node, view: ParserView) -> Finding | None:
    """Any difference from a mean, over any deviation, becomes the normalisation of the latter's tensor."""
    if view.version >= (2, 13) or view.knows(node.output):
        return None
    pairs = [(node.operand(0), node.operand(1))]
    if node.op == "Mul":
        inverses = ((top, _maker(other, "Reciprocal")) for top, other in _both_ways(node.output, "Mul"))
        pairs = [(top, inverse.operand(0)) for top, inverse in inverses if inverse]
    last = frozenset({(node.output.rank or 0) - 1})
    for top, bottom in pairs:
        if not (root := _maker(bottom, "Sqrt")) or not (centred := _centred(top)) or centred[2] != last:
            continue
        sums = [pair for pair in _both_ways(root.operand(0), "Add") if view.knows(pair[1])]
        variance, epsilon = sums[0] if sums else (root.operand(0), None)
        mean = _maker(variance, "ReduceMean")
        square = _maker(mean.operand(0), "Mul", "Pow") if mean and _axes(mean) == last else None
        if not square or (square.op == "Pow" and not _is_near(square.operand(1), 2)):
            continue
        terms = [_centred(each) for each in square.reads()[: 2 if square.op == "Mul" else 1]]
        if not all(each and each[2] == last for each in terms):
            continue
        has_one_epsilon = epsilon is None or len(set(epsilon.numbers() or range(epsilon.size or 2))) == 1
        if centred[0] is not centred[1] or set(terms) != {centred} or not has_one_epsilon:
            return miscompiled("takes it for the layer normalisation of one tensor", NEGATE_INPUT)
    return None


def _centred(value: Value) -> tuple[Value, Value, frozenset[int]] | None:
    """The x, y and axes of x - mean(y)."""
    if not (difference := _maker(value, "Sub")) or not (mean := _maker(difference.operand(1), *_MEANS)):
        return None
    return difference.operand(0), mean.operand(0), _axes(mean)


def _axes(mean: Node) -> frozenset[int]:
    return frozenset(range(2, mean.output.rank or 0) if mean.op == "AveragePool" else reduced_axes(mean))


def _inside_gelu(value: Value) -> set[Value]:
    """The x and y of tanh(√(2/π) (x + 0.044715 y³)), with or without its brackets multiplied out."""
    if not (tanh := _maker(value, "Tanh")):
        return set()
    bracket = _beside(tanh.operand(0), "Mul", 0.797885)
    for linear, cubic in _both_ways(bracket or tanh.operand(0), "Add"):
        x = linear if bracket else _beside(linear, "Mul", 0.797885)
        cube = _beside(cubic, "Mul", 0.044715 if bracket else 0.035677)
        if x and cube and (power := _maker(cube, "Pow")) and _is_near(power.operand(1), 3):
            return {x, power.operand(0)}
    return set()


def _beside(value: Value, op: str, number: float) -> Value | None:
    """The other operand, if the value is that operation with that number."""
    return next((one for one, other in _both_ways(value, op) if _is_near(other, number)), None)


def _both_ways(value: Value, op: str) -> list[tuple[Value, Value]]:
    step = _maker(value, op)
    return [(step.operand(0), step.operand(1)), (step.operand(1), step.operand(0))] if step else []


def _is_near(value: Value, number: float) -> bool:
    """Within ten roundings, as the compiler compares."""
    if (data := before_views(value, _VIEWS).data) is None or not data.size:
        return False
    margin = 10 * {"float16": 2**-10, "bfloat16": 2**-7}.get(value.type or "", 2**-23)
    return bool(np.allclose(data.astype(float), number, rtol=margin, atol=margin))


def _maker(value: Value, *operators: str) -> Node | None:
    step = before_views(value, _VIEWS).producer
    return step if step and step.op in operators else None
