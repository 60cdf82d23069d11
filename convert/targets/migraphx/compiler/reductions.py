"""Reductions that MIGraphX's GPU compiler fails to fuse with what stands beside them."""

from convert.graph.element_types import element_count
from convert.graph.flow import Node
from convert.targets.migraphx.compiler.findings import COPY, COPY_INPUT, fails, may_fail
from convert.targets.migraphx.compiler.regrouping import has_a_bias, loses_reduced_axes, meets_a_reduction
from convert.targets.migraphx.compiler.siblings import before_steps
from convert.targets.migraphx.fusion import (
    ARITHMETIC,
    BROADCASTING,
    ELEMENTWISE,
    ENDS_ELEMENTWISE,
    FUSED,
    RESHAPING,
    WITH_A_REDUCTION,
    before_expand,
    is_pooled_head,
    past_reshapes,
    reduced_axes,
    upstream,
    with_rank,
)
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding


def spread_reduction(node: Node, view: ParserView) -> Finding | None:
    """It assumes that a reduction is only ever broadcast back to the shape that it came from."""
    source = node.operand(0).shape
    if view.version < (2, 14) or source is None or view.knows(node.output) or is_pooled_head(node):
        return None
    axes = reduced_axes(node)
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(source))
    layout, seen = view.layouts[node.operand(0)], []
    is_view = not (layout and layout.is_standard)
    for value, reader, steps in past_reshapes(node.output):
        shape, result = before_expand(value).shape, value.shape
        if reader.op in (*BROADCASTING, "Where"):
            result = reader.output.shape
        if shape is None or result is None:
            continue
        is_direct = not steps & ELEMENTWISE and node.op not in ENDS_ELEMENTWISE
        if shape == node.output.shape == ():
            if result and (is_view or (1 in source and result != source)):
                seen.append(is_direct and not is_view and element_count(result) == element_count(source))
            seen += [False] * (reader.op in FUSED and (is_view or 1 in source))
            continue
        gains_axes = "Expand" in steps and len(result) != len(kept)
        is_reshaped = bool(steps.intersection(RESHAPING)) or node.output.shape != kept or gains_axes
        is_restored = result == source and with_rank(shape, len(result)) == kept and "Transpose" not in steps
        operands = reader.reads() if reader.op in BROADCASTING else []
        are_all_spread = len(operands) > 1 and all(each.shape != result for each in operands)
        is_spread = shape != result or (
            element_count(kept) == 1 and 1 in source and node.output.shape != kept
        )
        if is_spread and (are_all_spread or (is_reshaped and not is_restored)):
            seen.append(is_direct and not is_restored and reader.op in FUSED)
        elif is_spread and result != source:  # it joins the reduction's kernel, which then has two shapes
            seen.append(False)
        elif reader.op in FUSED and (is_reshaped or result not in (kept, source)):
            # Nothing is spread, but the axes that it must match up are easily lost.
            is_reduced_again = reader.op in WITH_A_REDUCTION
            seen += [False] * (is_view or is_reduced_again or "Expand" in steps or 1 in source[1:])
    # With a step in between, few such graphs fail. Later releases have changed the pass, untried.
    is_seen = any(seen) and view.version == (2, 14)
    what = "a reduction that is broadcast to another shape than its input's"
    return fails(what, COPY, is_seen=is_seen) if seen else None


def squeezed_position(node: Node, view: ParserView) -> Finding | None:
    """It converts the positions and then drops the axis, which is a thin reshape between two steps."""
    if view.version < (2, 14) or node.attribute("keepdims") or view.knows(node.output):
        return None
    is_reduced = any(reader.op in WITH_A_REDUCTION for _, reader, _ in past_reshapes(node.output))
    return may_fail("positions that lose their axis and are then reduced", COPY) if is_reduced else None


def regrouped_axes(node: Node, view: ParserView) -> Finding | None:
    is_lost = loses_reduced_axes(node, view)
    return may_fail("splitting or merging axes that a step beside it reduces") if is_lost else None


def pooled_bias(node: Node, view: ParserView) -> Finding | None:
    """It makes a mean of a pool whose window is the whole picture."""
    source = node.operand(0)
    if view.version < (2, 14) or set((node.output.dims or ())[2:]) != {1} or view.knows(source):
        return None
    step = before_steps(source, (*ARITHMETIC, "Transpose"), view).producer
    if step and step.op in ("Flatten", "Reshape") and has_a_bias(source, view):
        return may_fail("the average of a reshaped tensor that has a bias")
    return None


def transposed_regrouping(node: Node, view: ParserView) -> Finding | None:
    is_lost = meets_a_reduction(node, view)
    return (
        may_fail("regrouped and transposed axes along which another operand is reduced") if is_lost else None
    )


def regrouped_norm(node: Node, view: ParserView) -> Finding | None:
    """It reshapes its input into groups and back, and the compiler moves those reshapes into a reduction."""
    beside = (*upstream(node.operand(0)), *(reader for _, reader, _ in past_reshapes(node.output)))
    if view.version < (2, 14) or not any(each.op in WITH_A_REDUCTION for each in beside):
        return None
    return may_fail("normalising groups next to another reduction", f"{COPY_INPUT} {COPY}")
