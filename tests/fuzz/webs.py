"""Graphs whose paths part and meet again, with several outputs. A row of operators never has those."""

import contextlib

from tests.fuzz import layer_operators, merges, tensor_operators
from tests.fuzz.builder import UnfitError, first_fit, require
from tests.fuzz.cases import OPERATORS, pruned

_COMMON = [
    *(tensor_operators.transpose, tensor_operators.transpose, tensor_operators.regroup),
    *(tensor_operators.squeeze, tensor_operators.slice_, tensor_operators.activation, layer_operators.pool),
    *(merges.term, merges.term, merges.convolution, merges.product, merges.nonlinear, merges.nonlinear),
]


def web_case(seed):
    return first_fit(seed, _grown)


def _grown(b):
    sizes = [b.pick(2, 4, 4, 6, 8) for _ in range(b.between(1, 3))]
    tensors = [b.input(b.normal(b.pick(1, 2), *sizes))]
    for _ in range(b.between(4, 8)):
        x = tensors[-1] if b.chance(0.55) else b.pick(*tensors)
        with contextlib.suppress(UnfitError):
            tensors += b.pick(step, step, step, twins, parts, windows, join, join, join)(b, x, tensors[-4:])
    read = {name for node in b.nodes for name in node.input}
    ends = [each for each in tensors[1:] if each.name not in read]
    require(ends)
    return pruned(b.model(ends[-3:]), b.feed, b.chance(0.2))


def _operator(b):
    return b.pick(*(_COMMON if b.chance(0.7) else OPERATORS))


def step(b, x, recent):
    return [_operator(b)(b, x)]


def twins(b, x, recent):
    """One operator twice: with the same attributes on two tensors, or with others on one."""
    operator, other = _operator(b), b.pick(x, recent[-1], *recent[-2:])
    state = b.random.bit_generator.state
    first = operator(b, x)
    if other is not x:
        b.random.bit_generator.state = state
    return [first, operator(b, other)]


def parts(b, x, recent):
    axis, count = b.axis(x), b.pick(2, 2, 3)
    require(x.shape[axis] % count == 0)
    return b.op("Split", x, axis=axis, outputs=count)


def windows(b, x, recent):
    axis = b.axis(x)
    size = x.shape[axis]
    require(size > 1)
    length = b.pick(1, size // 2, b.between(1, size - 1))
    starts = {b.pick(0, size - length, b.between(0, size - length)) for _ in range(3)}
    return [b.op("Slice", x, [start], [start + length], [axis]) for start in starts]


def join(b, x, recent):
    op, other = b.pick("Add", "Add", "Concat", "Concat", "MatMul", "Max", "Mul", "Sub"), b.pick(*recent)
    return [b.op(op, other, x, axis=b.axis(x) if op == "Concat" else None)]
