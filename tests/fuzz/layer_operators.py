"""Products, windows, normalisations, quantized operators and control flow."""

import numpy as np

from tests.fuzz.builder import require
from tests.fuzz.tensor_operators import activation, binary, companion, unary

_SAME = ("SAME_UPPER", "SAME_LOWER", "VALID")


def matmul(b, x):
    require(x.rank)
    if b.chance(0.2) and x.rank > 1:
        return b.op("MatMul", companion(b, x, [*b.pick([], [3]), x.shape[-2]]), x)
    batch = b.pick([], [], [b.pick(size, 1) for size in x.shape[:-2]])
    return b.op("MatMul", x, companion(b, x, [*batch, x.shape[-1], b.between(1, 5)][: b.pick(9, 9, 9, 1)]))


def gemm(b, x):
    x = x if x.rank == 2 else b.op("Flatten", x, axis=min(1, x.rank))
    flips, width = b.several(2, 0, 1), b.between(1, 5)
    weights = companion(b, x, [x.shape[1 - flips[0]], width][:: 1 - 2 * flips[1]])
    bias = b.pick([], [None], [b.normal(width)], [b.normal(1, width)], [b.normal(x.shape[flips[0]], 1)])
    factors = {name: b.pick(None, None, 0.5) for name in ("alpha", "beta")}
    return b.op("Gemm", x, weights, *bias, transA=flips[0], transB=flips[1], **factors)


def einsum(b, x):
    require(0 < x.rank < 5)
    own = "abcd"[: x.rank]
    other = "".join(b.random.permutation([*own, "z"])[: b.between(1, 3)])
    labels = list(dict.fromkeys(own + other))
    result = "".join(b.random.permutation(labels)[: b.between(1, len(labels))])
    shape = [x.shape[own.index(label)] if label in own else 3 for label in other]
    return b.op("Einsum", x, companion(b, x, shape), equation=f"{own},{other}->{result}")


def _window(b, x, *, dilated=0.2):
    count = x.rank - 2
    require(0 < count < 4)
    kernel = b.several(count, 1, 3)
    pads = [b.between(0, size - 1) for size in kernel]
    padding = b.pick(
        {},
        {"pads": pads * 2},
        {"pads": pads * 2},
        {"pads": pads + [b.between(0, size - 1) for size in kernel]},
        {"auto_pad": b.pick(*_SAME)},
    )
    return kernel, padding | {
        "strides": b.several(count, 1, 3) if b.chance(0.6) else None,
        "dilations": b.several(count, 1, 2) if b.chance(dilated) else None,
    }


def _groups(b, x):
    return b.pick(1, 1, *(group for group in range(1, x.shape[1] + 1) if x.shape[1] % group == 0))


def conv(b, x):
    (kernel, attributes), group, width = _window(b, x), _groups(b, x), b.between(1, 3)
    weights = b.normal(group * width, x.shape[1] // group, *kernel, scale=0.5)
    bias = b.pick([], [None], [b.normal(group * width)], [b.normal(group * width)])
    return b.op("Conv", x, weights, *bias, group=group, **attributes)


def conv_transpose(b, x):
    (kernel, attributes), group, width = _window(b, x), _groups(b, x), b.between(1, 3)
    strides = attributes["strides"] or [1] * len(kernel)
    if b.chance(0.4):
        attributes["output_padding"] = [b.between(0, stride - 1) for stride in strides]
    if b.chance(0.15):
        sizes = zip(x.shape[2:], strides, strict=True)
        attributes["output_shape"] = [size * stride + b.between(-1, 1) for size, stride in sizes]
    weights = b.normal(x.shape[1], width, *kernel, scale=0.5)
    bias = b.pick([], [b.normal(group * width)])
    return b.op("ConvTranspose", x, weights, *bias, group=group, **attributes)


def pool(b, x):
    require(x.rank > 2)
    if b.chance(0.15):
        return b.op(b.pick("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"), x)
    op = b.pick("AveragePool", "AveragePool", "MaxPool", "MaxPool", "LpPool")
    kernel, attributes = _window(b, x)
    if "auto_pad" in attributes:  # the CPU provider's own padding departs from the standard otherwise
        require(all(k >= s for k, s in zip(kernel, attributes["strides"] or kernel, strict=True)))
        attributes["dilations"] = None
    else:
        attributes["ceil_mode"] = b.pick(None, None, 1)
    attributes["count_include_pad"] = b.pick(None, 1) if op == "AveragePool" else None
    return b.op(op, x, kernel_shape=kernel, **attributes)


def resize(b, x):
    require(x.rank > 1)
    mode, kept = b.pick("nearest", "nearest", "linear", "linear", "cubic"), 2 if x.rank > 2 else 0
    factors = [1.0] * kept + [b.pick(2.0, 2.0, 0.5, 1.5, 3.0, 1.0, 0.7, 1.1) for _ in x.shape[kept:]]
    sizes = [*x.shape[:kept], *b.several(x.rank - kept, 1, 11)]
    if x.rank == 4 and b.chance(0.15):
        factors = [1.0, 2.0, 2.0, 1.0]
    empty = np.zeros(0, np.float32) if b.opset < 13 or b.chance(0.2) else None
    return b.op(
        "Resize",
        x,
        *b.pick([empty, factors], [empty, empty, sizes]),
        mode=mode,
        coordinate_transformation_mode=b.pick(None, "asymmetric", "align_corners", "pytorch_half_pixel"),
        nearest_mode=b.pick(None, "floor", "ceil", "round_prefer_ceil") if mode == "nearest" else None,
    )


def sample(b, x):
    require(x.rank == 4)
    if b.chance(0.5):
        grid = b.input(b.normal(x.shape[0], 3, 2, 2, scale=0.7))
        return b.op("GridSample", x, grid, padding_mode=b.pick("zeros", "border", "reflection"))
    corner = np.abs(b.normal(2, 2))
    boxes = b.input(np.concatenate([corner, corner + 1 + np.abs(b.normal(2, 2))], 1))
    batch = b.several(2, 0, x.shape[0] - 1)
    return b.op("RoiAlign", x, boxes, batch, output_height=2, output_width=2, sampling_ratio=b.pick(0, 2))


def normalise(b, x):
    require(x.rank > 1)
    op = b.pick("Batch", "Instance", "Layer", "Layer", "Group", "MeanVariance", "LRN")
    channels = [b.normal(x.shape[1]) for _ in range(3)]
    if op == "Batch":
        return b.op("BatchNormalization", x, *channels, np.abs(b.normal(x.shape[1])) + 0.1)
    if op == "Layer":
        require(b.opset >= 17)
        axis = b.pick(-1, -1, b.axis(x))
        shape = x.shape[axis:] if b.chance(0.8) else x.shape[-1:]
        return b.op(
            "LayerNormalization", x, b.normal(*shape), *b.pick([], [None], [b.normal(*shape)]), axis=axis
        )
    if op == "MeanVariance":
        return b.op("MeanVarianceNormalization", x, axes=b.pick(None, sorted(a % x.rank for a in b.axes(x))))
    if op == "LRN":
        return b.op("LRN", x, size=b.pick(3, 5), alpha=b.pick(None, 0.1))
    return b.op(f"{op}Normalization", x, *channels[:2], num_groups=_groups(b, x) if op == "Group" else None)


def standardise(b, x):
    axes = b.pick([-1], b.axes(x))
    centred = b.op("Sub", x, b.with_axes("ReduceMean", x, axes, 18))
    squares = b.op("Pow", centred, 2.0) if b.chance(0.5) else b.op("Mul", centred, centred)
    return b.op("Div", centred, b.op("Sqrt", b.op("Add", b.with_axes("ReduceMean", squares, axes, 18), 1e-3)))


def recurrent(b, x):
    require(x.rank == 3)
    op, gates = b.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction = b.pick("forward", "reverse", "bidirectional")
    ways, size, (steps, batch, width) = 1 + (direction == "bidirectional"), 2, x.shape
    inputs = [b.normal(ways, gates * size, each, scale=0.5) for each in (width, size)]
    lengths = np.array(b.several(batch, 1, steps), np.int32)
    optional = [b.normal(ways, 2 * gates * size), b.pick(None, lengths), b.normal(ways, batch, size)]
    inputs += [b.pick(each, None) for each in optional[: b.between(0, 3)]]
    extra = {"GRU": "linear_before_reset", "LSTM": "input_forget"}.get(op)
    attributes = {extra: b.pick(0, 0, 1)} if extra else {}
    attributes |= {"clip": b.pick(None, None, None, 0.5), "direction": direction, "hidden_size": size}
    return b.pick(*b.op(op, x, *inputs, outputs=2 + (op == "LSTM"), **attributes))


def spectrum(b, x):
    signal = b.op("Reshape", x, [1, -1, *b.pick([], [1])])
    length = b.between(2, 8)
    window = b.pick(None, np.abs(b.normal(length)))
    return b.op("STFT", signal, b.between(1, 4), window, length, onesided=b.between(0, 1))


def _quantizer(b, dtype, peak):
    zero = b.pick(0, 0, 5) + b.pick(0, 128) * (dtype == np.uint8)
    return np.array(peak / 100 + 1e-3, np.float32), np.array(zero, dtype)


def _small_weights(b, dtype, *shape):
    """Of seven bits: without VNNI, the CPU provider's own products saturate beyond that."""
    return (b.random.integers(-60, 60, shape) + 128 * (dtype == np.uint8)).astype(dtype)


def quantized(b, x):
    dtype, peak = b.pick(np.uint8, np.int8), float(np.abs(x.value).max())
    into, out = _quantizer(b, dtype, peak), _quantizer(b, dtype, 3 * peak)
    q, kind = b.op("QuantizeLinear", x, *into), b.pick("pair", "conv", "conv", "matmul", "own")
    weight_type = b.pick(dtype, np.int8)
    zero = np.array(128 * (weight_type == np.uint8), weight_type)
    if kind == "conv":
        kernel, attributes = _window(b, x)
        shape = b.pick((), (2,))
        weights = _small_weights(b, weight_type, 2, x.shape[1], *kernel), np.full(shape, 0.01, np.float32)
        bias = b.pick([], [np.array(b.several(2, -900, 900), np.int32)])
        q = b.op("QLinearConv", q, *into, *weights, np.full(shape, zero), *out, *bias, **attributes)
    elif kind == "matmul":
        require(x.rank)
        shape = b.pick((), (1,), (3,))
        weights = _small_weights(b, weight_type, x.shape[-1], 3), np.full(shape, 0.01, np.float32)
        q = b.op("QLinearMatMul", q, *into, *weights, np.full(shape, zero), *out)
    elif kind == "own":
        op = b.pick("Add", "Mul", "Sigmoid", "LeakyRelu", "GlobalAveragePool")
        require(x.rank > 2)
        q = b.op(f"QLinear{op}", *[q, *into] * (1 + (op in ("Add", "Mul"))), *out, domain="com.microsoft")
    return b.op("DequantizeLinear", q, *(into if kind == "pair" else out))


def dynamically_quantized(b, x):
    require(x.rank)
    q, scale, zero = b.op("DynamicQuantizeLinear", x, outputs=3)
    dtype = b.pick(np.int8, np.uint8)
    own_zero = b.pick([], [np.array(b.pick(0, 3, 128 * (dtype == np.uint8)), dtype)])
    if b.chance(0.5):
        product = b.op("MatMulInteger", q, _small_weights(b, dtype, x.shape[-1], 3), zero, *own_zero)
    else:
        kernel, attributes = _window(b, x)
        weights = _small_weights(b, dtype, 2, x.shape[1], *kernel)
        product = b.op("ConvInteger", q, weights, zero, *own_zero, **attributes)
    return b.op("Mul", b.cast(product, np.float32), b.op("Mul", scale, 0.01))


def branch(b, x):
    flag = b.op("Greater", b.op("ReduceMean", x, keepdims=0), 0.0) if b.chance(0.6) else None
    flag = flag or b.input(np.array(b.chance(0.5)))
    (then, (first,)), (otherwise, (second,)) = (
        b.subgraph([], lambda: [b.pick(unary, activation, binary)(b, x)]) for _ in range(2)
    )
    like = (first if flag.value else second).value
    return b.unrun("If", [flag], like, then_branch=then, else_branch=otherwise)


def loop(b, x):
    def step(count, go_on, state):
        moved = b.op("Add", b.op("Tanh", binary(b, state)), b.cast(count, np.float32))
        return [go_on, b.op("Mul", moved, x) if b.chance(0.5) else moved]

    body, results = b.subgraph([0, True, x.value], step)
    inputs = [b.constant(b.between(1, 4)), b.pick(None, b.constant(True)), x]
    return b.unrun("Loop", inputs, results[1].value, body=body)


OPERATORS = [
    *(matmul, matmul, gemm, einsum, conv, conv, conv_transpose, conv_transpose, pool, pool, pool),
    *(resize, resize, resize, sample, normalise, normalise, normalise, standardise, recurrent, spectrum),
    *(quantized, dynamically_quantized, branch, loop),
]
