"""Broadcasts that MIGraphX's GPU compiler fails to move: of an operand, an Expand or a Resize."""

from itertools import combinations_with_replacement
from typing import NamedTuple

from convert.graph.element_types import Shape, element_count, spans_of
from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.broadcast_axes import terms_of
from convert.targets.migraphx.compiler.double_broadcasts import is_broadcast_twice, is_expanded_twice
from convert.targets.migraphx.compiler.findings import COPY, fails, may_fail
from convert.targets.migraphx.fusion import (
    ARITHMETIC,
    BLOCKS,
    BROADCASTING,
    ELEMENTWISE,
    FUSED,
    MOST_STEPS,
    NORMALISING,
    REDUCING,
    RESHAPING,
    WITH_A_REDUCTION,
    adds_a_bias,
    before_expand,
    past_reshapes,
    reduced_axes,
    upstream,
    with_rank,
)
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding, gravest

_SAME_RANK = "Give the operands the same rank."
_AS_A_SCALAR = "Store that number as a scalar."
_MERGING = ("Flatten", "Reshape", "Squeeze")
_SUMMING = (*ARITHMETIC, "BatchNormalization")
_MOVED_PAST_A_SUM = (*BLOCKS, "Concat", "Slice", "Split")


class _Expansion(NamedTuple):
    small: Shape
    whole: Shape
    made: set[int]  # the axes that grow
    readers: list[tuple[Value, Node, frozenset[str]]]


def two_broadcasts(node: Node, view: ParserView) -> Finding | None:
    """It drops the axes that no operand has, and then fails to spread an operand of lower rank."""
    result, operands = node.output.shape, [before_expand(each).shape for each in node.reads()]
    if view.version < (2, 10) or result is None or None in operands or view.knows(node.output):
        return None
    shapes = [shape for shape in operands if shape is not None]
    gains_an_axis = any(
        result not in group and result in (with_rank(shape, len(result)) for shape in group)
        for group in (shapes, shapes[node.op == "Where" :])  # a Where takes its strides from its values
    )
    is_widened = gains_an_axis or (node.op == "Where" and len(set(map(len, shapes))) > 1)
    if is_widened and any(reader.op == "ConvTranspose" for _, reader, _ in past_reshapes(node.output)):
        return fails("a ConvTranspose of a tensor that gained an axis by broadcasting", _SAME_RANK)
    if node.op != "Where" and _loses_an_axis(shapes, result):
        return fails("two operands of different ranks that are both broadcast", _SAME_RANK)
    # Its order of axes is then left to chance, and lasts until a convolution meets it.
    if gains_an_axis and len(result) > 2 and node.output.uses:
        return may_fail("a tensor that gained an axis by broadcasting", _SAME_RANK)
    if is_broadcast_twice(node, view):
        return may_fail("a tensor that is broadcast twice for a kernel that is fused with another")
    return merged_constants(node, view)


def _loses_an_axis(shapes: list[Shape], result: Shape) -> bool:
    padded = [with_rank(shape, len(result)) for shape in shapes]
    kept = [axis for axis in range(len(result)) if any(shape[axis] != 1 for shape in padded)]
    if result in padded or len(kept) == len(result):
        return False
    owns = ([axis for axis in kept if axis >= len(result) - len(shape)] for shape in shapes)
    return any(
        len(own) < len(kept) and 0 < sum(whole[axis] == 1 for axis in own) < len(own)
        for own, whole in zip(owns, padded, strict=True)
    )


def merged_constants(node: Node, view: ParserView) -> Finding | None:
    """It first combines the constants of a run of sums and products, which then are such operands."""
    result = node.output.shape
    if view.version < (2, 10) or not result or node.op not in _SUMMING:
        return None
    own = [shape for shape in _constant_shapes(node, view) if len(shape) < len(result) and 1 in shape]
    run = _run_of_sums(node) if own else ()
    others = {shape for step in run for shape in _constant_shapes(step, view)}
    # It moves a Transpose in front of such a run, and so joins the runs on its two sides.
    earlier = (
        each for step in (node, *run) for each in step.predecessors() if own and each.op == "Transpose"
    )
    others.update(term for each in earlier for term in terms_of(each.output))
    groups = list(combinations_with_replacement(others, 2))
    if any(_loses_an_axis([shape, *group], result) for shape in own for group in groups):
        return may_fail("several steps in a row whose constants are broadcast from different ranks")
    return None


def ranked_number(node: Node, view: ParserView) -> Finding | None:
    """It combines that number with a bias or a scale, which so gains axes that its broadcast cannot take."""
    numbers = [each for each in node.reads() if each.size == 1 and (each.rank or 0) > 1 and view.knows(each)]
    if view.version < (2, 10) or not numbers or view.knows(node.output) or node.output.size == 1:
        return None
    if not any(_has_a_constant_vector(each, view) for each in _steps_around(node)):
        return None
    # A product is spread over the sum before it.
    scaled = node.operand(node.op == "Mul" and node.operand(0) in numbers).producer
    is_seen = (
        view.version == (2, 14)
        and node.op in ("Div", "Mul")
        and scaled is not None
        and _hands_a_bias_to(scaled, node)
        and numbers[0].rank == scaled.output.rank
    )
    what = "a single number with several axes that meets a bias or a scale"
    return fails(what, _AS_A_SCALAR, is_seen=is_seen)


def listed_number(node: Node, view: ParserView) -> Finding | None:
    """A list of one becomes such a number when its step is moved across a reshape."""
    is_selu = node.op == "Selu"  # the parser writes its constants as such lists
    numbers = [each for each in node.reads() if each.shape == (1,) and view.knows(each)]
    if view.version < (2, 14) or not (numbers or is_selu) or view.knows(node.output) or node.output.size == 1:
        return None
    steps = _steps_around(node)
    crossed = {each.op for each in steps}.union(*(passed for _, _, passed in past_reshapes(node.output)))
    if crossed.isdisjoint(_MERGING) or not any(_has_a_constant_vector(each, view) for each in steps):
        return None
    reshape = node.operand(node.op == "Mul" and node.operand(0) in numbers).producer
    is_seen = (
        view.version == (2, 14)
        and node.op in ("Div", "Mul", "Selu")
        and reshape is not None
        and reshape.op in _MERGING
        and reshape.sole_consumer() is node
        and (layer := reshape.operand(0).producer) is not None
        and _hands_a_bias_to(layer, reshape)
        and _merges_last_axes(layer.output.dims or (), reshape.output.dims or ())
    )
    fix = "Write it as Elu times gamma." if is_selu else _AS_A_SCALAR
    return fails("a list of one number that meets a bias or a scale across a reshape", fix, is_seen=is_seen)


def _steps_around(node: Node) -> list[Node]:
    earlier = (step for each in node.reads() for step in upstream(each, _MOVED_PAST_A_SUM))
    return [*earlier, *(reader for _, reader, _ in past_reshapes(node.output))]


def _hands_a_bias_to(layer: Node, reader: Node) -> bool:
    return (
        layer.op in ("BatchNormalization", "Conv", "InstanceNormalization", "LayerNormalization")
        and layer.input(2) is not None
        and layer.sole_consumer() is reader
        and 1 not in (layer.output.shape or ())
    )


def _merges_last_axes(before: tuple[int, ...], after: tuple[int, ...]) -> bool:
    starts = {start for start, _ in spans_of(before)}
    splits_none = all(start in starts for start, _ in spans_of(after))
    return splits_none and 1 not in after and after[-1:] > before[-1:]


def _has_a_constant_vector(node: Node, view: ParserView) -> bool:
    constants = [each for each in node.reads() if view.knows(each) and each.size != 1]
    return bool(constants) and (node.op in (*_SUMMING, *NORMALISING, "DequantizeLinear") or adds_a_bias(node))


def _constant_shapes(node: Node, view: ParserView) -> list[Shape]:
    if node.op == "BatchNormalization" and (result := node.output.shape):
        return [result[1:2] + (1,) * (len(result) - 2)]
    return [each.shape for each in node.reads() if each.shape and view.knows(each)]


def _run_of_sums(node: Node) -> list[Node]:
    """Its neighbours in such a run. A BatchNormalization's constants come to no harm from later steps."""
    earlier, later = [node], [node] if node.op != "BatchNormalization" else []
    for steps, neighbours in ((earlier, Node.predecessors), (later, Node.consumers)):
        for step in steps:
            if len(steps) < MOST_STEPS:
                steps += [each for each in neighbours(step) if each.op in _SUMMING and each not in steps]
    return [*earlier[1:], *later[1:]]


def one_hot_offset(node: Node, view: ParserView) -> Finding | None:
    """It slices the two values from one constant, and then merges the steps on both slices, out of order."""
    if view.knows(node.output) or not any(it.op in _SUMMING for _, it, _ in past_reshapes(node.output)):
        return None
    return may_fail("a one-hot tensor in a sum or a product", COPY)


def repeating_resize(node: Node, view: ParserView) -> Finding | None:
    """A nearest Resize by a whole factor becomes a broadcast."""
    before, after = node.operand(0).shape, node.output.shape
    if view.version < (2, 14) or node.attribute("mode", "nearest") != "nearest" or not before or not after:
        return None
    repeats = before != after and all(
        isinstance(old, int) and isinstance(new, int) and old and new % old == 0
        for old, new in zip(before, after, strict=True)
    )
    readers = {reader.op for _, reader, _ in past_reshapes(node.output)} if repeats else set()
    if readers.intersection(WITH_A_REDUCTION):
        return may_fail("a tensor that is enlarged by repeats and then reduced", COPY)
    source = node.operand(0)
    if readers & FUSED and any(
        it.op in REDUCING and it.output.size == source.size for it in upstream(source)
    ):
        return may_fail("a reduction that is enlarged by repeats for elementwise steps", COPY)
    return None


def moved_expansion(node: Node, view: ParserView) -> Finding | None:
    """It computes on the tensor before the Expand instead, and then spreads the result to the wrong shape."""
    small, whole = before_expand(node.output).shape, node.output.shape
    if view.version < (2, 10) or small is None or whole is None or view.knows(node.output):
        return None
    made = {axis for axis, size in enumerate(with_rank(small, len(whole))) if size != whole[axis]}
    expansion = _Expansion(small, whole, made, list(past_reshapes(node.output)) if made else [])
    return gravest(rule(node, view, expansion) for rule in (_past_elementwise_steps, _past_a_reduction))


def _past_elementwise_steps(node: Node, view: ParserView, expansion: _Expansion) -> Finding | None:
    small, whole, made, readers = expansion
    for _, reader, steps in readers:
        parts = reader.outputs if reader.op in ("Slice", "Split") else ()
        if any(it.op in FUSED for part in parts if part for _, it, _ in past_reshapes(part)):
            return may_fail("an expanded tensor that is cut into parts for elementwise steps", COPY)
        has_lower_rank = any(each.size != 1 and (each.rank or 0) < len(whole) for each in reader.reads())
        if reader.op == "BatchNormalization" or (steps and reader.op in BROADCASTING and has_lower_rank):
            return may_fail("an expanded tensor that later meets an operand of lower rank", COPY)
        if reader.op in ELEMENTWISE and element_count(small) == 1:
            return may_fail("a single number that is expanded for an elementwise step", COPY)
    meets_itself = any(
        reader.op in ELEMENTWISE and reader in node.output.uses and steps & ELEMENTWISE
        for _, reader, steps in readers
    )
    if meets_itself or (made and is_expanded_twice(node, view)):
        return may_fail("an expanded tensor that one kernel reads twice", COPY)
    if element_count(small) == 1 and sum(reader.op in FUSED for reader in node.output.uses) > 1:
        return may_fail("a single number that is expanded for several steps", COPY)
    reshape = before_expand(node.output).producer
    if reshape and reshape.op in ("Flatten", "Reshape") and any(it.op in FUSED for _, it, _ in readers):
        sides = [[size for size in each or () if size != 1] for each in (reshape.operand(0).shape, small)]
        if sides[0] != sides[1] and any(each.op in FUSED for each in upstream(reshape.operand(0))):
            return may_fail("a tensor that is regrouped and expanded between elementwise steps", COPY)
    return None


def _past_a_reduction(node: Node, view: ParserView, expansion: _Expansion) -> Finding | None:
    small, whole, made, readers = expansion
    if view.version < (2, 14) or not any(
        reader.op in (*WITH_A_REDUCTION, "Einsum")
        or (reader.op in FUSED and (steps.intersection(RESHAPING) or reader.output.rank != len(whole)))
        for _, reader, steps in readers
    ):
        return None
    meets_its_source = any(
        any(each.op in BROADCASTING and value in each.reads() for each in reader.output.uses)
        for value, reader, _ in readers
        if reader.op in NORMALISING or (reader.op in REDUCING and made & reduced_axes(reader, len(whole)))
    )
    is_seen = meets_its_source and view.version == (2, 14) and element_count(small) != 1
    return fails("an expanded tensor that is then reduced or reshaped", COPY, is_seen=is_seen)
