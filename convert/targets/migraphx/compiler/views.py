"""Views whose strides, or axes of size 1, MIGraphX's GPU compiler loses track of."""

import itertools
import operator

from convert.graph.element_types import element_count, moves_only_ones, staggers_axes
from convert.graph.flow import Node
from convert.targets.migraphx.compiler.findings import COPY, COPY_INPUT, fails, may_fail, miscompiled
from convert.targets.migraphx.fusion import (
    BLOCKS,
    BROADCASTING,
    ELEMENTWISE,
    FUSED,
    LAYERS,
    NORMALISING,
    NOT_ELEMENTWISE,
    RESHAPING,
    WITH_A_REDUCTION,
    adds_a_bias,
    is_pooled_head,
    past_reshapes,
    reduced_axes,
    upstream,
    with_rank,
)
from convert.targets.migraphx.layout import Layout
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

_TAKE_ANY_STRIDES = {"Conv", "Flatten", "Gemm", "Reshape", "Squeeze"}
_HOLD_PRODUCTS = ("Einsum", "GRU", "LSTM", "MatMulInteger", "QLinearMatMul", "RNN")
_LEAVES_ODD_STRIDES = (*BLOCKS, "Einsum", "Expand", "Slice", "Split", "Transpose")
_KEEP_STRIDES = (
    *(*WITH_A_REDUCTION, "ArgMax", "ArgMin", "AveragePool", "Concat", "CumSum", "GatherElements", "MaxPool"),
    *("Pad", "ScatterElements", "Slice", "Split"),
)
_MOST_SEQUENCES = 16  # compiling 540 takes minutes


def thin_view(node: Node, view: ParserView) -> Finding | None:
    """To fuse across a reshape it seeks axes that both sides share, and loses track of those of size 1."""
    source, shape, direct = node.operand(0), node.output.shape, {reader.op for reader in node.output.uses}
    if source.shape is None or shape is None or view.knows(source):
        return None
    if source.producer and is_pooled_head(source.producer):
        return None
    is_vector, is_single = len(source.shape) < 2, source.size == 1
    if node.op == "Unsqueeze" and is_vector and is_single and (source.producer or not source.shape):
        return may_fail("a single number that gains an axis, since it may hold that as a scalar")
    order = node.attribute("perm") or range(len(shape))[::-1]
    if node.op == "Transpose" and moves_only_ones(source.shape, order) and direct - _TAKE_ANY_STRIDES:
        return may_fail("a Transpose that moves only axes of size 1", "Use Reshape.")
    if is_vector and shape[-1:] == (source.size,) and direct.intersection(_HOLD_PRODUCTS):
        return may_fail("a product of a vector that was reshaped to a matrix")
    if view.version < (2, 14) or not (1 in (*source.shape[1:], *shape[1:]) or is_single or len(shape) == 1):
        return None
    after = FUSED.intersection(reader.op for _, reader, _ in past_reshapes(node.output))
    before, layout = {each.op for each in upstream(source)}, view.layouts[source]
    is_fused = before.difference(NOT_ELEMENTWISE, LAYERS)
    if after and is_fused and (is_single or (before | after).intersection(WITH_A_REDUCTION)):
        return may_fail("a thin or flat reshape next to a reduction, or one of a single number")
    is_copied = before.intersection(("Slice", "Split")) and not (layout and layout.is_standard)
    if is_copied and after.intersection(WITH_A_REDUCTION):
        return may_fail("a thin or flat reshape of a slice that is then reduced")
    is_column = len(shape) == 1 or shape[-1:] == (1,)
    if is_column and after.intersection(WITH_A_REDUCTION) and any(map(adds_a_bias, upstream(source))):
        return may_fail("a layer with a bias whose result is flattened and then reduced")
    if after and "Transpose" in before and len(shape) > len(source.shape) and 1 in source.shape[1:]:
        return may_fail("a transposed tensor that gains one more axis of size 1")
    is_flat = node.op in ("Flatten", "Reshape") and sum(size != 1 for size in shape) == 1
    if is_flat and after.intersection(NORMALISING) and not (layout and layout.is_standard):
        return may_fail("normalising the whole of a transposed tensor")
    is_thinned = node.op in ("Flatten", "Reshape", "Unsqueeze") and (is_flat or 1 in shape[1:])
    if is_thinned and "Transpose" in before and after.intersection(WITH_A_REDUCTION):
        return may_fail("a thin or flat reshape of a transposed tensor that is then reduced")
    return None


def unsqueezed_number(node: Node, view: ParserView) -> Finding | None:
    """To fuse the steps on both sides of it, it gives the scalar one axis too many."""
    source = node.operand(0)
    if view.version < (2, 14) or source.shape != () or view.knows(source):
        return None
    is_fused = source.producer and source.producer.op in ELEMENTWISE
    if not is_fused or not any(reader.op in BROADCASTING for reader in node.output.uses):
        return None
    detail = "gives another rank to a scalar that gains an axis between elementwise steps"
    return miscompiled(detail, COPY_INPUT, is_seen=False)


def dropped_batch(node: Node, view: ParserView) -> Finding | None:
    """It takes a first axis of size 1 for part of the next one, or for a new last axis of that size."""
    source, shape = node.operand(0), node.output.shape
    if view.version < (2, 14) or not source.shape or not shape or view.knows(source):
        return None
    if source.shape[0] != 1 or shape[0] == 1:
        return None
    if not any(each.op in FUSED or adds_a_bias(each) or _is_cropped(each, view) for each in upstream(source)):
        return None
    for _, reader, _ in past_reshapes(node.output):
        if reader.op in FUSED and shape[-1] == 1:
            return may_fail("a reshape that trades a first axis of size 1 for a last one")
        if reader.op in WITH_A_REDUCTION and 0 in reduced_axes(reader):
            return may_fail("a tensor that loses a first axis of size 1, and is reduced along the next")
    return None


def _is_cropped(node: Node, view: ParserView) -> bool:
    """With unequal padding its result is a slice, and the copy of that is an elementwise step."""
    return node.op in ("AveragePool", "ConvTranspose", "LpPool") and view.layouts[node.output] is None


def gained_batch(node: Node, view: ParserView) -> Finding | None:
    """It takes a new first axis of size 1 for part of the next one, and so for reduced if that one is."""
    source, shape = node.operand(0), node.output.shape
    if view.version < (2, 14) or not source.shape or not shape or view.knows(source):
        return None
    if shape[0] != 1 or source.shape[0] == 1:
        return None
    is_reduced = any(each.op in WITH_A_REDUCTION and 0 in reduced_axes(each) for each in upstream(source))
    if is_reduced and any(reader.op in FUSED for _, reader, _ in past_reshapes(node.output)):
        return may_fail("a tensor that is reduced along its first axis, and gains one of size 1 before that")
    return None


def unsqueezed_norm(node: Node, view: ParserView) -> Finding | None:
    """The copy that puts the axes in order is fused with the reduction, across the new axis."""
    source = node.operand(0)
    if view.version < (2, 14) or view.knows(source):
        return None
    steps = [each for each in upstream(source) if each.op in FUSED]
    earlier = (it.op for each in steps for it in upstream(each.output, WITH_A_REDUCTION))
    if any(each.op in WITH_A_REDUCTION for each in steps) and "Transpose" in earlier:
        return may_fail("a tensor that is transposed and reduced, and then gains an axis")
    return None


def staggered_axes(node: Node, view: ParserView) -> Finding | None:
    """An axis of size 1 puts its search for shared axes out of step, and it counts a part twice."""
    after = node.output.dims
    if view.version < (2, 10) or not after or view.knows(node.output):
        return None
    # It treats a row of reshapes as one, even past elementwise steps.
    earlier = (each for each in upstream(node.operand(0)) if each.op in RESHAPING)
    shapes = [each.operand(0).dims or () for each in (node, *earlier) if each.output.size == node.output.size]
    if not any(staggers_axes(each, after) for each in shapes) or not any(
        _moves_a_one(each, after) for each in shapes
    ):
        return None
    return may_fail(
        "a reshape that merges part of an axis with another", "Flatten it, and copy it with a Gather."
    )


def _moves_a_one(before: tuple[int, ...], after: tuple[int, ...]) -> bool:
    alike = len(list(itertools.takewhile(bool, map(operator.eq, before, after))))
    return 1 in (*before[alike:], *after[alike:])


def thin_blocks(node: Node, view: ParserView) -> Finding | None:
    """They are a Transpose between two reshapes, which are thin if any side is."""
    sizes = (*(node.operand(0).shape or ())[1:], *(node.output.shape or ())[1:])
    if view.version < (2, 14) or 1 not in sizes or view.knows(node.output):
        return None
    before = {each.op for each in upstream(node.operand(0))}
    after = {reader.op for _, reader, _ in past_reshapes(node.output)}
    is_one_block = element_count((node.output.shape or ())[1:]) == node.attribute("blocksize", 1) ** 2
    if is_one_block and after & FUSED:
        return may_fail("a picture of a single block before an elementwise step", f"{COPY_INPUT} {COPY}")
    is_fused = before.intersection(WITH_A_REDUCTION) or after.intersection(WITH_A_REDUCTION)
    return may_fail("thin blocks next to a reduction", f"{COPY_INPUT} {COPY}") if is_fused else None


def thin_input(node: Node, view: ParserView) -> Finding | None:
    """An axis of size 1 can have any stride in a standard tensor, but the kernel checks that stride too."""
    source, layout = node.operand(0), view.layouts[node.operand(0)]
    if 1 not in (shape := source.shape or ()):
        return None
    is_view = (
        shape[1:2] == (1,)
        and node.op in ("ConvInteger", "ConvTranspose")
        and not (layout and layout == Layout.packed(layout.sizes))
    )
    before = list(upstream(source, _KEEP_STRIDES))
    if 1 in shape[1:]:
        is_view |= any(each.op in _LEAVES_ODD_STRIDES for each in before)
    else:
        is_view |= any(each.op == "Einsum" or _restrides_the_batch(each) for each in before)
    return may_fail("a view that has an axis of size 1") if is_view else None


def _restrides_the_batch(node: Node) -> bool:
    """Its first axis is not the slowest one, and keeps its stride when it is cut or reduced to size 1."""
    shape = node.output.shape or ()
    if node.op == "Transpose":
        source, order = node.operand(0), node.attribute("perm") or range(len(shape))[::-1]
        # One that moves only axes of size 1 is merged with the reshapes before it, and keeps their strides.
        is_reshaped = any(each.op in ("Flatten", "Reshape") for each in upstream(source))
        is_merged = is_reshaped and source.shape is not None and moves_only_ones(source.shape, order)
        return (shape[:1] != (1,) or is_merged) and (order or [1])[0] != 0
    return node.op == "Expand" and with_rank(node.operand(0).shape or (), len(shape))[:1] != shape[:1]


def needless_step(node: Node, view: ParserView) -> Finding | None:
    """The step multiplies the stride of an axis that keeps one element, which puts the axes out of order."""
    shape, steps = node.output.shape or (), node.operand(4).numbers() or ()
    axes = node.operand(3).numbers() or range(len(steps))
    is_odd = any(abs(step) > 1 and shape[axis:][:1] == (1,) for axis, step in zip(axes, steps, strict=False))
    if is_odd and node.output.uses and not view.knows(node.output):
        return may_fail(
            "a slice that has a step along an axis of which it keeps one element", "Leave the step out."
        )
    return None


def padded_view(node: Node, view: ParserView) -> Finding | None:
    """An axis of size 1 has any stride, which a Pad makes real. The result's axes are then out of order."""
    source = node.operand(0)
    is_thin = 1 in (source.shape or ())[1:] and node.attribute("mode") == "constant"
    if is_thin and any(each.op in _LEAVES_ODD_STRIDES for each in upstream(source, _KEEP_STRIDES)):
        return may_fail("padding a view that has an axis of size 1")
    return None


def padded_broadcast(node: Node, view: ParserView) -> Finding | None:
    """A broadcast axis has the stride 0, so in the padded tensor it becomes the fastest one."""
    source = node.operand(0)
    if (source.rank or 0) < 2 or not node.output.uses or view.knows(source):
        return None
    layout = view.layouts[source]
    is_broadcast = layout.is_broadcast if layout else any(each.op == "Expand" for each in upstream(source))
    return may_fail("padding an expanded tensor") if is_broadcast else None


def reversed_view(node: Node, view: ParserView) -> Finding | None:
    layout, shape = view.layouts[node.operand(0)], node.output.shape
    is_reshaped = any(each.op in ("Flatten", "GatherElements", "Reshape") for each in node.output.uses)
    is_seen = is_reshaped and not (layout and layout.is_standard)
    count = shape[node.attribute("batch_axis", 1)] if shape else None
    if not is_seen and isinstance(count, int) and count > _MOST_SEQUENCES:
        return may_fail("many sequences, since it unrolls each of them", "Reverse them with Gather.")
    if not node.output.uses:
        return None
    return fails(
        "what follows reversed sequences, which it concatenates from slices",
        "Reverse them with Gather.",
        is_seen=is_seen,
    )


def reflected_view(node: Node, view: ParserView) -> Finding | None:
    """The reflection is a Concat of slices, which keeps their order of axes where a reshape expects none."""
    is_transposed = any(each.op == "Transpose" for each in upstream(node.operand(0)))
    readers = {each.op for each in node.output.uses}
    if node.attribute("mode") != "reflect" or not is_transposed or readers <= {"Conv", "Transpose"}:
        return None
    return may_fail("reflecting a transposed tensor")


def strided_pixels(node: Node, view: ParserView) -> Finding | None:
    """MIOpen's LRN takes the pixels of a channel to lie side by side, and is handed any view as it is."""
    layout, before = view.layouts[node.operand(0)], upstream(node.operand(0), _KEEP_STRIDES)
    if (layout and layout.is_standard) or not any(each.op in _LEAVES_ODD_STRIDES for each in before):
        return None
    return miscompiled("hands it to MIOpen as a view, whose strides are ignored", COPY_INPUT, is_seen=False)


def sliced_blocks(node: Node, view: ParserView) -> Finding | None:
    layout = view.layouts[node.operand(0)]
    if layout and (layout.is_packed or layout.is_broadcast):
        return None
    return fails("the blocks of a sliced tensor", "Slice it with Gather.", is_seen=layout is not None)
