"""Axes that are split and transposed between two elementwise steps or reductions.

MIGraphX's GPU compiler moves those views in front of the first step. To any other reader of that step it then
hands the elements in the wrong order.
"""

import itertools

from convert.graph.element_types import moves_only_ones, spans_of
from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.findings import COPY_INPUT, miscompiled
from convert.targets.migraphx.fusion import (
    ARITHMETIC,
    BLOCKS,
    BROADCASTING,
    ELEMENTWISE,
    FUSED,
    LAYERS,
    MOST_STEPS,
    NOT_ELEMENTWISE,
    RESHAPING,
    adds_a_bias,
    is_idle,
    upstream,
)
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

# The parser makes one step of these, which reads each input once.
_SINGLE = frozenset(
    {*BROADCASTING, "Abs", "BatchNormalization", "Cast", "Clip", "Erf", "Exp", "Log", "Neg", "Not", "Relu"}
    | {"DequantizeLinear", "QuantizeLinear", "Sigmoid", "Sqrt", "Tanh", "Where"}
)


def shared_shuffle(node: Node, view: ParserView) -> Finding | None:
    shape = node.operand(0).dims
    if view.version < (2, 14) or not shape or view.knows(node.output):
        return None
    if node.op == "Transpose" and moves_only_ones(shape, node.attribute("perm") or range(len(shape))[::-1]):
        return None
    before, after = _before(node), _after(node)
    first = before[-1].producer
    readers = [each for value in after for each in value.uses if each.op in FUSED]
    if first is None or not _ends_in_a_step(first) or not readers:
        return None
    is_split = node.op in BLOCKS or any(_splits(whole, parts) for parts, whole in itertools.pairwise(before))
    is_regrouped_again = node.op in BLOCKS or any(each.rank != node.output.rank for each in after)
    steps = [each for each in upstream(before[-1]) if _ends_in_a_step(each)]
    is_shared = any(map(_is_shared, (*before, *after))) or any(each.op not in _SINGLE for each in readers)
    # The views go on moving up. A step with other elementwise readers stops them, unless views follow.
    is_shared |= any(
        (_is_shared(each.output) and (is_regrouped_again or not _feeds_only_steps(each.output)))
        or (is_regrouped_again and each.op in FUSED - _SINGLE)
        or _reads_twice(each)
        for each in steps
    )
    if is_split and is_shared:
        detail = "moves it in front of the step before it, and hands on that step's elements in another order"
    elif (is_split or is_regrouped_again) and _terms_differ(steps, readers, before, after):
        detail = "combines the broadcast operands on its two sides, and puts the result on the wrong axes"
    else:
        return None
    return miscompiled(detail, COPY_INPUT, is_seen=False)


def _before(node: Node) -> list[Value]:
    values = [node.operand(0)]
    while (step := values[-1].producer) and _is_view(step) and len(values) < MOST_STEPS:
        values.append(step.operand(0))
    return values


def _after(node: Node) -> list[Value]:
    values = [node.output]
    for value in values:
        values += [each.output for each in value.uses if _is_view(each) and len(values) < MOST_STEPS]
    return values


def _is_view(node: Node) -> bool:
    return node.op in (*RESHAPING, *BLOCKS) or is_idle(node)


def _ends_in_a_step(node: Node) -> bool:
    return adds_a_bias(node) or node.op not in (*NOT_ELEMENTWISE, *LAYERS, *BLOCKS)


def _splits(whole: Value, parts: Value) -> bool:
    if parts.producer and parts.producer.op in ("Transpose", *BLOCKS):
        return parts.producer.op in BLOCKS
    cuts = [start for start, _ in spans_of(parts.dims or ())]
    return any(start < cut < end for start, end in spans_of(whole.dims or ()) for cut in cuts)


def _is_shared(value: Value) -> bool:
    return len(value.uses) + value.is_output > 1


def _reads_twice(node: Node) -> bool:
    operands = [each for each in node.inputs if each]
    return node.op in ELEMENTWISE and len(set(operands)) < len(operands)


def _feeds_only_steps(value: Value) -> bool:
    return not value.is_output and all(each.op in ELEMENTWISE for each in value.uses)


def _terms_differ(steps: list[Node], readers: list[Node], before: list[Value], after: list[Value]) -> bool:
    """Whether both sides have broadcast operands, unless all lie along one axis that stays whole."""
    earlier, later = ({term for node in side for term in _terms(node)} for side in (steps, readers))
    if not (earlier and later):
        return False
    (size, *others), *more = earlier | later
    if others or more or any((each.dims or ()).count(size) != 1 for each in (*before, *after)):
        return True
    spans = {spans_of(dims := each.dims or ())[dims.index(size)] for each in before}
    return len(spans) > 1 or after[0].producer is None or after[0].producer.op in BLOCKS


def _terms(node: Node) -> list[tuple[int, ...]]:
    """The sizes along which each of its broadcast operands varies."""
    if adds_a_bias(node) or node.op == "BatchNormalization":
        shapes = [node.operand(2).dims]
    else:
        shapes = [it.dims for it in node.reads() if node.op in ARITHMETIC and it.size != node.output.size]
    return list(filter(None, (tuple(size for size in each or () if size != 1) for each in shapes)))
