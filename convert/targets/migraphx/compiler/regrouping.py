"""Reshapes across which MIGraphX's GPU compiler fails to fuse a reduction with the step on the other side.

It looks for axes that both sides share. That works when the reduced axes pass the reshape whole, and when
a plain reshape has a reduction on one side only, over the last of the axes that it regroups, and drops no
first axis of size 1.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from convert.graph.element_types import spans_of
from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.siblings import before_steps
from convert.targets.migraphx.fusion import (
    ARITHMETIC,
    BLOCKS,
    BROADCASTING,
    ELEMENTWISE,
    FUSED,
    MOST_STEPS,
    NOT_ELEMENTWISE,
    REDUCING,
    RESHAPING,
    SUMS,
    WITH_A_REDUCTION,
    is_idle,
    is_pooled_head,
    past_reshapes,
    reduced_axes,
    upstream,
)
from convert.targets.migraphx.hazards_numbers import MEANS
from convert.targets.migraphx.view import ParserView

_END_IN_A_BIAS = (
    *("BatchNormalization", "Conv", "ConvTranspose", "Gemm"),
    *("GroupNormalization", "InstanceNormalization", "LayerNormalization"),
)


@dataclass(frozen=True)
class _Path:
    """A tensor that views and elementwise steps join to the reshape, and its split or merged axes."""

    value: Value
    regrouped: frozenset[int]
    is_transposed: bool
    is_in_order: bool = True  # no Transpose has swapped two of those axes


def loses_reduced_axes(node: Node, view: ParserView) -> bool:
    source, result = node.operand(0), node.output
    if view.version < (2, 14) or not source.dims or not result.dims or view.knows(source):
        return False
    before, after = _start(node, source, result), _start(node, result, source)
    earlier = list(_steps_before(before)) if before.regrouped else []
    # To merge the axes of a slice it makes a copy, which then is the step on that side.
    views = {each.op for each in upstream(source)} if len(before.regrouped) > 1 else set()
    is_copied = not views.isdisjoint(("Slice", "Split"))
    # The copy of a transposed tensor has done harm only before a norm over several axes, or an inner one.
    is_shuffled = node.op in BLOCKS or "Transpose" in views
    for last, to_last in _steps_after(after) if earlier or is_copied or is_shuffled else ():
        beside = list(_reductions_beside(last, to_last.value))
        reduces_regrouped = last.op in WITH_A_REDUCTION and reduced_axes(last) & to_last.regrouped
        if reduces_regrouped and (is_copied or (is_shuffled and _reduces_several_axes(last))):
            return True
        if reduces_regrouped and (is_shuffled or earlier) and _normalises_an_inner_axis(last):
            return True
        if reduces_regrouped and earlier and last.output.shape == () and _feeds_a_step(last):
            return True
        is_merged = earlier and len(before.regrouped) > 1
        if is_merged and last.op in MEANS and has_a_bias(last.operand(0), view):
            return True
        if is_merged and _is_reduced_again(last, to_last):
            return True
        for first, to_first in earlier:
            if reduces_regrouped and _drops_the_batch(to_first.value, to_last.value):
                return True
            is_transposed = to_first.is_transposed or to_last.is_transposed
            both_reduce = first.op in WITH_A_REDUCTION and last.op in WITH_A_REDUCTION
            sides = [(first, to_first, both_reduce), (last, to_last, both_reduce)]
            sides += [(each, to_last, True) for each in beside]
            if any(_is_lost(step, path, is_transposed, both) for step, path, both in sides):
                return True
    return False


def meets_a_reduction(transpose: Node, view: ParserView) -> bool:
    """It needs no step before the reshape to lose the axes along which another operand is reduced."""
    source, reshape = transpose.operand(0), transpose.operand(0).producer
    if view.version < (2, 14) or not reshape or reshape.op not in RESHAPING or view.knows(source):
        return False
    start = _start(reshape, source, reshape.operand(0))
    return reshape.op != "Transpose" and any(
        _is_lost(each, path, is_transposed=True, both_reduce=True)
        for step, path in _steps_after(start)
        if path.is_transposed
        for each in _reductions_beside(step, path.value)
    )


def has_a_bias(value: Value, view: ParserView) -> bool:
    """A mean divides that bias by the count too, and then broadcasts it in a way that fits no merged axes."""
    sums = (each for each in upstream(value) if each.op in SUMS)
    biases = (each for node in sums for each in node.reads() if view.knows(each) and each.size != 1)
    if any((each.rank or 0) < (value.rank or 0) for each in biases):
        return True
    layer = before_steps(value, (*RESHAPING, *ARITHMETIC), view).producer
    if layer is None or (layer.output.dims or ())[:1] == (1,):  # a batch of one has always compiled
        return False
    return layer.op in _END_IN_A_BIAS and layer.input(2) is not None


def _is_reduced_again(step: Node, path: _Path) -> bool:
    """It moves the reshape behind this reduction, where it stands before one over the merged axis."""
    if step.op not in WITH_A_REDUCTION:
        return False
    reduced, rank = reduced_axes(step), path.value.rank or 0
    kept = [axis for axis in range(rank) if step.output.rank == rank or axis not in reduced]
    regrouped = frozenset(kept.index(axis) for axis in path.regrouped - reduced)
    later = _steps_after(replace(path, value=step.output, regrouped=regrouped)) if regrouped else ()
    return any(each.op in WITH_A_REDUCTION and reduced_axes(each) & way.regrouped for each, way in later)


def _reduces_several_axes(step: Node) -> bool:
    return step.op in REDUCING and len(reduced_axes(step)) > 1 and not is_pooled_head(step)


def _normalises_an_inner_axis(step: Node) -> bool:
    is_written_out = step.op in REDUCING and any(each.op in ELEMENTWISE for each in step.output.uses)
    is_inner = (step.operand(0).rank or 0) - 1 not in reduced_axes(step)
    return is_inner and (is_written_out or step.op == "LpNormalization")


def _feeds_a_step(node: Node) -> bool:
    return any(reader.op in BROADCASTING for _, reader, _ in past_reshapes(node.output))


def _drops_the_batch(before: Value, after: Value) -> bool:
    return (before.dims or ())[:1] == (1,) != (after.dims or ())[:1]


def _start(node: Node, own: Value, other: Value) -> _Path:
    if node.op in BLOCKS:
        return _Path(own, frozenset({1, 2, 3}), True, False)
    whole, spans = spans_of(other.dims or ()), enumerate(spans_of(own.dims or ()))
    return _Path(own, frozenset(at for at, span in spans if span[0] != span[1] and span not in whole), False)


def _is_lost(step: Node, path: _Path, is_transposed: bool, both_reduce: bool) -> bool:
    reduced, sizes = reduced_axes(step) if step.op in WITH_A_REDUCTION else set(), path.value.dims or ()
    if hit := reduced & path.regrouped:
        if path.is_in_order and hit == reduced == path.regrouped and is_pooled_head(step):
            return both_reduce
        return is_transposed or both_reduce or any(axis > min(hit) for axis in path.regrouped - hit)
    # It can mistake a whole axis for a regrouped one of the same size.
    lengths = {sizes[axis] for axis in path.regrouped}
    return is_transposed and any(size in lengths for axis, size in enumerate(sizes) if axis in reduced)


def _steps_before(start: _Path) -> Iterator[tuple[Node, _Path]]:
    paths = [start]
    for path in paths:
        if (step := path.value.producer) is None or path.value.constant:
            continue
        if step.op not in NOT_ELEMENTWISE and (step.op != "Conv" or step.input(2)):
            yield step, path
        for value in step.reads() if step.op in ELEMENTWISE else step.reads()[:1]:
            paths += _across(step, path, value, paths)


def _steps_after(start: _Path) -> Iterator[tuple[Node, _Path]]:
    paths = [start]
    for path in paths:
        for step in path.value.uses:
            # It copies a transposed tensor for a Conv, and that copy is an elementwise step.
            if step.op in FUSED or (step.op == "Conv" and path.is_transposed):
                yield step, path
            paths += _across(step, path, step.output, paths)


def _reductions_beside(step: Node, value: Value) -> Iterator[Node]:
    """An elementwise step joins the kernel of a reduction that gives it another operand."""
    others = [each for each in step.reads() if each is not value] if step.op in ELEMENTWISE else []
    for node in itertools.chain.from_iterable(map(upstream, others)):
        if node.op in WITH_A_REDUCTION and node.operand(0).dims == value.dims:
            yield node


def _across(step: Node, path: _Path, value: Value, seen: list[_Path]) -> list[_Path]:
    """The path to the tensor on the step's other side, if it goes on."""
    here, there = path.value.dims or (), value.dims
    if not there or len(seen) >= MOST_STEPS or any(each.value is value for each in seen):
        return []
    if step.op == "Transpose":
        order = list(step.attribute("perm") or range(len(here))[::-1])
        move = order.index if value is step.output else order.__getitem__
        moved = [move(axis) for axis in sorted(path.regrouped)]
        return [_Path(value, frozenset(moved), True, path.is_in_order and moved == sorted(moved))]
    if step.op in RESHAPING:
        spans = [span for axis, span in enumerate(spans_of(here)) if axis in path.regrouped]
        axes = (
            axis
            for axis, (start, end) in enumerate(spans_of(there))
            if any(start < last and first < end for first, last in spans)
        )
        return [replace(path, value=value, regrouped=frozenset(axes))]
    goes_on = len(here) == len(there) and (step.op in ELEMENTWISE or is_idle(step))
    return [replace(path, value=value)] if goes_on else []
