"""Matrix products of vectors, single numbers and reshaped tensors, which trip MIGraphX's GPU compiler."""

from convert.graph.element_types import Shape
from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.findings import COPY, COPY_INPUT, fails, may_fail, miscompiled
from convert.targets.migraphx.fusion import (
    ELEMENTWISE,
    MOST_STEPS,
    NOT_ELEMENTWISE,
    RESHAPING,
    WITH_A_REDUCTION,
    before_expand,
    before_views,
    past_reshapes,
    reduced_axes,
    upstream,
)
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

_OF_A_SCALAR = "a product of a vector that it holds as a scalar"


def reducing_einsum(node: Node, view: ParserView) -> Finding | None:
    """A label that only one operand has is summed by a reduction, among new axes of size 1."""
    if any(_is_held_as_scalar(each, view) for each in node.reads()):
        return fails(_OF_A_SCALAR, COPY_INPUT)
    terms, arrow, result = node.attribute("equation", "").replace(" ", "").partition("->")
    has_own_sum = arrow and any(it.isalpha() and terms.count(it) == 1 and it not in result for it in terms)
    sizes = [size for value in (*node.reads(), node.output) for size in (value.shape or ())[1:]]
    is_copied = all(reader.op == "Gather" for _, reader, _ in past_reshapes(node.output))
    is_copied &= all(_is_copy(each, view) for each in node.reads())
    if view.version < (2, 14) or not (has_own_sum or 1 in sizes) or is_copied:
        return None
    return may_fail("an equation with a plain sum or an axis of size 1", f"{COPY_INPUT} {COPY}")


def reshaped_vector(node: Node, view: ParserView) -> Finding | None:
    """It moves a reshape from before a product to behind it, and takes the tensor before it for a matrix."""
    left, right = node.operand(0), before_expand(node.operand(1))
    if _is_held_as_scalar(left, view):
        return fails(_OF_A_SCALAR, COPY_INPUT)
    is_outer = (node.op == "MatMul" and (left.shape or ())[-1:] == (1,)) or 1 in (left.size, right.size)
    if node.op == "Gemm" and (left.shape or (0, 0))[0 if node.attribute("transA") else -1] == 1:
        is_outer |= any(each.op in RESHAPING for each in upstream(left))  # it can gain batch axes
    is_doubted = (
        view.version >= (2, 10) and is_outer and not all(_is_copy(node.operand(at), view) for at in (0, 1))
    )
    doubt = may_fail("a product over an axis of size 1") if is_doubted else None
    reshape = before_views(left).producer
    if (
        view.version < (2, 10)
        or not reshape
        or reshape.op not in ("Flatten", "Reshape")
        or (right.rank or 3) > 2
    ):
        return doubt
    source = reshape.operand(0).shape
    if source is None or len(source) > 1 or not left.shape or left.shape[-1:] != (source or (1,)):
        return doubt
    return fails("a product of a vector that was reshaped to a matrix", "Add the axis with Unsqueeze.")


def expanded_operands(node: Node, view: ParserView) -> Finding | None:
    """It multiplies them before they are spread over the batches, and squeezes the wrong axes to do so."""
    is_expanded = (any(step.op == "Expand" for step in upstream(each)) for each in node.reads())
    if (node.output.rank or 0) > 2 and all(is_expanded):
        return may_fail("a product of two expanded tensors")
    return None


def scaled_view(node: Node, view: ParserView) -> Finding | None:
    """Its alpha is an elementwise step on the first operand, which is fused across the views before it."""
    left = node.operand(0)
    if view.version < (2, 14) or node.attribute("alpha", 1) == 1 or view.knows(left):
        return None
    before = {each.op for each in upstream(left)}
    if (node.attribute("transA") or before.intersection(RESHAPING)) and before.difference(NOT_ELEMENTWISE):
        return may_fail("a product whose alpha scales a reshaped or transposed tensor")
    return None


def reshaped_rows(node: Node, view: ParserView) -> Finding | None:
    """It moves a reshape of the rows behind the product, where it meets a reduction over those rows."""
    shape = node.output.shape or ()
    if view.version < (2, 14) or len(shape) < 2:
        return None
    reduced = {
        axis
        for _, reader, steps in past_reshapes(node.output)
        if reader.op in WITH_A_REDUCTION and not steps & {"Flatten", "Reshape"}
        for axis in (range(len(shape)) if steps.intersection(RESHAPING) else reduced_axes(reader))
    }
    for side, axes in enumerate((range(len(shape) - 1), [len(shape) - 1])):
        is_moved = (before_expand(node.operand(1 - side)).rank or 3) <= 2 and _is_reshaped(node.operand(side))
        if is_moved and any(axis in reduced and shape[axis] != 1 for axis in axes):
            return may_fail("a product of reshaped rows that are then reduced")
    return None


def reshaped_columns(node: Node, view: ParserView) -> Finding | None:
    """It moves reshapes behind the product if they keep the summed axis, even if they mix the other axes."""
    left, right = node.operand(0), node.operand(1)
    if view.version < (2, 10) or view.knows(right) or not left.shape or len(right.shape or ()) < 2:
        return None
    rows, columns = left.shape[-2:], (right.shape or ())[-2:]
    lefts, rights = _earlier_shapes(left), _earlier_shapes(before_expand(right))
    kept = [each for each in rights if each[-2] == columns[0]]
    is_alone = (before_expand(left).rank or 3) <= 2 and any(each[-1] != columns[1] for each in kept)
    is_paired = any(
        one[-1] == rows[-1] and one[:-2] == other[:-2] and (one[-2:], other[-2:]) != (rows, columns)
        for one in lefts
        for other in kept
    )
    if not (is_alone or is_paired):
        return None
    is_seen = node.op == "MatMul" and len(rights) == 1 and len(lefts) == is_paired and left.rank != 1
    return miscompiled("multiplies its operands as they were before a reshape", COPY_INPUT, is_seen=is_seen)


def _earlier_shapes(value: Value) -> list[Shape]:
    """The matrices that it was reshaped from, also past the steps that the compiler moves."""
    steps = [each for each in upstream(value) if each.output.size == value.size]
    if not any(each.op in ("Flatten", "Reshape") for each in steps):
        return []
    shapes = [each.operand(0).shape or () for each in steps]
    return [each for each in shapes if len(each) > 1]


def _is_reshaped(value: Value) -> bool:
    """Also past the steps that the compiler moves across a product."""
    for _ in range(MOST_STEPS):
        if not (step := value.producer) or step.op not in (*RESHAPING, *ELEMENTWISE):
            break
        if step.op in ("Flatten", "Reshape") and step.operand(0).shape != value.shape:
            return True
        value = next((each for each in step.reads() if not each.constant), step.operand(0))
    return False


def quantized_number(node: Node, view: ParserView) -> Finding | None:
    """It may come to hold a vector of one number as a scalar, which then gains no axis for the product."""
    sides = node.operand(0), node.operand(3 if node.op == "QLinearMatMul" else 1)
    is_doubted = any(each.shape == (1,) and not _is_copy(each, view) for each in sides)
    return may_fail("a product of a vector of one number") if is_doubted else None


def _is_held_as_scalar(value: Value, view: ParserView) -> bool:
    return value.shape == (1,) and (layout := view.layouts[value]) is not None and layout.is_scalar


def _is_copy(value: Value, view: ParserView) -> bool:
    if (value.rank or 0) < 2 and value.producer and value.producer.op in ("Reshape", "Squeeze"):
        value = value.producer.operand(0)  # a vector is copied as a matrix
        return value.producer is not None and value.producer.op == "Gather"
    return view.knows(value) or value.producer is None or value.producer.op == "Gather"
