"""Slices that stand side by side, which MIGraphX's GPU compiler merges without checking enough."""

import itertools
from collections.abc import Container, Hashable

from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.findings import COPY_INPUT, miscompiled
from convert.targets.migraphx.compiler.siblings import PRODUCTS, before_steps, has_weights
from convert.targets.migraphx.fusion import (
    CUTS,
    ELEMENTWISE,
    MOST_STEPS,
    RESHAPING,
    past_reshapes,
    reduced_axes,
    upstream,
)
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding


def interleaved_parts(node: Node, view: ParserView) -> Finding | None:
    """It puts a tensor in the place of slices that stand in order, whoever's slices they are."""
    axis = node.attribute("axis", 0) % (node.output.rank or 1)
    parts = flattened(node, axis)
    makers = [before_steps(each, (*ELEMENTWISE, *RESHAPING), view) for each in parts]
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
    part = before_steps(node.operand(0), (), view)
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


def shifted_window(node: Node, view: ParserView) -> Finding | None:
    """It takes equally long slices of a transposed tensor for its blocks, if the first one is a block."""
    own = (_window(each) for each in node.outputs if each and each.uses)
    if not (shifted := [(axis, length) for axis, start, length in filter(None, own) if start % length]):
        return None  # before its siblings are visited, of which an unrolled loop has hundreds
    whole = node.operand(0)
    parts = _parts_of(whole)
    is_transposed = any(each.op == "Transpose" for each in upstream(whole))
    # It also moves the Transposes of several slices in front of them.
    is_transposed |= sum(any(it.op in RESHAPING for it in each.uses) for each in parts) > 1 and any(
        "Transpose" in way for each in parts for way in _ways_from(each)
    )
    if not is_transposed or view.knows(whole) or not whole.dims:
        return None
    windows = list(filter(None, map(_window, parts)))
    for axis, length in shifted:
        others = [first for at, first, size in windows if (at, size) == (axis, length)]
        if not whole.dims[axis] % length and any(not it % length for it in others):
            detail = "moves this slice of a transposed tensor to a multiple of its length"
            return miscompiled(detail, COPY_INPUT, is_seen=False)
    return None


def _ways_from(part: Value) -> list[Container[str]]:
    """The operators up to each of its readers."""
    return [[each.op for each in part.uses], *(way for _, _, way in past_reshapes(part))]


def _window(part: Value) -> tuple[int, int, int] | None:
    """The axis, start and length of what the parser cuts out, before it takes steps or reverses."""
    cut = part.producer
    if not cut or not (whole := cut.operand(0).dims) or not part.size:
        return None
    if _is_cut(part):
        spans = ((axis, span) for axis in range(len(whole)) if (span := _span(part, axis)))
        return next(((axis, start, end - start) for axis, (start, end) in spans), None)
    starts, ends, axes, steps = (cut.operand(at).numbers() or [0] for at in (1, 2, 3, 4))
    start, end, step = slice(starts[0], ends[0], steps[0] or 1).indices(whole[axes[0] % len(whole)])
    return (
        (axes[0] % len(whole), start if step > 0 else end + 1, abs(end - start)) if not starts[1:] else None
    )


def flattened(concat: Node, axis: int) -> list[Value]:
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
    if maker.op in CUTS:
        return maker.operand(0)

    def kind(layer: Node) -> Hashable:
        is_layer = layer.op in (*PRODUCTS, "Conv") and layer.attribute("group", 1) == 1
        kernel = (layer.operand(1).shape or ())[2:] if layer.op == "Conv" else ()
        return (layer.operand(0), kernel) if is_layer and has_weights(layer, view) else None

    return kind(maker) if sum(kind(each) == kind(maker) for each in maker.operand(0).uses) > 1 else None


def _parts_of(whole: Value) -> list[Value]:
    return [it for cut in whole.uses if cut.op in CUTS for it in cut.outputs if it and it.uses]


def _tiles(whole: Value, axis: int) -> list[Value]:
    """Its slices in their order, if they cover it exactly."""
    parts = _parts_of(whole)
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
    return cut is not None and cut.op in CUTS and set(cut.operand(4).numbers() or ()) <= {1}
