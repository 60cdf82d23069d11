"""Patterns on which MIGraphX's GPU compiler throws or aborts while it moves reshapes and broadcasts about."""

import itertools
from collections.abc import Callable

from convert.graph.element_types import Shape, element_count, moves_only_ones
from convert.graph.flow import Node, Value
from convert.targets.migraphx.fusion import (
    BROADCASTING,
    CONVERTING,
    ELEMENTWISE,
    ENDS_ELEMENTWISE,
    FUSED,
    MOVED_BEHIND_CONCAT,
    NORMALISING,
    NOT_ELEMENTWISE,
    REDUCING,
    RESHAPING,
    WITH_A_REDUCTION,
    adds_a_bias,
    before_expand,
    past_reshapes,
    picks_one_number,
    reduced_axes,
    upstream,
)
from convert.targets.migraphx.hazards_broadcasts import is_broadcast_twice
from convert.targets.migraphx.hazards_regrouping import loses_reduced_axes
from convert.targets.migraphx.layout import Layout
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding, Hazard

_COPY = "Copy its result with a Gather first."
_COPY_INPUT = "Copy its input with a Gather first."
_SAME_RANK = "Give the operands the same rank."
_TAKE_ANY_STRIDES = {"Conv", "Flatten", "Gemm", "Reshape", "Squeeze"}
_HOLD_PRODUCTS = ("Einsum", "GRU", "LSTM", "MatMulInteger", "QLinearMatMul", "RNN")
_LEAVES_ODD_STRIDES = ("Einsum", "Expand", "Slice", "Split", "Transpose")
_KEEP_STRIDES = (*REDUCING, "AveragePool", "Concat", "GatherElements", "MaxPool", "Pad", "Slice", "Split")
_LINEAR = ("Add", "Div", "Mul", "Sub")
_MOST_SEQUENCES = 16  # compiling 540 takes minutes


def _two_broadcasts(node: Node, view: ParserView) -> Finding | None:
    """It drops the axes that no operand has, and then fails to spread an operand of lower rank."""
    result, operands = node.output.shape, [before_expand(each).shape for each in node.reads()]
    if view.version < (2, 10) or result is None or None in operands or view.knows(node.output):
        return None
    shapes = [shape for shape in operands if shape is not None]
    padded = [_padded(shape, len(result)) for shape in shapes]
    gains_an_axis = result in padded and result not in shapes  # its order of axes is then left to chance
    is_widened = gains_an_axis or (node.op == "Where" and len(set(map(len, shapes))) > 1)
    if is_widened and any(reader.op == "ConvTranspose" for _, reader, _ in past_reshapes(node.output)):
        return _fails("a ConvTranspose of a tensor that gained an axis by broadcasting", _SAME_RANK)
    if node.op != "Where" and _loses_an_axis(shapes, result):
        return _fails("two operands of different ranks that are both broadcast", _SAME_RANK)
    if (
        gains_an_axis and len(result) > 2 and node.output.uses
    ):  # that order lasts until a convolution meets it
        return _may_fail("a tensor that gained an axis by broadcasting", _SAME_RANK)
    if is_broadcast_twice(node, view):
        return _may_fail("a tensor that is broadcast twice for a result with several readers")
    return _merged_constants(node, view)


def _loses_an_axis(shapes: list[Shape], result: Shape) -> bool:
    padded = [_padded(shape, len(result)) for shape in shapes]
    kept = [axis for axis in range(len(result)) if any(shape[axis] != 1 for shape in padded)]
    if result in padded or len(kept) == len(result):
        return False
    owns = ([axis for axis in kept if axis >= len(result) - len(shape)] for shape in shapes)
    return any(
        len(own) < len(kept) and 0 < sum(whole[axis] == 1 for axis in own) < len(own)
        for own, whole in zip(owns, padded, strict=True)
    )


def _merged_constants(node: Node, view: ParserView) -> Finding | None:
    """It first combines the constants of two steps in a row, which then are two such operands."""
    result, steps = node.output.shape, [each.producer for each in node.reads() if each.producer]
    if view.version < (2, 10) or not result or node.op not in (*_LINEAR, "BatchNormalization"):
        return None
    earlier = [it.shape for step in steps if step.op in _LINEAR for it in step.reads() if view.knows(it)]
    own = [it.shape for it in node.reads() if view.knows(it)]
    own = [result[1:2] + (1,) * (len(result) - 2)] if node.op == "BatchNormalization" else own
    if any(
        a and b and _loses_an_axis([a, b], result) for a in earlier for b in own if len(b or ()) < len(result)
    ):
        return _may_fail("two steps in a row whose constants are broadcast from different ranks")
    return None


def _repeating_resize(node: Node, view: ParserView) -> Finding | None:
    """A nearest Resize by a whole factor becomes a broadcast."""
    before, after = node.operand(0).shape, node.output.shape
    if view.version < (2, 14) or node.attribute("mode", "nearest") != "nearest" or not before or not after:
        return None
    repeats = before != after and all(
        isinstance(old, int) and isinstance(new, int) and old and new % old == 0
        for old, new in zip(before, after, strict=True)
    )
    if repeats and any(reader.op in WITH_A_REDUCTION for _, reader, _ in past_reshapes(node.output)):
        return _may_fail("a tensor that is enlarged by repeats and then reduced", _COPY)
    return None


def _spread_reduction(node: Node, view: ParserView) -> Finding | None:
    """It assumes that a reduction is only ever broadcast back to the shape that it came from."""
    source = node.operand(0).shape
    if view.version < (2, 14) or source is None or view.knows(node.output) or _is_pooled_head(node):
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
        is_restored = result == source and _padded(shape, len(result)) == kept and "Transpose" not in steps
        operands = reader.reads() if reader.op in BROADCASTING else []
        are_all_spread = len(operands) > 1 and all(each.shape != result for each in operands)
        is_spread = shape != result or (
            element_count(kept) == 1 and 1 in source and node.output.shape != kept
        )
        if is_spread and (are_all_spread or (is_reshaped and not is_restored)):
            seen.append(is_direct and not is_restored)
        elif reader.op in FUSED and (is_reshaped or result not in (kept, source)):
            # Nothing is spread, but the axes that it must match up are easily lost.
            is_reduced_again = reader.op in WITH_A_REDUCTION
            seen += [False] * (is_view or is_reduced_again or "Expand" in steps or 1 in source[1:])
    # With a step in between, few such graphs fail. Later releases have changed the pass, untried.
    is_seen = any(seen) and view.version == (2, 14)
    what = "a reduction that is broadcast to another shape than its input's"
    return _fails(what, _COPY, is_seen=is_seen) if seen else None


def _is_pooled_head(pool: Node) -> bool:
    """A global pool whose channels are then normalised, as in ConvNeXt. All its forms have compiled."""
    shape, step = pool.operand(0).dims or (), pool.sole_consumer()
    if not pool.op.startswith("Global") or len(shape) != 4 or 1 in (shape[1], shape[2] * shape[3]):
        return False
    if step is None or step.op not in RESHAPING or (norm := step.sole_consumer()) is None:
        return False
    is_by_channel = step.output.shape in (shape[:2], (shape[0], 1, 1, shape[1]))
    return norm.op == "LayerNormalization" and norm.attribute("axis") == -1 and is_by_channel


def _moved_expansion(node: Node, view: ParserView) -> Finding | None:
    """It computes on the tensor before the Expand instead, and then spreads the result to the wrong shape."""
    small, whole = before_expand(node.output).shape, node.output.shape
    if view.version < (2, 10) or small is None or whole is None or view.knows(node.output):
        return None
    made = {axis for axis, size in enumerate(_padded(small, len(whole))) if size != whole[axis]}
    readers = list(past_reshapes(node.output)) if made else []
    for _, reader, steps in readers:
        parts = reader.outputs if reader.op in ("Slice", "Split") else ()
        if any(it.op in FUSED for part in parts if part for _, it, _ in past_reshapes(part)):
            return _may_fail("an expanded tensor that is cut into parts for elementwise steps", _COPY)
        has_lower_rank = any(each.size != 1 and (each.rank or 0) < len(whole) for each in reader.reads())
        if reader.op == "BatchNormalization" or (steps and reader.op in BROADCASTING and has_lower_rank):
            return _may_fail("an expanded tensor that later meets an operand of lower rank", _COPY)
    if element_count(small) == 1 and sum(reader.op in FUSED for reader in node.output.uses) > 1:
        return _may_fail("a single number that is expanded for several elementwise steps", _COPY)
    reshape = before_expand(node.output).producer
    if reshape and reshape.op in ("Flatten", "Reshape") and any(it.op in FUSED for _, it, _ in readers):
        sides = [[size for size in each or () if size != 1] for each in (reshape.operand(0).shape, small)]
        if sides[0] != sides[1] and any(each.op in FUSED for each in upstream(reshape.operand(0))):
            return _may_fail("a tensor that is regrouped and expanded between elementwise steps", _COPY)
    if view.version < (2, 14) or not any(
        reader.op in (*REDUCING, *NORMALISING, "Einsum")
        or (reader.op in FUSED and (steps.intersection(RESHAPING) or reader.output.rank != len(whole)))
        for _, reader, steps in readers
    ):
        return None
    is_seen = view.version == (2, 14) and any(
        any(each.op in BROADCASTING and value in each.reads() for each in reader.output.uses)
        for value, reader, _ in readers
        if reader.op in NORMALISING or (reader.op in REDUCING and made & reduced_axes(reader, len(whole)))
    )
    return _fails("an expanded tensor that is then reduced or reshaped", _COPY, is_seen=is_seen)


def _thin_view(node: Node, view: ParserView) -> Finding | None:
    """To fuse across a reshape it seeks axes that both sides share, and loses track of those of size 1."""
    source, shape, direct = node.operand(0), node.output.shape, {reader.op for reader in node.output.uses}
    if source.shape is None or shape is None or view.knows(source):
        return None
    if source.producer and _is_pooled_head(source.producer):
        return None
    is_vector, is_single = len(source.shape) < 2, source.size == 1
    if node.op == "Unsqueeze" and is_vector and is_single and (source.producer or not source.shape):
        return _may_fail("a single number that gains an axis, since it may hold that as a scalar")
    order = node.attribute("perm") or range(len(shape))[::-1]
    if node.op == "Transpose" and moves_only_ones(source.shape, order) and direct - _TAKE_ANY_STRIDES:
        return _may_fail("a Transpose that moves only axes of size 1", "Use Reshape.")
    if is_vector and shape[-1:] == (source.size,) and direct.intersection(_HOLD_PRODUCTS):
        return _may_fail("a product of a vector that was reshaped to a matrix")
    if view.version < (2, 14) or not (1 in (*source.shape[1:], *shape[1:]) or is_single or len(shape) == 1):
        return None
    after = FUSED.intersection(reader.op for _, reader, _ in past_reshapes(node.output))
    before, layout = {each.op for each in upstream(source)}, view.layouts[source]
    if after and before & FUSED and (is_single or (before | after).intersection(WITH_A_REDUCTION)):
        return _may_fail("a thin or flat reshape next to a reduction, or one of a single number")
    is_column = len(shape) == 1 or shape[-1:] == (1,)
    if is_column and after.intersection(WITH_A_REDUCTION) and any(map(adds_a_bias, upstream(source))):
        return _may_fail("a layer with a bias whose result is flattened and then reduced")
    if after and "Transpose" in before and len(shape) > len(source.shape) and 1 in source.shape[1:]:
        return _may_fail("a transposed tensor that gains one more axis of size 1")
    is_flat = node.op in ("Flatten", "Reshape") and sum(size != 1 for size in shape) == 1
    if is_flat and after.intersection(NORMALISING) and not (layout and layout.is_standard):
        return _may_fail("normalising the whole of a transposed tensor")
    is_thinned = node.op in ("Flatten", "Reshape", "Unsqueeze") and (is_flat or 1 in shape[1:])
    if is_thinned and "Transpose" in before and after.intersection(WITH_A_REDUCTION):
        return _may_fail("a thin or flat reshape of a transposed tensor that is then reduced")
    return None


def _reshape(node: Node, view: ParserView) -> Finding | None:
    return _thin_view(node, view) or _regrouped_axes(node, view)


def _regrouped_axes(node: Node, view: ParserView) -> Finding | None:
    is_lost = loses_reduced_axes(node, view)
    return _may_fail("splitting or merging axes that a step beside it reduces") if is_lost else None


def _reducing_einsum(node: Node, view: ParserView) -> Finding | None:
    """A label that only one operand has is summed by a reduction, among new axes of size 1."""
    terms, arrow, result = node.attribute("equation", "").replace(" ", "").partition("->")
    has_own_sum = arrow and any(it.isalpha() and terms.count(it) == 1 and it not in result for it in terms)
    sizes = [size for value in (*node.reads(), node.output) for size in (value.shape or ())[1:]]
    is_copied = all(reader.op == "Gather" for _, reader, _ in past_reshapes(node.output))
    is_copied &= all(_is_copy(each, view) for each in node.reads())
    if view.version < (2, 14) or not (has_own_sum or 1 in sizes) or is_copied:
        return None
    return _may_fail("an equation with a plain sum or an axis of size 1", f"{_COPY_INPUT} {_COPY}")


def _is_copy(value: Value, view: ParserView) -> bool:
    if (value.rank or 0) < 2 and value.producer and value.producer.op in ("Reshape", "Squeeze"):
        value = value.producer.operand(0)  # a vector is copied as a matrix
        return value.producer is not None and value.producer.op == "Gather"
    return view.knows(value) or value.producer is None or value.producer.op == "Gather"


def _reshaped_vector(node: Node, view: ParserView) -> Finding | None:
    """It moves a reshape from before a product to behind it, and takes the tensor before it for a matrix."""
    left, right = node.operand(0), before_expand(node.operand(1))
    if left.shape == (1,) and (layout := view.layouts[left]) and layout.is_scalar:
        return _fails("a product of a vector that it holds as a scalar", _COPY_INPUT)
    is_outer = (node.op == "MatMul" and (left.shape or ())[-1:] == (1,)) or 1 in (left.size, right.size)
    is_doubted = (
        view.version >= (2, 10) and is_outer and not all(_is_copy(node.operand(at), view) for at in (0, 1))
    )
    doubt = _may_fail("a product over an axis of size 1") if is_doubted else None
    reshape = left.producer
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
    return _fails("a product of a vector that was reshaped to a matrix", "Add the axis with Unsqueeze.")


def _padded_view(node: Node, view: ParserView) -> Finding | None:
    """An axis of size 1 has any stride, which a Pad makes real. The product then finds no single batch."""
    pads = [it.operand(0) for each in node.reads() for it in upstream(each) if it.op == "Pad"]
    thin = (each for each in pads if (each.rank or 0) > 3 and 1 in (each.shape or ())[1:])
    if any(it.op in _LEAVES_ODD_STRIDES for each in thin for it in upstream(each)):
        return _may_fail("a product of a view that was padded along an axis of size 1")
    return None


def _quantized_number(node: Node, view: ParserView) -> Finding | None:
    """It may come to hold a vector of one number as a scalar, which then gains no axis for the product."""
    sides = node.operand(0), node.operand(3 if node.op == "QLinearMatMul" else 1)
    is_doubted = any(each.shape == (1,) and not _is_copy(each, view) for each in sides)
    return _may_fail("a product of a vector of one number") if is_doubted else None


def _repeats(node: Node, view: ParserView) -> Finding | None:
    """It fuses a Concat with the elementwise steps before it, and asserts that none of those comes twice."""
    parts = node.reads()
    if node.op == "Tile":
        repeated = parts[:1] if max(node.operand(1).numbers() or [2]) > 1 else []
    else:
        repeated = [each for each in dict.fromkeys(parts) if len(each.uses[node]) > 1]
    if view.version < (2, 9) or all(map(view.knows, repeated)):
        return None
    # A step whose results stand side by side is moved behind the Concat first, unless it is a Where.
    runs = [value for value, _ in itertools.groupby(parts)]
    is_seen = any(
        each.producer.op == "Where" or (runs.count(each) > 1 and each.producer.op not in NOT_ELEMENTWISE)
        for each in repeated
        if each.producer and len(each.uses) == 1
    )
    return _fails(
        "an elementwise result that is concatenated with itself", "Repeat it with Gather.", is_seen=is_seen
    )


def _mixed_types(node: Node, view: ParserView) -> Finding | None:
    """It moves equal steps on neighbouring parts behind the Concat, whatever types those steps read."""

    def conversions(part: Value) -> list[Node]:
        return [each for each in upstream(part, MOVED_BEHIND_CONCAT) if each.op in CONVERTING]

    def clash(one: Node, other: Node) -> bool:
        return one.output.type == other.output.type and one.operand(0).type != other.operand(0).type

    parts = [each for each in dict.fromkeys(node.reads()) if not view.knows(each)]
    for one, other in itertools.pairwise(map(conversions, parts)):
        if any(itertools.starmap(clash, itertools.product(one, other))):
            return _may_fail(
                "parts that were converted from different types", "Copy each with a Gather first."
            )
    return None


def _reversed_view(node: Node, view: ParserView) -> Finding | None:
    layout, shape = view.layouts[node.operand(0)], node.output.shape
    if shape and shape[node.attribute("batch_axis", 1)] > _MOST_SEQUENCES:
        return _may_fail("many sequences, since it unrolls each of them", "Reverse them with Gather.")
    if (layout and layout.is_standard) or not node.output.uses:
        return None
    is_seen = any(each.op in ("Flatten", "GatherElements", "Reshape") for each in node.output.uses)
    return _fails(
        "reshaping the reversed sequences of a transposed tensor",
        "Reverse them with Gather.",
        is_seen=is_seen,
    )


def _reflected_view(node: Node, view: ParserView) -> Finding | None:
    """The reflection is a Concat of slices, which keeps their order of axes where a reshape expects none."""
    is_transposed = any(each.op == "Transpose" for each in upstream(node.operand(0)))
    readers = {each.op for each in node.output.uses}
    if node.attribute("mode") != "reflect" or not is_transposed or readers <= {"Conv", "Transpose"}:
        return None
    return _may_fail("reflecting a transposed tensor")


def _nested_concat(node: Node, view: ParserView) -> Finding | None:
    """The same reflection, written out."""
    before = [each for part in node.reads() for each in upstream(part, ("Concat", "Slice"))]
    axes = {
        each.attribute("axis", 0) % (each.output.rank or 1) for each in (node, *before) if each.op == "Concat"
    }
    is_reshaped = any(steps & {"Flatten", "Reshape"} for _, _, steps in past_reshapes(node.output))
    is_reshaped |= any(each.op in ("Flatten", "Reshape") for each in node.output.uses)
    if len(axes) > 1 and is_reshaped and any(each.op == "Transpose" for each in before):
        return _may_fail("reshaping a transposed tensor that was concatenated along two axes", _COPY)
    return None


def _thin_input(node: Node, view: ParserView) -> Finding | None:
    """An axis of size 1 can have any stride in a standard tensor, but the kernel checks that stride too."""
    source, layout = node.operand(0), view.layouts[node.operand(0)]
    if 1 not in (sizes := (source.shape or ())[1:]):
        return None
    is_view = sizes[0] == 1 and node.op != "Conv" and not (layout and layout == Layout.packed(layout.sizes))
    makers = upstream(source, _KEEP_STRIDES)
    if not is_view and not any(each.op in _LEAVES_ODD_STRIDES for each in makers):
        return None
    return _may_fail("a view that has an axis of size 1")


def _regrouped_norm(node: Node, view: ParserView) -> Finding | None:
    """It reshapes its input into groups, and the compiler moves that reshape into the reduction before."""
    follows = any(each.op in WITH_A_REDUCTION for each in upstream(node.operand(0)))
    return (
        _may_fail("groups of a tensor that has just been normalised")
        if follows and view.version >= (2, 14)
        else None
    )


def _picked_number(node: Node, view: ParserView) -> Finding | None:
    """Before opset 12, ONNX infers no shape for it, which would hide every pattern behind it."""
    if not picks_one_number(node) or not node.output.uses:
        return None
    return _may_fail(
        "a single number that it holds as a vector", "Pick a list of one number, and squeeze it."
    )


def _shapeless_loop(node: Node, view: ParserView) -> Finding | None:
    """No shape is inferred for what it carries, which would hide every pattern behind it."""
    if not view.knows(node.input(0)) or not any(
        each and each.uses and each.dims is None for each in node.outputs
    ):
        return None
    return _may_fail("what follows a Loop, where no shape is known to check it", "Unroll it.")


def _sliced_blocks(node: Node, view: ParserView) -> Finding | None:
    layout = view.layouts[node.operand(0)]
    if layout and (layout.is_packed or layout.is_broadcast):
        return None
    return _fails("the blocks of a sliced tensor", "Slice it with Gather.", is_seen=layout is not None)


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _fails(what: str, fix: str, *, is_seen: bool = True) -> Finding:
    code = Hazard.GPU_COMPILE_FAILS if is_seen else Hazard.GPU_COMPILE_MAY_FAIL
    return Finding(code, f"MIGraphX's GPU compiler can fail on {what}", fix)


def _may_fail(what: str, fix: str = _COPY_INPUT) -> Finding:
    return _fails(what, fix, is_seen=False)


RULES: dict[str, Callable[[Node, ParserView], Finding | None]] = {
    **dict.fromkeys((*BROADCASTING, "Where"), _two_broadcasts),
    **dict.fromkeys(REDUCING, _spread_reduction),
    "Concat": lambda node, view: (
        _mixed_types(node, view) or _repeats(node, view) or _nested_concat(node, view)
    ),
    "Tile": _repeats,
    "Gemm": _reshaped_vector,
    "MatMul": lambda node, view: _reshaped_vector(node, view) or _padded_view(node, view),
    **dict.fromkeys(["Squeeze", "Transpose", "Unsqueeze"], _thin_view),
    **dict.fromkeys(["Flatten", "Reshape"], _reshape),
    **dict.fromkeys(["Conv", "ConvInteger", "ConvTranspose"], _thin_input),
    **dict.fromkeys(["MatMulInteger", "QLinearMatMul"], _quantized_number),
    "Einsum": _reducing_einsum,
    "Expand": _moved_expansion,
    **dict.fromkeys(["Resize", "Upsample"], _repeating_resize),
    "BatchNormalization": _merged_constants,
    "GatherND": _picked_number,
    "GroupNormalization": _regrouped_norm,
    "Loop": _shapeless_loop,
    "Pad": _reflected_view,
    "ReverseSequence": _reversed_view,
    "DepthToSpace": _regrouped_axes,
    "SpaceToDepth": lambda node, view: _sliced_blocks(node, view) or _regrouped_axes(node, view),
}
