"""Operators that move, pick or combine elements. Each takes a Builder and a float tensor, and returns one."""

import math

import numpy as np

from tests.fuzz.builder import require

INT64_MAX = 2**63 - 1


def transpose(b, x):
    require(x.rank > 1)
    return b.op("Transpose", x, perm=b.random.permutation(x.rank).tolist() if b.chance(0.9) else None)


def slice_(b, x):
    axes = b.axes(x)
    rows = []
    for size in (x.shape[axis] for axis in axes):
        step = b.pick(1, 1, 1, 1, 2, 3, -1, -2)
        low, high = sorted(b.several(2, 0, size - 1))
        first, last = b.pick(low, low, low - size, -size - 3), b.pick(high + 1, high + 1, size + 2, INT64_MAX)
        if step < 0:
            first = b.pick(high, high - size, size + 2, INT64_MAX)
            last = b.pick(low - 1 - size, -INT64_MAX, -size - 5, low - 1)
        rows.append((first, last, step))
    starts, ends, steps = map(list, zip(*rows, strict=True))
    return b.op("Slice", x, starts, ends, axes, *([steps] if set(steps) != {1} or b.chance(0.3) else []))


def split(b, x):
    axis = b.axis(x)
    require(x.shape[axis] > 1)
    cut = b.between(1, x.shape[axis] - 1)
    sizes = [cut, x.shape[axis] - cut]
    if b.opset >= 18 and b.chance(0.5):
        return b.pick(*b.op("Split", x, axis=axis, outputs=2, num_outputs=2))
    if b.opset < 13:
        return b.pick(*b.op("Split", x, axis=axis, outputs=2, split=sizes))
    return b.pick(*b.op("Split", x, sizes, axis=axis, outputs=2))


def expand(b, x):
    require(x.rank < 5)
    if 1 not in x.shape and x.rank and b.chance(0.7):
        x = b.with_axes("ReduceMax", x, [b.axis(x)], 18)
    sizes = [b.between(2, 4) if size == 1 else b.pick(size, 1) for size in x.shape]
    return b.op("Expand", x, [2] * (b.chance(0.2) or not sizes) + sizes)


def reshape(b, x):
    rest, sizes = x.value.size, []
    for _ in range(b.between(0, 3)):
        sizes.append(b.pick(*(size for size in range(1, min(rest, 12) + 1) if rest % size == 0)))
        rest //= sizes[-1]
    return b.op("Reshape", x, [*sizes, b.pick(rest, -1)])


def regroup(b, x):
    """Splits and merges several axes at once, as for windows, patches and heads."""
    sizes = []
    for size in x.shape:
        part = b.pick(*(each for each in range(1, size + 1) if size % each == 0))
        kind = b.pick("keep", "split", "split", "merge")
        if kind == "merge" and sizes:
            sizes[-1] *= size
        else:
            sizes += [part, size // part] if kind == "split" and 1 < part < size else [size]
    require(0 < len(sizes) <= 6)
    return b.op("Reshape", x, sizes)


def squeeze(b, x):
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    if ones and b.chance(0.5):
        return b.with_axes("Squeeze", x, b.pick(None, ones, ones[:1]), 13)
    if b.chance(0.3):
        return b.op("Flatten", x, axis=b.between(-x.rank, x.rank))
    require(x.rank < 5)
    return b.with_axes("Unsqueeze", x, [b.between(-x.rank - 1, x.rank)], 13)


def companion(b, x, shape=None):
    """Another operand: a constant or an input that broadcasts against x, or is laid out otherwise."""
    if shape is None:
        shape = [b.pick(size, size, 1) for size in x.shape[b.pick(0, 0, b.between(0, x.rank)) :]]
        if b.chance(0.2):  # so that x is broadcast too
            shape = b.pick([], [], [1], [2]) + [
                b.between(1, 4) if size == 1 else b.pick(size, 1) for size in x.shape
            ]
    array = b.normal(*shape)
    if b.chance(0.15) and array.ndim > 1:
        return b.op("Transpose", b.input(array.T.copy()))
    return b.input(array) if b.chance(0.3) else b.constant(array)


def concat(b, x):
    axis, shape = b.axis(x), list(x.shape)
    shape[axis] = b.pick(0, 1, 2, 3, 3)
    other = companion(b, x, shape) if shape[axis] else b.normal(*shape)
    return b.op("Concat", *b.pick([x, other], [other, x], [x, x], [x, other, x], [x]), axis=axis)


def tile(b, x):
    require(x.rank)
    return b.op("Tile", x, b.several(x.rank, 1, 2))


def pad(b, x):
    require(x.rank)
    mode = b.pick("constant", "constant", "constant", "reflect", "edge", "wrap")
    kept = b.pick(0, 2) if x.rank > 2 else 0
    low = b.pick(0, 0, 0, -1)
    pads = [amount for _ in range(2) for amount in [0] * kept + b.several(x.rank - kept, low, 2)]
    rest = b.pick([], [None], [0.0], [1.5], [-np.inf], [b.normal(1)], [b.input(b.normal())])
    if b.opset >= 18 and b.chance(0.2):
        return b.op("Pad", x, b.several(2, 0, 2), rest[0] if rest else None, [b.axis(x)], mode=mode)
    return b.op("Pad", x, pads, *rest, mode=mode)


def indices(b, size, shape):
    array = b.random.integers(b.pick(0, 0, -size), size, shape).astype(b.pick(np.int64, np.int64, np.int32))
    return b.input(array) if b.chance(0.3) else b.constant(array)


def gather(b, x):
    axis = b.axis(x)
    return b.op("Gather", x, indices(b, x.shape[axis], b.several(b.between(0, 2), 1, 3)), axis=axis)


def gather_elements(b, x):
    axis, shape = b.axis(x), [b.pick(size, size, b.between(1, size)) for size in x.shape]
    return b.op("GatherElements", x, indices(b, x.shape[axis], shape), axis=axis)


def gather_nd(b, x):
    require(x.rank)
    batch = b.between(0, min(1, x.rank - 1)) if b.opset >= 12 else 0
    sizes = np.array(x.shape[batch : b.between(batch + 1, x.rank)])
    rows = b.random.integers(-sizes * b.chance(0.3), sizes, (*x.shape[:batch], *b.pick([], [3]), len(sizes)))
    return b.op("GatherND", x, rows, batch_dims=batch or None)


def scatter(b, x):
    require(x.rank)
    reduction = b.pick(None, None, "add", "mul", "max", "min") if b.opset >= 16 else None
    axis = b.axis(x) if b.chance(0.5) else None
    size = x.shape[axis or 0]
    chosen = b.random.permutation(size)[: b.between(1, size)] - size * b.chance(0.3)
    if axis is None:
        updates = companion(b, x, (len(chosen), *x.shape[1:]))
        return b.op("ScatterND", x, chosen[:, None], updates, reduction=reduction)
    shape = [b.pick(each, b.between(1, each)) for each in x.shape]
    shape[axis] = len(chosen)
    spread = np.broadcast_to(chosen.reshape(-1, *[1] * (x.rank - 1 - axis % x.rank)), shape).copy()
    return b.op("ScatterElements", x, spread, companion(b, x, shape), axis=axis, reduction=reduction)


def window_at_offset(b, x):
    axis = b.axis(x)
    length = b.between(1, x.shape[axis])
    start = b.input(np.array([b.between(0, x.shape[axis] - length)]))
    return b.op("Slice", x, start, b.op("Add", start, [length]), [axis])


def blocks(b, x):
    if b.chance(0.5):
        return b.op("SpaceToDepth", x, blocksize=2)
    return b.op("DepthToSpace", x, blocksize=2, mode=b.pick("DCR", "CRD"))


def triangle(b, x):
    return b.op("Trilu", x, *b.pick([], [None], [b.between(-3, 3)]), upper=b.between(0, 1))


def reverse_sequence(b, x):
    require(x.rank > 1)
    batch = b.between(0, 1)
    lengths = b.several(x.shape[batch], 1, x.shape[1 - batch])
    return b.op("ReverseSequence", x, lengths, batch_axis=batch, time_axis=1 - batch)


def unary(b, x):
    plain = """Abs Asinh Atan Ceil Cos Erf Exp Floor Identity Neg Reciprocal Relu Round Sigmoid Sign Sin
        Softsign Tanh Dropout Cosh Sinh Tan"""
    if b.chance(0.8):
        return b.op(b.pick(*plain.split()), x)
    if b.chance(0.5):
        return b.op(b.pick("Acos", "Asin", "Atanh"), b.op("Mul", b.op("Tanh", x), 0.9))
    return b.op(b.pick("Acosh", "Log", "Sqrt"), b.op("Add", b.op("Abs", x), 1.5))


def activation(b, x):
    op = b.pick(*["Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Selu", "Softplus"])
    op = b.pick(op, op, op, "Shrink", "ThresholdedRelu")
    if op == "Gelu":
        return b.op(op, x, approximate=b.pick("none", "tanh"))
    has_alpha = op not in ("HardSwish", "Mish", "Shrink", "Softplus")
    return b.op(op, x, alpha=b.pick(None, 0.3, 2.0) if has_alpha else None)


def clip(b, x):
    return b.op("Clip", x, *b.pick([-0.5, 0.7], [0.0], [None, 0.5], [0.1, None], [1.0, -1.0], [0.0, 6.0]))


def binary(b, x):
    op = b.pick("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean", "PRelu", "Pow", "Mod")
    if op == "Pow":
        return b.op(op, x, b.pick(2.0, 3.0, 2, -1.0)) if b.chance(0.6) else b.op(op, b.op("Abs", x), 0.7)
    first, second = [x, x if b.chance(0.1) else companion(b, x)][:: b.pick(1, -1)]
    # The standard lets only the slope be broadcast.
    require(op != "PRelu" or np.broadcast_shapes(first.shape, second.shape) == first.shape)
    return b.op(op, first, second, fmod=1 if op == "Mod" else None)


def condition(b, x):
    op = b.pick("Greater", "Less", "Equal", "GreaterOrEqual", "LessOrEqual", "IsNaN", "IsInf", "Cast")
    if op == "Cast":
        return b.cast(b.op("Relu", x), bool)
    mask = b.op(op, x) if op.startswith("Is") else b.op(op, x, b.pick(0.0, companion(b, x)))
    if b.chance(0.3):
        return b.op(b.pick("And", "Or", "Xor"), mask, b.op("Not", b.op("Less", x, 1.0)))
    return mask


def where(b, x):
    if b.chance(0.2):
        return b.op("Mul", x, b.cast(condition(b, x), np.float32))
    mask = condition(b, x) if b.chance(0.7) else np.asarray(companion(b, x).value > 0)
    return b.op("Where", mask, *[x, companion(b, x)][:: b.pick(1, -1)])


def join(b, tensors):
    """Of the latest tensor with an earlier one, as in a skip connection or a gate."""
    require(len(tensors) > 1)
    pair = [tensors[-1], b.pick(*tensors[:-1])][:: b.pick(1, -1)]
    op = b.pick("Add", "Add", "Mul", "Sub", "Max", "Where", "Concat")
    if op == "Concat":
        return b.op(op, *pair, axis=b.axis(pair[0]))
    return b.op(op, condition(b, b.pick(*pair)), *pair) if op == "Where" else b.op(op, *pair)


def masked(b, x):
    """As attention hides positions."""
    require(x.rank and x.shape[-1] > 1)
    hidden = np.where(np.arange(x.shape[-1]) % 2, b.pick(-np.inf, -1e9), 0).astype(np.float32)
    x = b.op("Add", x, hidden)
    x = b.op("Trilu", x, 1) if b.chance(0.3) else x
    return b.op(b.pick("Softmax", "Exp", "Sigmoid"), x) if b.chance(0.7) else b.op("ReduceLogSumExp", x)


def integers(b, x):
    dtype = b.pick(np.int32, np.int64, np.int64, np.uint8, np.int8)
    n = b.cast(b.op("Clip", b.op("Mul", x, 4.0), 0.0 if dtype == np.uint8 else -100.0, 100.0), dtype)
    op = b.pick("Add", "Mul", "Div", "Mod", "Max", "Abs", "Neg", "ReduceSum", "ReduceMean", "CumSum", "Sign")
    if op in ("Add", "Mul", "Div", "Mod", "Max"):
        n = b.op(op, n, np.array(b.pick(3, 7, -3)).astype(dtype), fmod=b.pick(0, 1) if op == "Mod" else None)
    elif b.chance(0.8):
        n = b.op(op, n, *[0] * (op == "CumSum"))
    return b.cast(n, np.float32)


def round_trip(b, x):
    return b.cast(b.op("Neg", b.cast(x, np.float64)), np.float32)


def reduce(b, x):
    op = "Reduce" + b.pick(
        *["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Mean", "Min", "Prod", "Sum", "Sum", "SumSquare"]
    )
    x = b.op("Abs", x) if op == "ReduceLogSum" else x
    axes = b.axes(x) if b.chance(0.85) else None
    return b.with_axes(op, x, axes, 13 if op == "ReduceSum" else 18, keepdims=b.between(0, 1))


def along_an_axis(b, x):
    op, axis = b.pick("Softmax", "Softmax", "LogSoftmax", "Hardmax", "CumSum", "LpNormalization"), b.axis(x)
    if op == "CumSum":
        return b.op(op, x, axis, exclusive=b.between(0, 1), reverse=b.between(0, 1))
    return b.op(op, x, axis=axis, p=b.between(1, 2) if op == "LpNormalization" else None)


def rank_(b, x):
    axis = b.axis(x)
    if b.chance(0.5):
        k = b.between(1, x.shape[axis])
        values, chosen = b.op("TopK", x, [k], axis=axis, largest=b.between(0, 1), outputs=2)
        return values if b.chance(0.7) else b.op("GatherElements", x, chosen, axis=axis)
    last = b.pick(None, None, 1)
    chosen = b.op(b.pick("ArgMax", "ArgMin"), x, axis=axis, keepdims=b.between(0, 1), select_last_index=last)
    if b.chance(0.3):
        return b.op(
            "OneHot", chosen, x.shape[axis], [0.0, 2.0], axis=b.between(-chosen.rank - 1, chosen.rank)
        )
    return b.cast(chosen, np.float32)


def from_shape(b, x):
    require(x.rank)
    if x.rank == 2 and b.chance(0.5):
        return b.op("Add", x, b.op("EyeLike", x, k=b.between(-2, 2)))
    flat = b.op("Add", b.op("Reshape", x, [-1]), b.op("Range", 0.0, float(math.prod(x.shape)), 1.0))
    return b.op("Reshape", flat, b.op("Shape", x))


# These give their result another layout in MIGraphX, which the next operator then has to read.
VIEWS = [transpose, slice_, split, expand]
OPERATORS = [
    *(*VIEWS, reshape, regroup, squeeze, squeeze, concat, tile, pad, pad, blocks, triangle, reverse_sequence),
    *(gather, gather_elements, gather_nd, scatter, window_at_offset, from_shape),
    *(unary, unary, activation, activation, clip, binary, binary, binary, where, masked, integers),
    *(round_trip, reduce, reduce, along_an_axis, along_an_axis, rank_),
]
