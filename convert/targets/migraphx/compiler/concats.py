"""Concats that MIGraphX's GPU compiler fails to fuse or to reshape."""

import itertools
from collections.abc import Iterator

from convert.graph.element_types import Shape
from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.findings import COPY, fails, may_fail
from convert.targets.migraphx.compiler.slices import flattened
from convert.targets.migraphx.fusion import (
    CONVERTING,
    ELEMENTWISE,
    MOST_STEPS,
    MOVED_BEHIND_CONCAT,
    NOT_ELEMENTWISE,
    before_expand,
    before_views,
    past_reshapes,
    upstream,
    with_rank,
)
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

_COPY_PARTS = "Copy each with a Gather first."


def repeats(node: Node, view: ParserView) -> Finding | None:
    """It fuses a Concat with the elementwise steps before it, and asserts that none of those comes twice."""
    parts = node.reads()
    if node.op == "Tile":
        repeated = parts[:1] if max(node.operand(1).numbers() or [2]) > 1 else []
    else:
        sources = list(
            map(before_views, flattened(node, node.attribute("axis", 0) % (node.output.rank or 1)))
        )
        repeated = [each for each in dict.fromkeys(sources) if sources.count(each) > 1]
    if view.version < (2, 9) or all(map(view.knows, repeated)):
        return None
    # A step whose results stand side by side is moved behind the Concat first, unless it is a Where.
    runs = [value for value, _ in itertools.groupby(parts)]
    is_seen = any(
        each.producer.op == "Where" or (runs.count(each) > 1 and each.producer.op not in NOT_ELEMENTWISE)
        for each in repeated
        if each.producer and len(each.uses) == 1
    )
    return fails(
        "an elementwise result that is concatenated with itself", "Repeat it with Gather.", is_seen=is_seen
    )


def mixed_types(node: Node, view: ParserView) -> Finding | None:
    """It moves equal steps on neighbouring parts behind the Concat, whatever types those steps read."""

    def conversions(part: Value) -> list[Node]:
        return [each for each in upstream(part, MOVED_BEHIND_CONCAT) if each.op in CONVERTING]

    def clash(one: Node, other: Node) -> bool:
        return one.output.type == other.output.type and one.operand(0).type != other.operand(0).type

    parts = [each for each in dict.fromkeys(node.reads()) if not view.knows(each)]
    for one, other in itertools.pairwise(map(conversions, parts)):
        if any(itertools.starmap(clash, itertools.product(one, other))):
            return may_fail("parts that were converted from different types", _COPY_PARTS)
    return None


def mixed_broadcasts(node: Node, view: ParserView) -> Finding | None:
    """It joins operands before it broadcasts them, if the first varies along the axis and others do not."""
    axis = node.attribute("axis", 0) % (node.output.rank or 1)
    for first, second, whole in _joined_operands(node, view):
        varying, even = (with_rank(before_expand(it).shape or (), len(whole)) for it in (first, second))
        if varying not in (whole, even) and even == (*varying[:axis], 1, *varying[axis + 1 :]):
            return may_fail(
                "parts with equal steps, of whose broadcast operands only one varies", _COPY_PARTS
            )
    return None


def shared_transpose(node: Node, view: ParserView) -> Finding | None:
    """It would join that tensor with itself, and asserts as in `undone_transposes`."""
    for first, second, whole in _joined_operands(node, view):
        if first is second and first.dims == whole and any(it.op == "Transpose" for it in upstream(first)):
            return may_fail("parts with equal steps on one transposed tensor", _COPY_PARTS)
    return None


def _joined_operands(concat: Node, view: ParserView) -> Iterator[tuple[Value, Value, Shape]]:
    """The operands of equal steps on neighbouring parts, which are moved behind it, and the steps' shape."""
    pairs = list(itertools.pairwise(concat.reads()))
    for one, other in pairs:
        step, twin, whole = one.producer, other.producer, one.dims
        if not (step and twin and whole) or step is twin or (step.op, whole) != (twin.op, other.dims):
            continue
        if step.op in (*ELEMENTWISE, "Expand") and len(pairs) < MOST_STEPS + len(concat.inputs):
            for first, second in zip(step.reads(), twin.reads(), strict=False):
                if not (view.knows(first) and view.knows(second)):
                    pairs += [(first, second)] * (first.dims == whole)
                    yield first, second, whole


def undone_transposes(node: Node, view: ParserView) -> Finding | None:
    """It moves the Transposes of all parts behind the Concat, and asserts that the first leaves a view."""
    parts = node.reads()
    if not all(each.producer and each.producer.op == "Transpose" and not view.knows(each) for each in parts):
        return None
    if len(parts) < 2 or ((layout := view.layouts[parts[0]]) and not layout.is_standard):
        return None
    return may_fail(
        "transposed parts of which the first is back in its stored order", "Copy it with a Gather."
    )


def nested_concat(node: Node, view: ParserView) -> Finding | None:
    """The same reflection, written out."""
    before = [each for part in node.reads() for each in upstream(part, ("Concat", "Slice"))]
    axes = {
        each.attribute("axis", 0) % (each.output.rank or 1) for each in (node, *before) if each.op == "Concat"
    }
    is_reshaped = any(steps & {"Flatten", "Reshape"} for _, _, steps in past_reshapes(node.output))
    is_reshaped |= any(each.op in ("Flatten", "Reshape") for each in node.output.uses)
    if len(axes) > 1 and is_reshaped and any(each.op == "Transpose" for each in before):
        return may_fail("reshaping a transposed tensor that was concatenated along two axes", COPY)
    return None
