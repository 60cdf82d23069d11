"""The same arithmetic, arranged so that MIGraphX's GPU compiler does not meet a pattern that it fails on."""

import itertools
from collections.abc import Container, Iterator

import numpy as np
import onnx_ir as ir

from convert.graph.editable import present
from convert.graph.element_types import moves_only_ones, staggers_axes
from convert.passes.rewrites.expression import Expr, NotRewritableError
from convert.passes.rewrites.site import Site
from convert.targets.migraphx.fusion import (
    ARITHMETIC,
    BLOCKS,
    CONVERTING,
    ELEMENTWISE,
    MAY_BE_DROPPED,
    MOST_STEPS,
    MOVED_BEHIND_CONCAT,
    RESHAPING,
)

_OR_EQUAL_INFERRED_FROM = 16
_END_IN_A_RESHAPE = (*BLOCKS, "Einsum", "GroupNormalization")


def same_rank(site: Site) -> list[Expr]:
    """An operator that broadcasts → the same on operands that have its result's rank, or are scalars"""
    shape = Expr(site, site.node.outputs[0]).shape
    operands = [_before_expand(site[at]) for at in range(len(site.node.inputs))]
    operands = [
        copy_of(each).reshape(*each.shape) if each.shape != shape and _has_a_shared_source(each) else each
        for each in operands
    ]
    (result,) = site.again([_with_rank(site, each, len(shape)) for each in operands])
    return [result if result.shape == shape else result.apply("Expand", site.integers(shape))]


def or_equal(site: Site) -> list[Expr]:
    """GreaterOrEqual and LessOrEqual → two comparisons, where the opset infers a shape only for those"""
    if site.opset >= _OR_EQUAL_INFERRED_FROM:
        return same_rank(site)
    strict = site.node.op_type.removesuffix("OrEqual")
    return [site.op("Or", site.op(strict, site[0], site[1]), site.op("Equal", site[0], site[1]))]


def shielded_reduction(site: Site) -> list[Expr]:
    """A reduction → the same, and a Gather that copies its result, across which nothing is moved"""
    keeps_axes = {} if site.node.op_type.startswith("Global") else {"keepdims": 1}
    (kept,) = site.again([Expr(site, value) for value in present(site.node.inputs)], **keeps_axes)
    if 1 not in kept.shape:
        raise NotRewritableError("it reduces no axis")
    copied = kept.take(kept.shape.index(1), site.constant([0], np.int32))
    return [copied.reshape(*Expr(site, site.node.outputs[0]).shape)]


def gathered_expansion(site: Site) -> list[Expr]:
    """Expand → a Gather, which makes a copy where MIGraphX would keep a view"""
    x, shape = _before_expand(site[0]), Expr(site, site.node.outputs[0]).shape
    sizes = shape if shape[1:] else (1, *shape)  # a matrix, as in `copy_of`
    x = x.reshape(*[1] * (len(sizes) - x.rank), *x.shape)
    for axis, size in enumerate(sizes):
        x = x if x.shape[axis] == size else x.take(axis, np.zeros(size))
    return [x.reshape(*shape)]


def copied_inputs(site: Site) -> list[Expr]:
    """An operator → the same, on copies that a Gather makes and across which nothing is moved"""
    op, inputs = site.node.op_type, [Expr(site, value) if value else None for value in site.node.inputs]
    if op in ("Flatten", "Reshape", "Squeeze", "Unsqueeze"):
        shape, copied = Expr(site, site.node.outputs[0]).shape, copy_of(site[0])
        return [
            (copy_of(copied.reshape(-1)) if staggers_axes(copied.shape, shape) else copied).reshape(*shape)
        ]
    if op == "Transpose":
        order = site.attribute("perm", range(site[0].rank)[::-1])
        # One that moves only axes of size 1 becomes a Reshape, which seldom needs the copy.
        source = (
            site[0] if moves_only_ones(site[0].shape, order) else copy_of(site[0]).reshape(*site[0].shape)
        )
        return [source.transpose(*order)]
    for at in range(len(inputs) if op == "Einsum" else 2 if op in ("Gemm", "MatMul", "MatMulInteger") else 1):
        if site.known(site[at]) is None:
            inputs[at] = copy_of(site[at]).reshape(*site[at].shape)
    results = site.again(inputs)
    return [copy_of(each).reshape(*each.shape) for each in results] if op in _END_IN_A_RESHAPE else results


def copied_result(site: Site) -> list[Expr]:
    """An operator → the same, and a Gather that copies its result"""
    (result,) = site.again([Expr(site, value) for value in present(site.node.inputs)])
    return [copy_of(result).reshape(*result.shape)]


def copied_outputs(site: Site) -> list[Expr]:
    """An operator → the same, and a Gather for each result that may become an output and nothing else"""
    is_unread = [
        (each.is_graph_output() or bool(each.uses()))
        and all(it.op_type in MAY_BE_DROPPED for it in each.consumers())
        for each in site.node.outputs
    ]
    if not any(is_unread) or all(site.known(Expr(site, it)) is not None for it in present(site.node.inputs)):
        raise NotRewritableError("it has no such output")
    results = site.again([Expr(site, value) if value else None for value in site.node.inputs])
    return [
        copy_of(it).reshape(*it.shape) if copy else it for it, copy in zip(results, is_unread, strict=True)
    ]


def copied_channel(site: Site) -> list[Expr]:
    """ConvInteger → the same, of a copy that a Gather makes"""
    zeros = [site[side + 2] if site.has_input(side + 2) else site[side].like(0) for side in (0, 1)]
    return site.again([copy_of(site[0]), site[1], *zeros])


def squeezed_pick(site: Site) -> list[Expr]:
    """GatherND of one number → the same of a list of one, and a Squeeze"""
    return [site.again([site[0], site[1].reshape(1, -1)])[0].squeeze(0)]


def gathered_repeats(site: Site) -> list[Expr]:
    """Tile and Concat → a Gather that makes the repeats, or just a copy"""
    x = site[0]
    if site.node.op_type == "Tile":
        for axis, count in enumerate(site.required(site[1], "list of repeats")):
            x = x.take(axis, np.tile(np.arange(x.shape[axis]), count))
        return [x]
    axis = site.attribute("axis") % x.rank
    parts = [_same_number(site[at]) for at in range(len(site.node.inputs))]
    distinct = [each for each in dict.fromkeys(parts) if each.size]
    starts = dict(
        zip(distinct, itertools.accumulate((each.shape[axis] for each in distinct), initial=0), strict=False)
    )
    merged = [other for one, other in itertools.pairwise(distinct) if _have_equal_steps(one, other)]
    merged += [it for it in distinct if (maker := it.value.producer()) and maker.op_type == "Concat"]
    copies = [
        copy_of(it).reshape(*it.shape)
        if it in merged or _follows_a_conversion(it) or _may_be_an_alias(it)
        else it
        for it in distinct
    ]
    if copies[1:] and all(
        (maker := each.value.producer()) and maker.op_type == "Transpose" for each in copies
    ):
        copies[0] = copy_of(copies[0])
    joined = site.op("Concat", *copies, axis=axis) if distinct[1:] else distinct[0]
    if len(distinct) == len(parts):
        return [copy_of(joined).reshape(*joined.shape)]
    return [
        joined.take(
            axis, np.concatenate([starts[each] + np.arange(each.shape[axis]) for each in parts if each.size])
        )
    ]


def _with_rank(site: Site, operand: Expr, rank: int) -> Expr:
    """A number that the compiler may combine with a bias must have no axes."""
    if site.node.op_type in ARITHMETIC and operand.size == 1 and (number := site.known(operand)) is not None:
        return operand.like(number.item())
    return operand.reshape(*[1] * (rank - operand.rank), *operand.shape)


def _has_a_shared_source(tensor: Expr) -> bool:
    """Such a tensor could be broadcast twice for one kernel."""
    if tensor.site.known(tensor) is not None:
        return False
    values = (value for value, _ in _upstream(tensor, ELEMENTWISE))
    return any(len(each.consumers()) > 1 and not each.is_initializer() for each in values)


def _have_equal_steps(one: Expr, other: Expr) -> bool:
    """Those are moved behind the Concat."""
    first, second = (maker.op_type if (maker := each.value.producer()) else None for each in (one, other))
    return one.shape == other.shape and first == second and first in (*ELEMENTWISE, "Expand")


def _follows_a_conversion(tensor: Expr) -> bool:
    return any(op in CONVERTING for _, op in _upstream(tensor, MOVED_BEHIND_CONCAT))


def _may_be_an_alias(tensor: Expr) -> bool:
    """Once an idle step is dropped, two parts can turn out to be the same tensor."""
    node = tensor.value.producer()
    return bool(
        node and node.op_type in MAY_BE_DROPPED and present(node.inputs)[0].shape == tensor.value.shape
    )


def _same_number(tensor: Expr) -> Expr:
    """A copy of a single number is only a view, so an alias of one has to be seen through."""
    while tensor.size == 1 and _may_be_an_alias(tensor) and (node := tensor.value.producer()):
        source = present(node.inputs)[0]
        if node.op_type not in (*RESHAPING, "Cast", "Dropout", "Slice") or source.dtype != tensor.value.dtype:
            break
        tensor = Expr(tensor.site, source)
    return tensor


def _upstream(tensor: Expr, past: Container[str]) -> Iterator[tuple[ir.Value, str | None]]:
    """Each tensor that leads to it through those operators, with its own operator if the walk passes it."""
    values = [tensor.value]
    for value in values:
        node = value.producer()
        if node is not None and node.op_type in past and len(values) < MOST_STEPS:
            values += [each for each in present(node.inputs) if each not in values]
            yield value, node.op_type
        else:
            yield value, None


def gathered_sequences(site: Site) -> list[Expr]:
    """ReverseSequence → Gather"""
    x, time_axis = site[0], site.attribute("time_axis")
    lengths = np.expand_dims(site.required(site[1], "list of lengths"), time_axis)
    places = list(np.indices(x.shape[:2]))
    steps = places[time_axis]
    places[time_axis] = np.where(steps < lengths, lengths - 1 - steps, steps)
    return [x.reshape(-1, *x.shape[2:]).take(0, places[0] * x.shape[1] + places[1])]


def cut_sequences(site: Site) -> list[Expr]:
    """GRU, LSTM and RNN with one constant length → the same on that many steps, and a Pad"""
    length = int(site.required(site[4], "list of lengths").min())
    inputs = [Expr(site, value) if value else None for value in site.node.inputs]
    inputs[0] = site[0].slice(0, 0, length)
    states, *last = site.again(inputs)
    return [states.pad([0] * 4, [site[0].shape[0] - length, 0, 0, 0]), *last]


def copy_of(x: Expr) -> Expr:
    """Along its shortest axis, and at least a matrix: MIGraphX turns the Gather of a vector into a view."""
    x = x if x.rank > 1 else x.reshape(1, -1)
    return x.take(int(np.argmin(x.shape)), x.site.constant(np.arange(min(x.shape)), np.int32))


def _before_expand(tensor: Expr) -> Expr:
    while (node := tensor.value.producer()) is not None and node.op_type == "Expand":
        tensor = Expr(tensor.site, present(node.inputs)[0])
    return tensor
