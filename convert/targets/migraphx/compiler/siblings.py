"""Layers and slices that stand side by side, which MIGraphX's GPU compiler merges without checking enough."""

import itertools
from collections.abc import Hashable

from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.findings import COPY_INPUT, NEGATE_INPUT, miscompiled
from convert.targets.migraphx.fusion import (
    ARITHMETIC,
    ELEMENTWISE,
    MOST_STEPS,
    RESHAPING,
    adds_a_bias,
    before_expand,
    is_idle,
    reduced_axes,
)
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

_PRODUCTS = ("Gemm", "MatMul")
_CUTS = ("Slice", "Split")
_MOST_ANCESTORS = 256


def summed_convolutions(node: Node, view: ParserView) -> Finding | None:
    """It makes one convolution of both inputs' channels, whatever the groups and the inputs' sizes."""
    steps = (*ARITHMETIC, *RESHAPING, "BatchNormalization")
    makers = [_before(each, steps, view).producer for each in node.reads()]
    # A sum that reads one convolution twice is still its only reader.
    alone = [it for it in makers if it and len(it.output.uses) == 1 and not it.output.is_output]
    layers = [it for it in alone if it.op == "Conv" and _has_weights(it, view)]
    for one, other in itertools.combinations(layers, 2):
        if _clash(one, other):
            is_direct = node.reads() == [one.output, other.output] and node.op in ("Add", "Sum")
            detail = "merges the two convolutions before it into one that has other groups or sizes"
            return miscompiled(
                detail, NEGATE_INPUT, is_seen=is_direct and adds_a_bias(one) == adds_a_bias(other)
            )
    return None


def _clash(one: Node, other: Node) -> bool:
    weights, other_weights = (each.operand(1).shape or () for each in (one, other))
    if weights[:1] + weights[2:] != other_weights[:1] + other_weights[2:] or _window(one) != _window(other):
        return False
    sizes = [(each.operand(0).dims or ())[2:] for each in (one, other)]
    strides = [each.attribute("strides") or [1] * len(weights[2:]) for each in (one, other)]
    if strides[0] != strides[1]:  # it steps over the pixels of the input with the larger stride
        (small, (least, *_)), (large, (most, *_)) = sorted(
            zip(sizes, strides, strict=True), key=lambda it: it[1]
        )
        if weights[2:4] != (1, 1) or most % least or any(each[0] != each[1] for each in strides):
            return False
        sizes = [small, (*(-(-size * least // most) for size in large[:2]), *large[2:])]
    return one.attribute("group") != 1 or sizes[0] != sizes[1]


def _window(conv: Node) -> Hashable:
    """But for its strides. Padding counts by its effect, since there are two ways to state it."""
    kernel = (conv.operand(1).dims or ())[2:]
    ones = [1] * len(kernel)
    strides, dilations = (conv.attribute(name) or ones for name in ("strides", "dilations"))
    pads = conv.attribute("pads") or [0] * 2 * len(kernel)
    totals = [before + after for before, after in zip(pads, pads[len(kernel) :], strict=False)]
    if "SAME" in conv.attribute("auto_pad", ""):
        axes = zip((conv.operand(0).dims or ())[2:], kernel, strides, dilations, strict=False)
        totals = [max(0, (width - 1) * gap - (size - 1) % stride) for size, width, stride, gap in axes]
    return conv.attribute("group"), tuple(dilations), tuple(totals)


def product_beside_layers(node: Node, view: ParserView) -> Finding | None:
    """To merge the layers that read one tensor, it takes along every other product that reads it."""
    kind = _PRODUCTS if node.op in _PRODUCTS else (node.op,)
    first, second = (before_expand(node.operand(at)) for at in (0, 1))

    def has_layers(value: Value) -> bool:
        return (
            sum(it.op in kind and it.operand(0) is value and _has_weights(it, view) for it in value.uses) > 1
        )

    if view.knows(second):
        return None
    detail = "merges it with the layers that read the same tensor"
    if has_layers(first) and (follows := _follows(second, first)) is not False:
        return miscompiled(detail, COPY_INPUT, is_seen=bool(follows) and node.op == "MatMul")
    alike = [each for each in second.uses if each.op in kind and each.operand(1) is second]
    if has_layers(second) and (alike[1:] or len(set((second.shape or ())[-2:])) == 1):
        return miscompiled(detail, COPY_INPUT, is_seen=node.op == "MatMul" and second.rank == first.rank)
    return None


def _follows(value: Value, source: Value) -> bool | None:
    """Whether it is computed from the source. None if the way is too long to tell."""
    values = [value]
    for each in values:
        if each is source:
            return True
        if len(values) > _MOST_ANCESTORS:
            return None
        values += [it for it in (each.producer.reads() if each.producer else ()) if it not in values]
    return False


def interleaved_parts(node: Node, view: ParserView) -> Finding | None:
    """It puts a tensor in the place of slices that stand in order, whoever's slices they are."""
    axis = node.attribute("axis", 0) % (node.output.rank or 1)
    parts = _flattened(node, axis)
    makers = [_before(each, (*ELEMENTWISE, *RESHAPING), view) for each in parts]
    wholes = [_whole_of(each, view) for each in makers]
    if not any(
        one and other and one != other and wholes.count(one) > 1 for one, other in itertools.pairwise(wholes)
    ):
        return None
    detail, fix = "takes slices of two tensors for the parts of one", "Copy each part with a Gather first."
    spans = [_span(each, axis) for each in parts]
    if any(whole and not span for whole, span in zip(wholes, spans, strict=True)):
        is_across = (
            makers == parts and not any(spans) and all(_is_cut(it) for it in parts if _whole_of(it, view))
        )
        return None if is_across else miscompiled(detail, fix, is_seen=False)
    for first, (part, span) in enumerate(zip(parts, spans, strict=True)):
        if span and not span[0] and part.producer and (own := _tiles(part.producer.operand(0), axis)):
            window = [each for each in spans[first : first + len(own)] if each]
            is_whole = len(window) == len(own) and all(len(it.uses) == 1 and it in parts for it in own)
            if is_whole and window == sorted(window) and parts[first : first + len(own)] != own:
                return miscompiled(detail, fix)
    return None


def reduced_blocks(node: Node, view: ParserView) -> Finding | None:
    """It reduces the whole in place of its blocks, if one of the axes that were cut is not reduced."""
    block = node.operand(0)
    if not (cut := block.producer) or cut.op != "Slice" or view.knows(block):
        return None
    sizes = zip(block.shape or (), cut.operand(0).shape or (), strict=False)
    axes = {axis for axis, (size, whole) in enumerate(sizes) if size != whole}
    others = [each for each in cut.operand(0).uses if each.op == "Slice" and each is not cut]
    is_matched = any(reader.op == node.op for each in others for reader in each.consumers())
    if is_matched and set() < axes & reduced_axes(node) < axes:
        return miscompiled("reduces the whole tensor in place of its blocks", COPY_INPUT, is_seen=False)
    return None


def flattened_slices(node: Node, view: ParserView) -> Finding | None:
    """It flattens the whole once and slices the result, if the parser has copied each slice first."""
    part = _before(node.operand(0), (), view)
    if view.version >= (2, 16) or not part.producer or not part.dims or view.knows(part):
        return None
    cuts = [(axis, span) for axis in range(len(part.dims)) if (span := _span(part, axis))]
    if not cuts:
        return None
    ((axis, (start, end)),) = cuts
    tiles = _tiles(part.producer.operand(0), axis)
    if sum(any(it.op == node.op for it in each.uses) for each in tiles if each.dims == part.dims) < 2:
        return None
    last = (node.output.dims or ())[-1:] if node.op == "Flatten" else (part.size,)
    is_interleaved = set(part.dims[axis:]) == {1} and last != (1,)
    if is_interleaved or start % (end - start):
        detail = "flattens the whole tensor in place of its slices, and cuts the result in the wrong places"
        return miscompiled(detail, COPY_INPUT, is_seen=False)
    return None


def _flattened(concat: Node, axis: int) -> list[Value]:
    parts = concat.reads()
    for _ in range(MOST_STEPS):
        inner = {
            each: maker.reads()
            for each in parts
            if (maker := each.producer) and maker.op == "Concat" and maker.sole_consumer()
            if maker.attribute("axis", 0) % (each.rank or 1) == axis
        }
        if not inner:
            break
        parts = [it for each in parts for it in inner.get(each, [each])]
    return parts


def _whole_of(part: Value, view: ParserView) -> Hashable:
    """What it is a slice of, if anything. Layers that read one tensor become slices of one layer."""
    if (maker := part.producer) is None or view.knows(part):
        return None
    if maker.op in _CUTS:
        return maker.operand(0)

    def kind(layer: Node) -> Hashable:
        is_layer = layer.op in (*_PRODUCTS, "Conv") and layer.attribute("group", 1) == 1
        kernel = (layer.operand(1).shape or ())[2:] if layer.op == "Conv" else ()
        return (layer.operand(0), kernel) if is_layer and _has_weights(layer, view) else None

    return kind(maker) if sum(kind(each) == kind(maker) for each in maker.operand(0).uses) > 1 else None


def _tiles(whole: Value, axis: int) -> list[Value]:
    """Its slices in their order, if they cover it exactly."""
    parts = [it for cut in whole.uses if cut.op in _CUTS for it in cut.outputs if it and it.uses]
    spans = {span: each for each in parts if (span := _span(each, axis))}
    starts, ends = ([each[side] for each in sorted(spans)] for side in (0, 1))
    is_covered = len(spans) == len(parts) > 1 and [*starts, (whole.dims or ())[axis]] == [0, *ends]
    return [spans[each] for each in sorted(spans)] if is_covered else []


def _span(part: Value, axis: int) -> tuple[int, int] | None:
    """Where it lies in the tensor from which it was cut along this axis alone."""
    if not (cut := part.producer) or not _is_cut(part) or not part.dims or not (whole := cut.operand(0).dims):
        return None
    if [at for at, size in enumerate(whole) if size != part.dims[at]] != [axis]:
        return None
    if cut.op == "Split":
        earlier = cut.outputs[: cut.outputs.index(part)]
        start = sum(each.dims[axis] for each in earlier if each and each.dims)
    else:
        starts = cut.attribute("starts") or cut.operand(1).numbers() or ()
        axes = cut.attribute("axes") or cut.operand(3).numbers() or range(len(starts))
        start = next((first for at, first in zip(axes, starts, strict=False) if at % len(whole) == axis), 0)
        start = slice(start, None).indices(whole[axis])[0]
    return start, start + part.dims[axis]


def _is_cut(part: Value) -> bool:
    cut = part.producer
    return cut is not None and cut.op in _CUTS and set(cut.operand(4).numbers() or ()) <= {1}


def _has_weights(layer: Node, view: ParserView) -> bool:
    return view.knows(layer.operand(1)) and not view.knows(layer.operand(0))


def _before(value: Value, steps: tuple[str, ...], view: ParserView) -> Value:
    """Back past those steps, as long as each has one reader and reads only constants besides."""
    for _ in range(MOST_STEPS):
        if (
            not (step := value.producer)
            or not (step.op in steps or is_idle(step))
            or not step.sole_consumer()
        ):
            break
        if len(computed := [each for each in step.reads() if not view.knows(each)]) != 1:
            break
        value = computed[0]
    return value
