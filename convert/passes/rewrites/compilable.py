"""The same arithmetic, arranged so that MIGraphX's GPU compiler does not meet a pattern that it fails on."""

import itertools

import numpy as np

from convert.graph.editable import present
from convert.passes.rewrites.expression import Expr, NotRewritableError
from convert.passes.rewrites.site import Site


def same_rank(site: Site) -> list[Expr]:
    """An operator that broadcasts → the same on operands that all have its result's rank"""
    shape = Expr(site, site.node.outputs[0]).shape
    operands = [_before(site[at], "Expand") for at in range(len(site.node.inputs))]
    (result,) = site.again([each.reshape(*[1] * (len(shape) - each.rank), *each.shape) for each in operands])
    return [result if result.shape == shape else result.apply("Expand", site.integers(shape))]


def shielded_reduction(site: Site) -> list[Expr]:
    """A reduction → the same, and a Gather that copies its result, across which nothing is moved"""
    keeps_axes = {} if site.node.op_type.startswith("Global") else {"keepdims": 1}
    (kept,) = site.again([Expr(site, value) for value in present(site.node.inputs)], **keeps_axes)
    if 1 not in kept.shape:
        raise NotRewritableError("it reduces no axis")
    copied = kept.take(kept.shape.index(1), site.constant([0], np.int32))
    return [copied.reshape(*Expr(site, site.node.outputs[0]).shape)]


def copied_view(site: Site) -> list[Expr]:
    """Expand, Flatten or Reshape → a Gather, which makes a copy where MIGraphX would keep a view"""
    x, shape = site[0], Expr(site, site.node.outputs[0]).shape
    if site.node.op_type != "Expand":
        return [x.reshape(1, -1).take(0, site.constant([0], np.int32)).reshape(*shape)]
    x = _before(x, "Expand")
    x = x.reshape(*[1] * (len(shape) - x.rank), *x.shape)
    for axis, size in enumerate(shape):
        x = x if x.shape[axis] == size else x.take(axis, np.zeros(size))
    return [x]


def copied_channel(site: Site) -> list[Expr]:
    """ConvInteger of one channel → the same, of a copy that a Gather makes"""
    zeros = [site[side + 2] if site.has_input(side + 2) else site[side].like(0) for side in (0, 1)]
    return site.again([site[0].take(1, site.constant([0], np.int32)), site[1], *zeros])


def copied_input(site: Site) -> list[Expr]:
    """SpaceToDepth → the same, of a copy that a Gather makes"""
    x = site[0]
    return site.again([x.take(1, site.constant(np.arange(x.shape[1]), np.int32))])


def expanded_vector(site: Site) -> list[Expr]:
    """MatMul or Gemm of a vector → the same, with the vector made a matrix by Expand"""
    vector, others = site[0], [Expr(site, value) for value in present(site.node.inputs[1:])]
    source = _before(vector, "Flatten", "Reshape") if vector.rank > 1 else vector
    shape = vector.shape if vector.rank > 1 else (1, *vector.shape)
    (product,) = site.again([source.reshape(-1).apply("Expand", site.integers(shape)), *others])
    return [product.reshape(*Expr(site, site.node.outputs[0]).shape)]


def gathered_repeats(site: Site) -> list[Expr]:
    """Tile, and Concat with an input twice → Gather"""
    x = site[0]
    if site.node.op_type == "Tile":
        for axis, count in enumerate(site.required(site[1], "list of repeats")):
            x = x.take(axis, np.tile(np.arange(x.shape[axis]), count))
        return [x]
    axis, parts = site.attribute("axis") % x.rank, [site[at] for at in range(len(site.node.inputs))]
    distinct = [each for each in dict.fromkeys(parts) if each.size]
    starts = dict(
        zip(distinct, itertools.accumulate((each.shape[axis] for each in distinct), initial=0), strict=False)
    )
    joined = site.op("Concat", *distinct, axis=axis) if distinct[1:] else distinct[0]
    return [
        joined.take(
            axis, np.concatenate([starts[each] + np.arange(each.shape[axis]) for each in parts if each.size])
        )
    ]


def gathered_sequences(site: Site) -> list[Expr]:
    """ReverseSequence → Gather"""
    x, time_axis = site[0], site.attribute("time_axis")
    lengths = np.expand_dims(site.required(site[1], "list of lengths"), time_axis)
    places = list(np.indices(x.shape[:2]))
    steps = places[time_axis]
    places[time_axis] = np.where(steps < lengths, lengths - 1 - steps, steps)
    return [x.reshape(-1, *x.shape[2:]).take(0, places[0] * x.shape[1] + places[1])]


def _before(tensor: Expr, *operators: str) -> Expr:
    while (node := tensor.value.producer()) is not None and node.op_type in operators:
        tensor = Expr(tensor.site, present(node.inputs)[0])
    return tensor
