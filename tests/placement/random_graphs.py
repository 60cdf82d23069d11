"""Seeded random models that mix claimed, declined, foldable and fusable nodes."""

import random

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Builder:
    """Every step takes and gives a tensor of shape (batch, channels, size, size)."""

    def __init__(self, seed, opset, half):
        self.random = random.Random(seed)
        self.opset = opset
        self.dtype = np.float16 if half else np.float32
        self.element = TensorProto.FLOAT16 if half else TensorProto.FLOAT
        self.channels = self.random.choice([2, 4, 8])
        self.size = self.random.choice([4, 6, 12])
        self.nodes, self.stored, self.count = [], [], 0

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def op(self, op, *inputs, **attributes):
        output = self.name("t")
        self.nodes.append(helper.make_node(op, inputs, [output], self.name(op), **attributes))
        return output

    def constant(self, array):
        tensor = numpy_helper.from_array(np.asarray(array), self.name("c"))
        if self.random.random() < 0.3:
            return self.op("Constant", value=tensor)
        self.stored.append(tensor)
        return tensor.name

    def ints(self, *numbers):
        return self.constant(np.array(numbers, np.int64))

    def scalar(self, number):
        return self.constant(np.array(number, self.dtype))

    def weights(self, *shape):
        return self.constant(np.random.default_rng(self.count).uniform(0.5, 1.5, shape).astype(self.dtype))

    def mean(self, x):
        return (
            self.op("ReduceMean", x, self.ints(-1))
            if self.opset >= 18
            else self.op("ReduceMean", x, axes=[-1])
        )


def conv(b, x):
    return b.op("Conv", x, b.weights(b.channels, b.channels, 3, 3), pads=[1, 1, 1, 1])


def conv_batch_norm(b, x):
    return b.op("BatchNormalization", conv(b, x), *(b.weights(b.channels) for _ in range(4)))


def conv_scaled(b, x):
    return b.op(b.random.choice(["Add", "Mul"]), conv(b, x), b.weights(b.channels, 1, 1))


def padded_conv(b, x):
    mode = b.random.choice(["constant", "reflect", "edge"])
    padded = b.op("Pad", x, b.ints(0, 0, 1, 1, 0, 0, 1, 1), mode=mode)
    return b.op("Conv", padded, b.weights(b.channels, b.channels, 3, 3))


def pool(b, x):
    return b.op(
        b.random.choice(["MaxPool", "AveragePool", "LpPool"]), x, kernel_shape=[3, 3], pads=[1, 1, 1, 1]
    )


def unary(b, x):
    ops = [
        "Relu",
        "Tanh",
        "Sigmoid",
        "Erf",
        "Softsign",
        "HardSwish",
        "Hardmax",
        "Softmax",
        "Identity",
        "Dropout",
    ]
    return b.op(b.random.choice(ops), x)


def linear(b, x):
    product = b.op("MatMul", x, b.weights(b.size, b.size))
    return b.op("Add", product, b.weights(b.size)) if b.random.random() < 0.7 else product


def nan_guard(b, x):
    return b.op("Where", b.op("IsNaN", x), b.scalar(0), x)


def flat_softmax(b, x):
    flat = b.op("Reshape", x, b.ints(0, b.channels, -1))
    return b.op("Reshape", b.op("Softmax", flat), b.op("Shape", x))


def computed_reshape(b, x):
    def size(axis):
        return b.op("Unsqueeze", b.op("Gather", b.op("Shape", x), b.constant(np.int64(axis))), b.ints(0))

    flat = b.op("Reshape", x, b.op("Concat", size(0), b.ints(-1), axis=0))
    return b.op(
        "Reshape", b.op("Tanh", flat), b.op("Concat", size(0), size(1), b.ints(b.size, b.size), axis=0)
    )


def scaled_by_batch(b, x):
    batch = b.op("Gather", b.op("Shape", x), b.constant(np.int64(0)))
    return b.op("Mul", x, b.op("Sqrt", b.op("Cast", batch, to=b.element)))


def resized(b, x):
    scales = b.constant(np.array([1, 1, 2, 2], np.float32))
    large = b.op("Resize", x, "", scales, mode=b.random.choice(["nearest", "linear", "cubic"]))
    return b.op("Slice", large, b.ints(0, 0), b.ints(b.size, b.size), b.ints(2, 3))


def float32_island(b, x):
    inner = b.op(b.random.choice(["Exp", "Atan", "Shrink"]), b.op("Cast", x, to=TensorProto.FLOAT))
    return b.op("Cast", inner, to=b.element)


def neutral(b, x):
    op, number = b.random.choice([("Add", 0), ("Mul", 1), ("Mul", 2)])
    return b.op(op, x, b.scalar(number))


def clipped(b, x):
    return b.op("Clip", b.op("Relu", x), b.scalar(0), b.scalar(6))


def spelled_gelu(b, x):
    gate = b.op("Add", b.op("Erf", b.op("Div", x, b.scalar(2**0.5))), b.scalar(1))
    return b.op("Mul", b.op("Mul", x, gate), b.scalar(0.5))


def spelled_layer_norm(b, x):
    centred = b.op("Sub", x, b.mean(x))
    spread = b.op("Sqrt", b.op("Add", b.mean(b.op("Pow", centred, b.scalar(2))), b.scalar(1e-3)))
    return b.op("Add", b.op("Mul", b.op("Div", centred, spread), b.weights(b.size)), b.weights(b.size))


def transposed(b, x):
    return b.op("Transpose", x, perm=[0, 1, 3, 2])


def branch(b, x):
    def arm(op):
        node = helper.make_node(op, [x], [b.name("t")], b.name(op))
        return helper.make_graph(
            [node], b.name("arm"), [], [helper.make_tensor_value_info(node.output[0], b.element, None)]
        )

    return b.op(
        "If", b.constant(np.array(b.random.random() < 0.5)), then_branch=arm("Neg"), else_branch=arm("Abs")
    )


STEPS = [
    *(
        conv,
        conv,
        conv_batch_norm,
        conv_scaled,
        padded_conv,
        pool,
        pool,
        unary,
        unary,
        unary,
        linear,
        nan_guard,
    ),
    *(flat_softmax, computed_reshape, scaled_by_batch, resized, float32_island, neutral, clipped),
    *(spelled_gelu, spelled_layer_norm, transposed, branch),
]


def random_model(seed, *, opset=17, half=False, steps=STEPS):
    b = Builder(seed, opset, half)
    shape = [b.random.choice([1, "N"]), b.channels, b.size, b.size]
    values, unread = [conv(b, "x")], []
    for _ in range(b.random.randint(2, 16)):
        source = values[-1] if b.random.random() < 0.7 else b.random.choice(values)
        values.append(b.random.choice(steps)(b, source))
        unread = [*(value for value in unread if value != source), values[-1]]
    result = unread[0]
    for value in unread[1:]:
        result = b.op("Add", result, value)
    inputs, outputs = ([helper.make_tensor_value_info(name, b.element, shape)] for name in ("x", result))
    graph = helper.make_graph(b.nodes, "random", inputs, outputs, b.stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    onnx.checker.check_model(model)
    return model
