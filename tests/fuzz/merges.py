"""Graphs that invite the GPU compiler to merge steps: parallel branches, linear steps, and equal sizes.

A wrong merge goes unnoticed by the compiler only where sizes happen to fit, which random shapes seldom do.
"""

import numpy as np

from tests.fuzz.builder import first_fit, require
from tests.fuzz.cases import pruned


def merging_case(seed):
    return first_fit(seed, _grown)


def _grown(b):
    size = b.pick(2, 4, 4)
    shape = [b.pick(1, size), *[size] * b.between(1, 3)]
    branches = [b.input(b.normal(*shape)) for _ in range(b.between(1, 2))]
    for _ in range(b.between(1, 3)):
        step = b.pick(*STEPS)
        if step is split:
            branches = [part for each in branches[:2] for part in split(b, each)]
            continue
        branches += [b.pick(*branches)] * (len(branches) < 4 and b.chance(0.4))
        steps = [step if b.chance(0.8) else b.pick(*STEPS[1:], None) for _ in branches]
        branches = [own(b, each) if own else each for own, each in zip(steps, branches, strict=True)]
    result = _joined(b, [branches[at] for at in b.random.permutation(len(branches))])
    for _ in range(b.between(not b.nodes, 2)):
        result = b.pick(*STEPS[1:])(b, result)
    return pruned(b.model([result]), b.feed, b.chance(0.2))


def _joined(b, branches):
    if len(branches) > 1 and b.chance(0.4):
        return b.op("Concat", *branches, axis=b.axis(branches[0]))
    result, *others = branches
    for each in others:
        result = b.op(b.pick("Add", "Add", "Add", "Mul", "Sub", "MatMul"), result, each)
    return result


def split(b, x):
    axis = b.pick(1, -1, b.axis(x))
    require(x.rank > 1 and x.shape[axis] % 2 == 0)
    return b.op("Split", x, axis=axis, outputs=2)


def term(b, x):
    shape = [b.pick(1, size) for size in x.shape][b.pick(0, b.between(0, x.rank)) :]
    values = b.normal(*shape) + np.float32(3)
    if b.chance(0.3):
        is_flat = shape and b.chance(0.5)
        values = b.op("Reshape", b.input(values.ravel()), shape) if is_flat else b.input(values)
    return b.op(
        b.pick("Add", "Add", "Mul", "Mul", "Sub", "Div"), *b.pick((x, values), (x, values), (values, x))
    )


def convolution(b, x):
    require(x.rank > 2)
    channels, width, rank = x.shape[1], b.pick(1, 1, 3), x.rank - 2
    groups = b.pick(1, 1, channels)
    bias = [b.normal(channels)] * b.chance(0.5)
    weights = b.normal(channels, channels // groups, *[width] * rank)
    window = {"pads": [width // 2] * 2 * rank, "strides": [b.pick(1, 1, 1, 2)] * rank}
    return b.op("Conv", x, weights, *bias, group=groups, **window)


def product(b, x):
    require(x.rank > 1)
    if b.chance(0.3):
        return b.op("MatMul", b.normal(x.shape[-2], x.shape[-2]), x)
    return b.op("MatMul", x, b.normal(x.shape[-1], x.shape[-1]))


def transpose(b, x):
    return b.op("Transpose", x, perm=b.random.permutation(x.rank).tolist())


def reshape(b, x):
    sizes = [2] * (x.value.size.bit_length() - 1)
    require(len(sizes) > 1 and np.prod(sizes) == x.value.size)
    cuts = np.unique(b.several(b.between(1, 3), 1, len(sizes) - 1))
    return b.op("Reshape", x, [int(np.prod(each)) for each in np.split(sizes, cuts)])


def spread(b, x):
    axis = b.axis(x)
    return b.op("Expand", b.op("Slice", x, [0], [1], [axis]), list(x.shape))


def shuffle(b, x):
    axis = b.axis(x)
    return b.op("GatherElements", x, b.random.integers(0, x.shape[axis], x.shape), axis=axis)


def nonlinear(b, x):
    if b.chance(0.5):
        return b.op(b.pick("Relu", "Tanh", "Neg"), x)
    return b.op(b.pick("ReduceMax", "ReduceMean"), x, axes=[b.axis(x)])


STEPS = [split, term, term, term, convolution, product, transpose, reshape, spread, shuffle, nonlinear]
