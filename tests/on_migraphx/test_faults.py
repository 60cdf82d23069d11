"""Each kind of fault: the real MIGraphX has it, the audit says so, and `optimize` removes it."""

import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper

import convert
from convert.targets.reasons import DOUBTS
from tests.amd.real_migraphx import TARGET, computing_python
from tests.models import build, normal, optimize, run_plainly, save


def graph(inputs, nodes, opset=17, scale=2.0, offset=0.0, **constants):
    """A model with the float output y, and its feed. A list among the constants holds int64."""
    model = build(f"g ({inputs}) => (float[] y) {{ {nodes} }}", opset, **constants)
    feed = {}
    for seed, port in enumerate(model.graph.input):
        kind = port.type.tensor_type
        values = normal(*(size.dim_value for size in kind.shape.dim), seed=seed, scale=scale) + offset
        feed[port.name] = np.asarray(values, helper.tensor_dtype_to_np_dtype(kind.elem_type))
    shape = run_plainly(model, feed)[0].shape
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, shape))
    return model, feed


IMAGE, MATRIX = "float[1,2,6,6] x", "float[4,6] x"
KERNEL, TWICE = normal(2, 2, 3, 3), np.float32([1, 1, 2, 2])
EDGES = [0, 0, 1, 1, 0, 0, 1, 1]
QUANTIZED = {"s": 0.05, "z": np.uint8(120), "sw": 0.02, "zw": np.uint8(128), "so": 0.2}
BYTES = np.random.default_rng(0).integers(0, 255, (6, 6), np.uint8)

WRONG_VALUES = {
    "a part that ends before it starts": graph(
        MATRIX, "t = Slice(x, a, b, b)  y = Concat<axis=0>(t, x)", a=[1], b=[0]
    ),
    "Resize behind a Transpose": graph(
        "float[1,4,5,3] x", "t = Transpose<perm=[0,3,1,2]>(x)  y = Resize(t, , s)", s=TWICE
    ),
    "Resize behind a Slice": graph(
        IMAGE, 't = Slice(x, a, b, c)  y = Resize<mode="linear">(t, , s)', a=[1], b=[4], c=[3], s=TWICE
    ),
    **{
        f"Resize behind {op} of a broadcast tensor": graph(
            "float[2,1,6,6] x", f"e = Expand(x, n)  t = {node}  y = Resize(t, , s)",
            n=[2, 2, 6, 6], s=TWICE, w=KERNEL,
        )
        for op, node in {
            "MaxPool": "MaxPool<kernel_shape=[2,2]>(e)",
            "Conv": "Conv(e, w)",
            "LRN": "LRN<size=3>(e)",
        }.items()
    },
    "ConvTranspose with output padding": graph(
        IMAGE, "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(x, w)", w=KERNEL
    ),
    "Softmax before opset 13": graph(IMAGE, "y = Softmax<axis=1>(x)", 11),
    "an idle Transpose behind a Gemm": graph(
        "float[3,3] x", "g = Gemm(x, w)  y = Transpose<perm=[0,1]>(g)", w=normal(3, 3)
    ),
    "an idle Transpose before a Gemm": graph(
        "float[3,3] x", "t = Transpose<perm=[0,1]>(x)  y = Gemm(t, w)", w=normal(3, 3)
    ),
    "zeros before a MaxPool, behind a Clip below zero": graph(
        IMAGE, "c = Clip(x, a, b)  t = Pad(c, p)  y = MaxPool<kernel_shape=[2,2]>(t)", a=1.0, b=-1.0, p=EDGES
    ),
    "Pad that crops": graph(MATRIX, "y = Pad(x, p)", p=[-1, 1, 0, 1]),
    "Pad before a Conv": graph(IMAGE, "t = Pad(x, p, v)  y = Conv(t, w)", p=EDGES, v=1.5, w=KERNEL),
    "negative indices": graph(MATRIX, "y = GatherElements<axis=1>(x, i)", i=[[-1], [-2], [0], [-3]]),
    "LayerNormalization with a short scale": graph(
        "float[2,3,3] x", "y = LayerNormalization<axis=1>(x, s)", s=normal(3)
    ),
    "LRN": graph("float[1,6,3,3] x", "y = LRN<size=3, alpha=0.5>(x)"),
    "Unsqueeze of one element": graph(MATRIX, "t = GatherND(x, i)  y = Unsqueeze(t, a)", i=[0, 4], a=[0]),
    "the shape of a picked number": graph(
        "float[4] x, float[1] z", "t = GatherND(x, i)  u = Unsqueeze(t, a)  s = Shape(u)  y = Reshape(z, s)",
        i=[3], a=[0],
    ),
    "dynamic quantization": graph(
        MATRIX,
        "q, s, z = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, z, zw)  y = Cast<to=1>(p)",
        w=BYTES, zw=np.uint8(100),
    ),
    "QLinearConv with a bias": graph(
        IMAGE,
        """q = QuantizeLinear(x, s, z)  c = QLinearConv(q, s, z, w, sw, zw, so, z, b)
        y = DequantizeLinear(c, so, z)""",
        w=BYTES.reshape(2, 2, 3, 3), b=np.int32([3000, -2000]), **QUANTIZED,
    ),
}  # fmt: skip
FOR_SOME_VALUES = {
    "Selu": graph(MATRIX, "y = Selu(x)", scale=100),
    "Softplus": graph(MATRIX, "y = Softplus(x)", scale=100),
    "the tail of Mish": graph(MATRIX, "s = Softplus(x)  t = Tanh(s)  y = Mul(x, t)", scale=0.5, offset=-14),
    "ReduceLogSumExp": graph(MATRIX, "y = ReduceLogSumExp<axes=[1]>(x)", scale=100),
    "LogSoftmax": graph(MATRIX, "y = LogSoftmax(x)", scale=100),
}
PARTED = "t = Transpose<perm=[0,3,1,2]>(x)  a = Add(t, k)  b = Relu(a)  c = Tanh(a)  j = Concat<axis=1>(b, c)"
DO_NOT_COMPILE = {
    **{
        f"the pixels of a layer with a bias in a row, and {mean}": graph(
            "float[2,2,3,3] x", f"c = Conv(x, w, b)  r = Reshape(c, s)  y = {mean}(r)",
            w=normal(4, 2, 1, 1), b=normal(4), s=[2, 4, 9],
        )
        for mean in ["ReduceMean<axes=[2]>", "ReduceMean<axes=[1]>", "AveragePool<kernel_shape=[9]>"]
    },
    "a mean of all the rows that a linear layer gives for an item": graph(
        "float[2,6,8] x",
        "r = Reshape(x, s)  g = Gemm(r, w, b)  f = Reshape(g, t)  y = ReduceMean<axes=[1]>(f)",
        s=[12, 8],
        t=[2, 48],
        w=normal(8, 8),
        b=normal(8),
    ),
    "a normalised axis that is split and transposed for a convolution": graph(
        "float[1,1,108] x",
        """n = InstanceNormalization(x, g, g)  r = Reshape(n, s)
        t = Transpose<perm=[0,3,1,2]>(r)  y = Conv(t, w)""",
        g=normal(1),
        s=[1, 3, 9, 4],
        w=normal(4, 4, 1, 1),
    ),
    "a product of a flattened vector behind an idle Slice": graph(
        "float[2] x", "f = Flatten<axis=0>(x)  s = Slice(f, a, b, a)  y = MatMul(s, w)",
        a=[0], b=[4], w=normal(2, 4),
    ),
    "a convolution of a batch of one that a reshape made and a Transpose moved": graph(
        "float[1,54] x",
        "r = Reshape(x, s)  t = Transpose<perm=[1,0,2]>(r)  y = Conv(t, w)",
        s=[6, 1, 9],
        w=normal(1, 6, 3),
    ),
    "merged axes that are reduced to a scalar for a sum": graph(
        "float[3,6,6,2] x",
        "a = Relu(x)  r = Reshape(a, s)  m = ReduceMax<keepdims=0>(r)  y = Add(m, k)",
        s=[18, 12],
        k=0.3,
    ),
    "an offset, a Transpose and a batch normalisation": graph(
        "float[3,5,3,5] x",
        "a = Sub(x, k)  t = Transpose(a)  y = BatchNormalization(t, g, g, g, v)",
        k=normal(1, 5, 3, 5),
        g=normal(3),
        v=normal(3) ** 2 + 1,
    ),
    **{
        f"{op} of a single block between two steps": graph(
            f"float{shape} x", f"a = Relu(x)  b = {op}<blocksize=2>(a)  y = Max(b, k)", k=0.1
        )
        for op, shape in [("SpaceToDepth", [2, 1, 2, 2]), ("DepthToSpace", [1, 4, 1, 1])]
    },
    **{
        f"a flattened layer with a bias, and {name}": graph(
            "float[2,2,3,3] x", f"c = Conv(x, w, b)  f = Flatten(c)  {nodes}",
            scale=0.2, w=normal(4, 2, 1, 1), b=normal(4), **constants,
        )
        for name, nodes, constants in [
            ("a factor in a list of one", "y = Mul(f, k)", {"k": np.float32([1.5])}),
            ("an offset in one", "e = Exp(f)  a = Add(e, k)  y = Add(a, f)", {"k": np.float32([1.5])}),
            ("a Selu", "y = Selu(f)", {}),
        ]
    },
    "a mean of the channels that is enlarged for two steps": graph(
        "float[1,3,4,4] x",
        """m = ReduceMean<axes=[1]>(x)
        r = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(m, , s)
        a = Sigmoid(r)  b = Relu(r)  y = Mul(a, b)""",
        s=TWICE,
    ),
    "merged rows that are normalised": graph(
        "float[4,3,6] x", "a = Relu(x)  r = Reshape(a, s)  y = LpNormalization<axis=0, p=1>(r)", s=[12, 6]
    ),
    "merged rows that are reduced, and then normalised": graph(
        "float[2,3,5] x",
        "a = Relu(x)  r = Reshape(a, s)  m = ReduceMean<axes=[1]>(r)  y = LpNormalization<axis=0, p=1>(m)",
        s=[6, 5],
    ),
    "a convolution of one repeat of a batch": graph(
        "float[1,2,4] x", "e = Expand(x, s)  a, b = Split(e, p)  y = Conv(b, w)",
        s=[3, 2, 4], p=[2, 1], w=normal(1, 2, 2),
    ),
    "a convolution of a transposed tensor whose first axis is reduced": graph(
        "float[2,4,3] x", "t = Transpose<perm=[2,0,1]>(x)  m = ReduceMax<axes=[0]>(t)  y = Conv(m, w)",
        w=normal(1, 2, 2),
    ),
    "an outer product of a flattened tensor": graph(
        "float[1,2,4] x", "f = Flatten(x)  y = Gemm<transA=1, transB=1>(f, u)", u=normal(5, 1)
    ),
    "an alpha beside a Transpose that the runtime absorbs": graph(
        "float[3,4,4,2] x, float[3,2] z",
        """m = ReduceMax<axes=[2]>(x)  e = Expand(m, s)  f = Flatten(e)  t = Transpose(z)
        y = Gemm<alpha=0.5, transA=1>(f, t)""",
        s=[2, 3, 4, 2, 2],
    ),
    "a product of two expanded tensors": graph(
        "float[4,1,3,2] x, float[4,2,1,6] z",
        "a = Expand(x, s)  b = Mul(k, a)  c = Expand(z, t)  y = MatMul(b, c)",
        s=[4, 4, 1, 3, 2], t=[4, 2, 2, 6], k=np.float32([3.5]),
    ),
    "a part that is repeated in a nested Concat": graph(
        MATRIX, "a = Relu(x)  j = Concat<axis=1>(x, a)  y = Concat<axis=1>(a, j)"
    ),
    **{
        f"paths that part at a transposed tensor, before a {step.split('(')[0].split('<')[0]}": graph(
            "float[2,4,5,2] x", f"{PARTED}  y = {step}", k=normal(2, 1, 1), **constants
        )
        for step, constants in {
            "MaxPool<kernel_shape=[2,2]>(j)": {},
            "CumSum(j, n)": {"n": np.int64(2)},
            "ConvTranspose(j, w)": {"w": normal(4, 2, 2, 2)},
            "MatMul(j, w)": {"w": normal(5, 2)},
        }.items()
    },
    "parts that are centred along two axes of a transposed tensor": graph(
        "float[2,4,4,4] x",
        """h = Tanh(x)  t = Transpose<perm=[0,3,1,2]>(h)  m = ReduceMax<axes=[0]>(t)
        n = ReduceMax<axes=[1]>(t)  a = Sub(t, m)  b = Sub(t, n)  j = Concat<axis=1>(b, a)  y = Sigmoid(j)""",
    ),
    "an alpha that scales a flattened channel": graph(
        "float[2,1,1,1] x, float[2,2] z",
        "a = BatchNormalization(x, u, u, u, u)  f = Flatten(a)  y = Gemm<alpha=0.5, transA=1>(f, z)",
        u=np.float32([1.7]),
    ),
    "parts that are scaled by a row and by a number": graph(
        "float[4,6] x, float[4,6] z, float[1,6] r, float[1,1] n",
        "a = Mul(x, r)  b = Mul(z, n)  c = Relu(a)  d = Relu(b)  y = Concat<axis=1>(c, d)",
    ),
    "a row and a number that are expanded": graph(
        "float[4] x, float[1] z", "a = Expand(x, s)  b = Expand(z, s)  y = Concat<axis=1>(a, b)", s=[3, 4]
    ),
    "an L1 norm of merged inner axes of a transposed tensor": graph(
        "float[2,6,7,8] x", "t = Transpose<perm=[0,2,1,3]>(x)  r = Reshape(t, s)"
        "  y = LpNormalization<axis=1, p=1>(r)", s=[2, 42, 8],
    ),
    "the mean of merged axes and a bias": graph(
        "float[3,4,6] x", "a = Relu(x)  r = Reshape(a, s)  c = Add(r, g)  y = ReduceMean<axes=[-1]>(c)",
        s=[3, 24], g=normal(24),
    ),
    **{
        f"constants of different ranks in {name}": graph(
            "float[2,3,4,5] x", nodes, a=normal(2, 1, 1, 5), b=normal(3, 1, 1), v=np.float32([1, 2, 3]), k=1.7
        )
        for name, nodes in {
            "a Mean and a BatchNormalization": "t = Mean(x, a)  y = BatchNormalization(t, v, v, v, v)",
            "two sums, the lower rank first": "t = Add(x, b)  y = Add(t, a)",
            "steps with a third between them": "t = Add(x, a)  u = Mul(t, k)  y = Add(u, b)",
        }.items()
    },
    "a tensor broadcast twice, beside another kernel on the same input": graph(
        "float[2,5] x, float[2,1] a",
        "m = Mul(x, a)  r = Relu(a)  u = Add(m, r)  v = Tanh(x)  y = Concat<axis=0>(u, v)",
    ),
    "a Conv of an Einsum that moved a batch of 1": graph(
        "float[1,2,5,8] x",
        't = Einsum<equation="abcd,dcb->abc">(x, k)  y = Conv(t, w)',
        k=normal(8, 5, 2), w=normal(3, 2, 2),
    ),
    "negative indices into the only row of a slice": graph(
        "float[1,5] x", "t = Slice(x, a, b, c)  y = GatherElements(t, i)", a=[3], b=[5], c=[1], i=[[-1, -1]]
    ),
    "an Einsum of one number that a Where chose": graph(
        "float a, float b, bool[1] c",
        'w = Where(c, a, b)  s = Add(k, w)  y = Einsum<equation="a,az->az">(s, m)',
        k=0.4, m=normal(1, 3),
    ),
    "blocks of a transposed image that was scaled": graph(
        "float[1,8,8,3] x",
        "t = Transpose<perm=[0,3,1,2]>(x)  d = Div(t, c)  y = SpaceToDepth<blocksize=2>(d)",
        c=255.0,
    ),
    "windows of a slice": graph(
        "float[1,2,8,9] x", "t = Slice(x, a, b, c)  y = Reshape(t, s)",
        a=[0], b=[8], c=[3], s=[1, 2, 4, 2, 4, 2],
    ),
    "two axes that are split and two that are merged before a Transpose": graph(
        "float[2,6,8,6] x",
        "t = Transpose<perm=[3,2,0,1]>(x)  m = Slice(t, a, b, b)  r = Reshape(m, s)  y = Transpose(r)",
        a=[0],
        b=[3],
        s=[3, 2, 4, 2, 6],
    ),
    "thin positions of a transposed tensor before a ConvTranspose": graph(
        "float[1,1,5,1,4] x",
        """t = Transpose<perm=[3,4,2,1,0]>(x)  a = ArgMax<axis=1, keepdims=0>(t)  c = Cast<to=1>(a)
        y = ConvTranspose<group=5>(c, w)""",
        w=normal(5, 2, 3, 2),
    ),
    "groups of a normalised tensor": graph(
        "float[1,3,4] x", "n = LpNormalization<axis=1>(x)  y = GroupNormalization<num_groups=1>(n, s, b)",
        opset=21, s=normal(3), b=normal(3, seed=1),
    ),
    "groups whose channels are then reduced twice": graph(
        "float[2,4,3,5] x",
        """n = GroupNormalization<num_groups=2>(x, s, b)  m = ReduceMax(n, a)  r = Abs(m)  c = Sub(n, r)
        e = Exp(c)  u = ReduceSum(e, a)  y = Sub(c, u)""",
        opset=21, s=normal(4), b=normal(4, seed=1), a=[1],
    ),
    "the variance of a transposed tensor with a new last axis": graph(
        "float[1,4,6] x",
        """t = Transpose<perm=[0,2,1]>(x)  r = Reshape(t, s)  m = ReduceMean(r)  d = Sub(r, m)
        p = Mul(d, d)  v = ReduceMean(p)  y = Div(d, v)""",
        s=[12, 2, 1],
    ),
    "two broadcasts behind a Loop": graph(
        "float[1,3,1,4] x, float[5,1] z",
        """t = Loop(n, c, x) <body = b (int64 i, bool k, float[1,3,1,4] v) => (bool d, float[1,3,1,4] u) {
            d = Identity(k)  u = Tanh(v) }>
        y = Mul(t, z)""",
        n=np.int64(2), c=np.bool_(True),
    ),
    "Conv of a widened tensor": graph(
        "float[2,3,4,4] x, float[1,1,1,4,4] z", "t = Sum(z, x)  y = Conv(t, w)", w=normal(3, 2, 2, 2, 1)
    ),
    "parts of an expanded tensor": graph(
        "float[2,1,2,8] x",
        """e = Expand(x, s)  a, b = Split<axis=2>(e)  c = Mul(a, h)  d = Mul(b, k)  y = Add(c, d)""",
        s=[2, 3, 1, 1], h=np.float32([[0.5]]), k=np.float32([[0.25]]),
    ),
    "two broadcasts": graph("float[1,3,1,4] x, float[5,1] z", "y = Mul(x, z)"),
    "a reduction, spread otherwise": graph(
        "float[6,3,1] x, float[1,6] z", "t = ReduceMax<axes=[0]>(x)  y = Mul(t, z)"
    ),
    "a scalar reduction": graph(
        "float[1,4,6] x, float[4,6] z", "t = ReduceMax<keepdims=0>(x)  y = Mul(t, z)"
    ),
    "ConvTranspose of a widened tensor": graph(
        "float[2,8,3] x, float[1,1,1,3] c", "t = Add(x, c)  y = ConvTranspose(t, w)", w=KERNEL
    ),
    "a normalised tensor with a new axis": graph(
        MATRIX, "n = LayerNormalization(x, g)  u = Reshape(n, s)  y = Mul(u, h)",
        g=np.ones(6, np.float32), s=[4, 6, 1], h=np.float32([2]),
    ),
    "a product of a scalar": graph(
        "float x, float[1,1] z", "e = Expand(x, n)  s = Slice(e, a, b, a)  y = MatMul(s, z)",
        n=[2], a=[0], b=[1],
    ),
    "a reduction, given more axes": graph(
        "float[2,3,4] x, float[2,2,3,1] z",
        "t = ReduceMax<axes=[2]>(x)  e = Expand(t, s)  y = Sub(e, z)", s=[2, 2, 3, 3],
    ),
    "Keras's LayerNormalization before a pool": graph(
        "float[1,6,5,4] x",
        """m = ReduceMean<axes=[1]>(x)  s = Sub(x, m)  q = Mul(s, s)  v = ReduceMean<axes=[1]>(q)
        r = Sqrt(v)  k = Mul(r, g)  z = Mul(s, k)  y = GlobalAveragePool(z)""",
        g=normal(1, 6, 1, 1),
    ),
    "BatchNormalization of an expanded tensor": graph(
        "float[2,3,1,4] x", "e = Expand(x, s)  y = BatchNormalization(e, a, a, a, a)",
        s=[1, 3, 4, 4], a=abs(normal(3)),
    ),
    "a bias behind an expanded activation": graph(
        "float[2,3,1,4] x", "e = Expand(x, s)  r = Relu(e)  y = Add(r, a)", s=[1, 3, 4, 4], a=normal(3, 1, 1)
    ),
    "quantising a flattened activation": graph(
        "float[2,4,6] x",
        """c = Relu(x)  r = Reshape(c, s)  q, a, z = DynamicQuantizeLinear(r)
        f = Cast<to=1>(q)  y = Mul(f, a)""",
        s=[48],
    ),
    "a transposed tensor, reflected and flattened": graph(
        "float[1,6,31] x",
        """t = Transpose<perm=[0,2,1]>(x)  r = Reshape(t, s)
        d = Pad<mode="reflect">(r, p)  y = Flatten(d)""",
        s=[1, 31, 3, 2], p=[0, 0, 1, 1, 0, 0, 2, 1],
    ),
    "a transposed tensor, concatenated along two axes and flattened": graph(
        "float[1,6,31] x",
        """t = Transpose<perm=[0,2,1]>(x)  r = Reshape(t, s)  l = Slice(r, a, b, e)  d = Concat<axis=2>(l, r)
        k = Slice(d, a, b, c)  w = Concat<axis=3>(k, d)  y = Flatten(w)""",
        s=[1, 31, 3, 2], a=[0], b=[1], c=[3], e=[2],
    ),
    "BatchNormalization behind a wide bias": graph(
        "float[2,8,2,4] x", "t = Add(c, x)  y = BatchNormalization(t, a, a, a, a)",
        c=normal(2, 8, 2, 1), a=abs(normal(8)),
    ),
    "two biases of different ranks": graph(
        "float[2,8,2,4] x", "t = Add(c, x)  y = Add(t, a)", c=normal(2, 8, 2, 1), a=normal(8, 1, 1)
    ),
    "a nearest Resize before a normalisation": graph(
        "float[2,2,2] x",
        """t = Resize<mode="nearest">(x, , , s)  y = InstanceNormalization(t, a, a)""",
        s=[2, 2, 6], a=normal(2),
    ),
    "a mean along an expanded axis": graph(
        "float[1,4,6,2] x", "t = Expand(x, s)  m = ReduceMean<axes=[0,2,3]>(t)  y = Sub(t, m)", s=[2, 1, 6, 2]
    ),
    "Softmax of a whole transposed tensor": graph(
        "float[1,5,1,3] x",
        "t = Transpose<perm=[0,3,2,1]>(x)  c = Ceil(t)  r = Reshape(c, s)  y = Softmax(r)", s=[1, 15],
    ),
    "ReverseSequence behind a Transpose": graph(
        "float[3,5] x",
        "t = Transpose(x)  r = ReverseSequence<batch_axis=0, time_axis=1>(t, n)  y = Reshape(r, s)",
        n=[2, 1, 1, 3, 3], s=[15],
    ),
    "a vector made a matrix": graph(
        "float[6] x", "r = Reshape(x, s)  y = MatMul(r, w)", s=[1, 6], w=normal(6, 3)
    ),
    "ConvInteger of one transposed channel": graph(
        "float[2,4,1] x",
        """t = Transpose<perm=[0,2,1]>(x)  q, s, z = DynamicQuantizeLinear(t)
        c = ConvInteger(q, w, z, zw)  y = Cast<to=1>(c)""",
        w=BYTES[0].reshape(2, 1, 3), zw=np.uint8(128),
    ),
    "Softmax with a new inner axis": graph(
        "float[1,15] x", "s = Softmax(x)  u = Reshape(s, n)  a = Abs(u)  y = Relu(a)", n=[1, 3, 1, 5]
    ),
    "SpaceToDepth behind a Slice": graph(
        "float[1,4,8,6] x", "t = Slice(x, a, b, c)  y = SpaceToDepth<blocksize=2>(t)", a=[4], b=[8], c=[2]
    ),
    "a reduction, expanded, transposed and reshaped": graph(
        "float[5,3,5,6] x",
        """m = ReduceMax<axes=[2]>(x)  e = Expand(m, s)  t = Transpose<perm=[1,0,3,2]>(e)  r = Reshape(t, n)
        y = Add(r, c)""",
        s=[1, 1, 3, 6], n=[270], c=normal(270),
    ),
    "a reduction of a transposed tensor, then Where": graph(
        "float[4,8,4,1,3] x, float[1,3,1] z",
        """t = Transpose<perm=[2,1,4,0,3]>(x)  r = ReduceSum<keepdims=0>(t, a)  w = Where(m, z, r)
        y = Squeeze(w, b)""",
        a=[3, 1], m=normal(4, 3, 1) > 0, b=[2],
    ),
    "Einsum of an expanded tensor": graph(
        "float[4,4,2] x",
        """m = ReduceMax<axes=[0]>(x)  e = Expand(m, s)  p = Einsum<equation="abc,az->ac">(e, w)
        y = Abs(p)""",
        s=[2, 1, 1], w=normal(2, 3),
    ),
    "ConvTranspose of an Einsum's one channel": graph(
        "float[1,8,4] x",
        'e = Einsum<equation="abc,czb->bac">(x, v)  s = Sigmoid(e)  y = ConvTranspose<strides=[2]>(s, w)',
        v=normal(4, 3, 8), w=normal(1, 1, 3),
    ),
    "a product over an axis of size 1": graph(
        "float[2,1,1,4] x", "n = InstanceNormalization(x, g, g)  y = MatMul(g, n)", g=np.float32([0.5])
    ),
    "a reduction, broadcast past an idle Resize": graph(
        "float[2,6,6,8] x, float[2,1,3,1] z",
        'p = GlobalMaxPool(x)  r = Resize<mode="linear">(p, , s)  y = Add(r, z)',
        s=np.float32([1, 1, 1.1, 1.1]),
    ),
    "ConvTranspose of a thin slice": graph(
        "float[1,2,4,2] x",
        "t = Slice(x, a, b, c, c)  r = ReduceSum<keepdims=0>(t, d)  y = ConvTranspose<strides=[3]>(r, w)",
        a=[0], b=[2], c=[3], d=[1], w=normal(4, 1, 3),
    ),
    "Concat of a Transpose that moves nothing": graph(
        "float[2,1,1,1] x, float[2,1,1,2] z", "a = Transpose(x)  b = Transpose(z)  y = Concat<axis=0>(a, b)"
    ),
    "a product of a picked number": graph(
        "float[3,4] x, float[1,4] z", "t = GatherND(x, i)  f = Flatten<axis=0>(t)  y = Gemm(f, z, b)",
        11, i=[2, 1], b=normal(4),
    ),
    "parts cast from different types": graph(
        "int8[2,3] n, uint8[2,2] m", "a = Cast<to=1>(n)  b = Cast<to=1>(m)  y = Concat<axis=1>(a, b)",
        offset=9,
    ),
    "an integer product of a scalar": graph(
        "float x",
        """e = Expand(x, n)  s = Slice(e, a, b, a)  q = Cast<to=3>(s)  p = MatMulInteger(q, w)
        y = Cast<to=1>(p)""",
        offset=3, n=[2], a=[0], b=[1], w=np.int8([[1, 2, 3]]),
    ),
    "Softmax along a merged axis, transposed": graph(
        "float[1,2,3,4] x",
        "a = Relu(x)  r = Reshape(a, s)  t = Transpose<perm=[0,2,1]>(r)  y = Softmax<axis=1>(t)",
        s=[1, 2, 12],
    ),
    "a mean over the parts of a split axis, swapped": graph(
        "float[4,14] x",
        """m = MatMul(x, w)  a = Add(m, b)  r = Reshape(a, s)  t = Transpose<perm=[3,0,1,2]>(r)
        k = Tanh(t)  e = Add(k, t)  y = ReduceMean<axes=[0,3], keepdims=0>(e)""",
        w=normal(14, 14), b=normal(14), s=[4, 1, 7, 2],
    ),
    "a maximum over the parts of a split axis, broadcast again": graph(
        "float[4,12] x",
        """m = MatMul(x, w)  a = Add(m, b)  r = Reshape(a, s)  t = Transpose<perm=[0,3,1,2]>(r)
        e = Mul(t, g)  p = ReduceMax<axes=[1,2,3]>(e)  q = Sub(e, p)  u = Mul(q, q)
        y = ReduceMean<axes=[1,2,3]>(u)""",
        w=normal(12, 12), b=normal(12), s=[4, 2, 2, 3], g=normal(2, 1),
    ),
    "SpaceToDepth between reductions": graph(
        "float[2,6,4,4] x", "a = Softmax<axis=1>(x)  r = SpaceToDepth<blocksize=2>(a)  y = Softmax<axis=1>(r)"
    ),
    "DepthToSpace between reductions": graph(
        "float[2,8,3,2] x", "a = Softmax<axis=1>(x)  r = DepthToSpace<blocksize=2>(a)  y = Softmax<axis=1>(r)"
    ),
    "merged axes between normalisations": graph(
        "float[1,6,4,3] x", "a = LayerNormalization(x, g)  r = Reshape(a, s)  y = LayerNormalization(r, h)",
        g=normal(3), h=normal(12), s=[6, 12],
    ),
    "Softmax along an axis that is then regrouped": graph(
        "float[1,2,6,2] x", "a = Softmax<axis=2>(x)  r = Reshape(a, s)  y = Add(r, b)",
        s=[1, 2, 3, 4], b=normal(4),
    ),
    "a product of a padded view": graph(
        "float[2,5,3,3] x, float[5] z",
        "u = Unsqueeze(x, n)  s = Slice(u, a, b, c, d)  t = Trilu(s)  p = Pad(t, pads, v)  y = MatMul(p, z)",
        n=[2], a=[0, 1, 0, 0, 1], b=[1, 5, 1, 2, 3], c=[0, 1, 2, 3, 4], d=[1, 1, 3, 1, 1],
        pads=[0, 0, 2, 0, 1, 0, 0, 2, 0, 2], v=1.5,
    ),
    "ConvTranspose of elements picked from a thin slice": graph(
        "float[2,1] x",
        "t = Slice(x, a, b, c, b)  g = GatherElements(t, i)  r = Reshape(g, s)  y = ConvTranspose(r, w)",
        a=[0], b=[3], c=[1], i=np.int64([[0], [0]]), s=[2, 1, 1, 1], w=normal(1, 1, 2, 1),
    ),
    "quantising a flattened layer with a bias": graph(
        "float[5,8] x",
        "t = Gemm(x, w, b)  r = Reshape(t, s)  q, a, z = DynamicQuantizeLinear(r)  y = Cast<to=1>(q)",
        w=normal(8, 4), b=normal(4), s=[20],
    ),
    "Softmax down the column of a layer with a bias": graph(
        "float[1,8,6] x", "t = Conv(x, w, b)  r = Reshape(t, s)  y = Softmax<axis=0>(r)",
        w=normal(4, 8, 2), b=normal(4), s=[20, 1],
    ),
    "a tensor and its mask, both broadcast": graph(
        "float[4] x",
        """k = Greater(x, z)  w = Where(k, x, c)  a = Add(c, w)  b = Gemm<transB=1>(c, w)
        y = Concat<axis=1>(a, b)""",
        z=0.0, c=normal(3, 4),
    ),
    "a tensor broadcast in two steps of one kernel": graph(
        "float[1,4] x",
        """k = Relu(x)  j = Mul(k, c)  w = Sub(j, x)  a = Tanh(w)  b = Gemm<transB=1>(c, w)
        y = Concat<axis=1>(a, b)""",
        c=normal(3, 4),
    ),
    "thin blocks behind a normalisation": graph(
        "float[2,4,1,1] x",
        """m = ReduceMean<axes=[0,2,3]>(x)  d = Sub(x, m)  a = Abs(m)  n = Div(d, a)
        t = DepthToSpace<blocksize=2>(n)  y = Conv(t, w, b)""",
        w=normal(1, 1, 1, 1), b=normal(1),
    ),
    "a one-hot tensor added to itself": graph(
        "int64[1,4,4,4] n",
        "h = OneHot(n, depth, v)  s = Sum(h, h)  t = Tanh(s)  a = Add(t, one)  y = Sum(a, a)",
        scale=0.5, offset=1, depth=np.int64(2), v=np.float32([0, 2]), one=1.0,
    ),
    "part of an axis merged with another": graph(
        "float[1,3,2] x, float[3] z", "a = Relu(x)  r = Reshape(a, s)  y = Add(r, z)", s=[2, 1, 1, 3]
    ),
    "part of an axis merged with another in two steps": graph(
        "float[2,5,5] x, float[30] z",
        "a, b = Split<axis=2>(x, n)  r = Reshape(a, f)  t = Add(r, z)  y = Reshape(t, s)",
        n=[3, 2], f=[30], s=[6, 1, 1, 5],
    ),
    "axes of size 1 between two staggered shapes": graph(
        "float[1,4,3,2] x, float[1,1,1] z, float[1,8,3] w",
        """t = Transpose<perm=[0,2,3,1]>(x)  r = Reshape(t, f)  a = Add(r, z)  q = Reshape(a, s)
        m = Mul(q, w)  y = Reshape(m, c)""",
        f=[24, 1, 1], s=[1, 8, 3], c=[24, 1],
    ),
    "a pattern behind a comparison without a shape": graph(
        "float[1] x, float[4,1] z",
        "k = LessOrEqual(x, c)  w = Where(k, x, c)  f = Flatten(w)  y = Gemm<transB=1>(f, z)",
        opset=13, c=0.5,
    ),
    "padding before a Resize that changes nothing": graph(
        "float[1,1,6] x",
        "t = Pad(x, p)  r = Resize(t, , s)  m = MaxPool<kernel_shape=[2]>(r)  y = Mul(m, z)",
        p=[2, 1, 1, 2, 0, 2], s=np.float32([1, 1, 1]), z=normal(8),
    ),
    "picking from the reversed sequences of a regrouped view": graph(
        "float[5,4,6] x",
        """a = Relu(x)  t = Transpose<perm=[1,0,2]>(a)  r = Reshape(t, s)
        v = ReverseSequence<batch_axis=0, time_axis=1>(r, n)  y = GatherElements(v, i)""",
        s=[4, 5, 3, 2], n=[3, 4, 2, 4], i=np.arange(120).reshape(4, 5, 3, 2) % 4,
    ),
    "a sum that is broadcast along its axis to another length": graph(
        "float[3] x, float[1] z",
        """m = ReduceMean<keepdims=0>(x)  k = Greater(m, zero)  a = Max(x, z)  w = Where(k, x, a)
        s = ReduceL1(w)  y = Mul(s, c)""",
        zero=0.0, c=normal(2),
    ),
    "positions without their axis, normalised": graph(
        "float[8,6,5,4] x",
        """p = ArgMin<axis=-1, keepdims=0>(x)  c = Cast<to=1>(p)  m = ReduceMax<axes=[2]>(c)  a = Abs(m)
        d = Sub(c, a)  e = Exp(d)  s = ReduceSum(e, n)  l = Log(s)  y = Sub(d, l)""",
        n=[2],
    ),
    "padding one number of a strided slice": graph(
        "float[1,1,6] x", "t = Slice(x, a, b, c, d)  y = Pad(t, p, v)",
        a=[0, -1, 0], b=[2, 1, 3], c=[-1, -2, 0], d=[2, 3, 1], p=[1, 0, 2, 0, 1, 1], v=1.5,
    ),
    "a padded pool of a thin slice": graph(
        "float[5,8,8,2] x",
        """t = Slice(x, a, b, c, d)  m = Mul(t, t)
        y = AveragePool<kernel_shape=[1,3], pads=[0,2,0,2], count_include_pad=1>(m)""",
        a=[1, 5, 0, -2], b=[4, 8, 8, 5], c=[3, 2, -3, 0], d=[3, 1, 2, 3],
    ),
    "Mish alone, which the runtime expands and MIGraphX's own tools do not know": graph(
        MATRIX, "y = Mish(x)", opset=18
    ),
    "a product of flattened rows, normalised along them": graph(
        "float[8,6,6,3] x",
        """c = Sub(x, b)  r = Mul(c, b)  f = Flatten(r)  g = Gemm<transA=1, transB=1>(f, w, b)
        m = ReduceMax<axes=[0]>(g)  a = Abs(m)  d = Sub(g, a)  e = Exp(d)  s = ReduceSum(e, n)
        l = Log(s)  y = Sub(d, l)""",
        w=normal(1, 8), b=normal(1), n=[0],
    ),
    "merged axes that are normalised once the batch is dropped": graph(
        "float[1,3,4,5] x", "t = Tanh(x)  f = Flatten<axis=2>(t)  y = LayerNormalization(f, b)", b=normal(20)
    ),
    **{
        f"a number with four axes that scales {layer}": graph(
            "float[2,2,6,6] x", f"t = {layer}  y = {op}(t, n)", w=KERNEL, b=normal(2), n=normal(1, 1, 1, 1)
        )
        for layer, op in (("Conv(x, w, b)", "Mul"), ("InstanceNormalization(x, b, b)", "Div"))
    },
    "a number with two axes that scales a flattened norm": graph(
        "float[2,2,6,6] x",
        "t = LayerNormalization(x, b, b)  f = Flatten<axis=3>(t)  y = Mul(f, n)",
        b=normal(6), n=normal(1, 1),
    ),
    **{
        f"{what} of a slice that is standardised": graph(
            f"float[{shape}] x",
            f"""a, rest = Split<axis=2>(x, n)  f = Flatten<axis=-1>(a)  m = ReduceMean<axes={axes}>(f)
            d = Sub(f, m)  p = Mul(d, d)  v = ReduceMean<axes={axes}>(p)  e = Add(v, small)  q = Sqrt(e)
            y = Div(d, q)""",
            n=parts, small=1e-3,
        )
        for what, shape, parts, axes in (
            ("a merged axis", "2,3,5,5", [2, 3], [0]), ("a column", "1,5,2", [1, 1], [1, 0])
        )
    },
    "a batch axis that is put before a normalised one": graph(
        MATRIX, "t = Softmax<axis=0>(x)  r = Reshape(t, s)  y = Add(r, b)", s=[1, 4, 6], b=normal(6)
    ),
    **{
        f"a {way} {op} that stops early for every sequence": graph(
            "float[4,2,3] x",
            f"""h, last = {op}<direction="{way}", hidden_size=2>(x, w, r, b, n)  y = Add(h, last)""",
            w=normal(1, 2 * gates, 3), r=normal(1, 2 * gates, 2), b=normal(1, 4 * gates), n=np.int32([3, 3]),
        )
        for op, gates, way in (("GRU", 3, "reverse"), ("LSTM", 4, "forward"))
    },
    "the variance of one channel that came from blocks": graph(
        "float[2,4,3,3] x",
        """t = DepthToSpace<blocksize=2>(x)  m = ReduceMean<axes=[1,2,3]>(t)  d = Sub(t, m)  p = Mul(d, d)
        v = ReduceMean<axes=[1,2,3]>(p)  y = Div(d, v)""",
    ),
    "an expanded tensor that one kernel reads twice": graph(
        "float[4,8,1] x",
        "e = Expand(x, s)  a = Mean(e, c)  b = Tanh(a)  d = Mul(b, e)  f = Relu(d)  y = Concat<axis=0>(d, f)",
        s=[4, 8, 4], c=normal(4, 1, 4),
    ),
    **{
        f"an expanded tensor that meets {what}": graph(
            "float[3,1] x, float[3,4] z",
            f"""e = Expand(x, s)  a = Relu({name})  b = Mul(e, z)  d = Add(a, b)  f = Neg(d)
            y = Concat<axis=0>(d, f)""",
            s=[3, 4],
        )
        for what, name in {"itself after two steps": "e", "a function of its source": "x"}.items()
    },
    "a kernel that reads a column twice, and is broadcast two ways": graph(
        "float[1,3,1] x, float[1,3] z, float[3] w",
        """m = Max(z, x)  t = Tanh(m)  a = Add(x, t)  u = Unsqueeze(a, n)  p = Mul(u, w)  y = Sub(p, a)""",
        n=[-2],
    ),
    "merged axes along which another operand is reduced": graph(
        "float[4,4,6,4] x, float[16,6,4] z",
        "t = Tanh(x)  r = Reshape(t, s)  m = ReduceMax<axes=[0,2]>(z)  y = Mul(r, m)",
        s=[16, 6, 4],
    ),
    "merged and transposed axes along which another operand is reduced": graph(
        "float[6,2,2,3] x, float[6,2,6] z",
        "r = Reshape(x, s)  t = Transpose<perm=[2,1,0]>(r)  m = Softmax<axis=0>(z)  y = Mul(t, m)",
        s=[6, 2, 6],
    ),
    "a transposed tensor that is normalised and gains an axis": graph(
        "float[2,4,5] x", "t = Transpose<perm=[1,0,2]>(x)  n = LayerNormalization(t, g)  y = Unsqueeze(n, a)",
        g=normal(5), a=[3],
    ),
    "a transposed tensor that is centred and gains a batch": graph(
        "float[3,6,3] x",
        "t = Transpose(x)  m = ReduceMean<axes=[2,0]>(t)  d = Sub(t, m)  y = Unsqueeze(d, a)", a=[0],
    ),
    "a normalised view that loses its batch and is split": graph(
        "float[1,6,5,4] x",
        "t = Transpose<perm=[0,2,1,3]>(x)  n = LayerNormalization(t, g)  y = Reshape(n, s)",
        g=normal(4), s=[5, 2, 3, 2, 2],
    ),
    "a centred tensor that is transposed, clipped and gains an axis": graph(
        "float[2,4,2] x",
        """m = ReduceMean<axes=[2]>(x)  d = Sub(x, m)  t = Transpose<perm=[1,0,2]>(d)  c = Clip(t, l, h)
        y = Unsqueeze(c, a)""",
        l=-1.0, h=1.0, a=[2],
    ),
    **{
        f"a norm that is written out behind {name}": graph(
            f"float[{shape}] x",
            f"""{nodes}  m = ReduceMean<axes={axes}>(t)  d = Sub(t, m)  p = Pow(d, k)
            v = ReduceMean<axes={axes}>(p)  y = Div(d, v)""",
            k=2.0,
        )
        for name, shape, axes, nodes in [
            ("DepthToSpace", "1,8,4,6", [3, 2], "t = DepthToSpace<blocksize=2>(x)"),
            ("a flat view", "3,4,3,5", [1, 0], "u = Transpose<perm=[0,2,3,1]>(x)  t = Flatten<axis=2>(u)"),
            (
                "a cropped pool that loses its batch",
                "1,4,6,2", [0, 1, 2],
                """a = AveragePool<kernel_shape=[3,3], pads=[2,1,1,0]>(x)  s = Constant<value_ints=[4,7,1]>()
                t = Reshape(a, s)""",
            ),
        ]
    },
    "a product of an expanded tensor that is cut and padded": graph(
        "float[2,6] x, float[7,5] z",
        "e = Expand(x, s)  c = Slice(e, a, b, a)  p = Pad(c, n)  y = MatMul(p, z)",
        s=[2, 1, 6], a=[0], b=[1], n=[2, 2, 0, 0, 2, 1],
    ),
    "an expanded number and a row": graph(
        "float[1,1] x, float[2] z", "e = Expand(x, s)  r = Reshape(z, q)  y = Add(e, r)", s=[4, 2], q=[1, 2]
    ),
    "a function of an expanded number, reshaped twice": graph(
        "float[1,1] x",
        """e = Expand(x, s)  f = Erf(e)  g = Reshape(f, a)  h = Reshape(g, b)  k = Gather(h, i)
        l = Flatten<axis=0>(k)  m = Flatten<axis=0>(f)  y = Concat<axis=1>(l, m)""",
        s=[3, 2], a=[1, 6, 1], b=[1, 1, 6], i=[0],
    ),
    "a batch of one, traded for a last axis": graph(
        "float[1,4,2] x, bool c",
        "e = Elu(x)  r = Reshape(e, s)  u = Tanh(r)  v = Abs(r)  y = Where(c, u, v)",
        s=[8, 1],
    ),
    "a batch of one, squeezed before the next axis is normalised": graph(
        "float[1,5,6] x",
        """r = Relu(x)  t = Squeeze(r)  m = ReduceMax<axes=[0]>(t)  d = Sub(t, m)  e = Exp(d)
        s = ReduceSum(e, n)  l = Log(s)  y = Sub(d, l)""",
        n=[0],
    ),
    "a Conv of values that gained an axis from their condition": graph(
        "bool[1,2,5] k, float[2,5] x", "t = Where(k, x, c)  y = Conv<group=2>(t, w, b)",
        c=normal(1, 5), w=normal(2, 1, 1), b=normal(2),
    ),
    "channels-last parts, the first from a ConvTranspose": graph(
        "float[2,5,5,4] x, float[2,2,10,10] z",
        """t = Transpose<perm=[0,3,1,2]>(x)  c = ConvTranspose<strides=[2,2]>(t, w)
        a = Transpose<perm=[0,2,3,1]>(c)  b = Transpose<perm=[0,2,3,1]>(z)  y = Concat<axis=3>(a, b)""",
        w=normal(4, 3, 2, 2),
    ),
    "a repeated part": graph(f"{MATRIX}, float[4,6] z", "r = Relu(x)  y = Concat<axis=0>(r, z, r)"),
}  # fmt: skip
REFUSED_OR_DECLINED = {
    **{
        f"a GRU of constants with the outputs {outputs}": graph(
            "float[1,1,2] x", f"{outputs} = GRU<hidden_size=2>(c, w, r)  y = Add(x, h)",
            c=normal(3, 1, 1), w=normal(1, 6, 1), r=normal(1, 6, 2),
        )
        for outputs in ('"", h', 'h, ""')
    },
    "an omitted input behind an omitted output": graph(
        "float[2,1,4] x", '"", h = GRU<hidden_size=2>(x, w, r)  y = Pad(h, pads, "", axes)',
        opset=19, w=normal(1, 6, 4), r=normal(1, 6, 2), pads=[1, 1], axes=[0],
    ),
    "Pad with an empty value": graph(IMAGE, 'y = Pad(x, p, "")', p=EDGES),
    "reflect Pad with a value": graph(IMAGE, 'y = Pad<mode="reflect">(x, p, v)', p=EDGES, v=0.0),
    "AveragePool with ceil_mode and unequal pads": graph(
        "float[1,2,4] x", "y = AveragePool<ceil_mode=1, kernel_shape=[2], pads=[0,1], strides=[3]>(x)"
    ),
    "AveragePool with a pad at one end": graph(
        "float[1,2,5] x", "y = AveragePool<kernel_shape=[2], pads=[0,1], strides=[3]>(x)"
    ),
    "output padding of zero before auto_pad": graph(
        IMAGE, 't = ConvTranspose<output_padding=[0,0]>(x, w)  y = Conv<auto_pad="SAME_UPPER">(t, w, b)',
        w=KERNEL, b=normal(2),
    ),
    "output padding of zero before pads": graph(
        IMAGE, "t = ConvTranspose<output_padding=[0,0]>(x, w)  y = Conv<pads=[1,1,1,1]>(t, w)", w=KERNEL
    ),
    "Conv with an empty bias": graph(IMAGE, 'y = Conv(x, w, "")', w=KERNEL),
    "ConvTranspose with auto_pad": graph(
        IMAGE, 'y = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, w)', w=KERNEL
    ),
    "Reshape to a scalar": graph("float[1,1] x", "r = Relu(x)  y = Reshape(r, s)", offset=9, s=np.int64([])),
    "If on data": graph(
        MATRIX,
        """m = ReduceMean<keepdims=0>(x)  c = Greater(m, zero)
        y = If(c) <then_branch = a () => (float[4,6] p) { p = Relu(x) },
                   else_branch = b () => (float[4,6] q) { q = Neg(x) }>""",
        zero=0.0,
    ),
    "Loop of constant length": graph(
        MATRIX,
        """y = Loop(n, "", x) <body = b (int64 i, bool c, float[4,6] v) => (bool d, float[4,6] u) {
            d = Identity(c)  u = Tanh(v) }>""",
        n=np.int64(12),
    ),
    "STFT": graph("float[1,64,1] x", "y = STFT(x, step, window)", step=np.int64(8), window=normal(16)),
    "Slice at a run-time offset": graph(
        "float[8,3] x, float[4] z",
        "a = ArgMax(z)  b = Add(a, n)  y = Slice(x, a, b, axes)", n=[3], axes=[0],
    ),
    "two RoiAligns on a square": graph(
        "float[1,3,4,4] x, float[2,4] z, float[2,4] other",
        "b = Add(z, box)  p = RoiAlign<output_height=2, output_width=2>(x, b, i)  c = Add(other, box)"
        "  q = RoiAlign<output_height=2, output_width=2>(x, c, i)  y = Sub(p, q)",
        18, scale=0.3, box=np.float32([0, 0, 3, 3]), i=[0, 0],
    ),
}  # fmt: skip
MENDED = WRONG_VALUES | FOR_SOME_VALUES | DO_NOT_COMPILE | REFUSED_OR_DECLINED
SOUND = {
    "Resize": graph(IMAGE, "y = Resize(x, , s)", s=TWICE),
    "Conv behind a Transpose": graph(
        "float[1,6,6,2] x", "t = Transpose<perm=[0,3,1,2]>(x)  y = Conv(t, w)", w=KERNEL
    ),
    "ConvTranspose": graph(IMAGE, "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w)", w=KERNEL),
    "a mean, taken off again": graph(MATRIX, "m = ReduceMean<axes=[1]>(x)  y = Sub(x, m)"),
    "ConvNeXt's last block and head": graph(
        "float[49,8] x, float[1,8,7,7] z",
        "a = Gemm(x, w, b)  r = Reshape(a, s)  t = Transpose<perm=[0,3,1,2]>(r)  k = Mul(t, g)  e = Add(k, z)"
        "  p = GlobalAveragePool(e)  q = Transpose<perm=[0,2,3,1]>(p)  y = LayerNormalization(q, b, b)",
        w=normal(8, 8),
        b=normal(8),
        s=[1, 7, 7, 8],
        g=normal(8, 1, 1),
    ),
    "zeros before a Conv": graph(IMAGE, "t = Pad(x, p)  y = Conv(t, w)", p=EDGES, w=KERNEL),
}
ONLY_FOUND = {
    "an RNN's clip": graph(
        "float[3,1,2] x", "y = RNN<hidden_size=2, clip=0.1>(x, w, w)", w=normal(1, 2, 2)
    ),
    "a returned scale, behind a comparison without a shape": graph(
        "float[5,3] x",
        "k = LessOrEqual(x, c)  f = Cast<to=1>(k)  q, y, z = DynamicQuantizeLinear(f)",
        opset=13, c=0.0,
    ),
    "a returned scale": graph("float[5,3] x", "q, y, z = DynamicQuantizeLinear(x)"),
}  # fmt: skip


def mended(folder, model, feed, **options):
    return optimize(
        folder, model, feed, **{"rewrite": True, "placement_gate": True, "target": TARGET} | options
    )


@pytest.mark.parametrize("name", MENDED)
def test_a_fault_is_real_and_found_and_removed(tmp_path, fault_of, name):
    model, feed = MENDED[name]
    assert fault_of(model, model, feed)
    audit = convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET)
    is_only_doubted = name in FOR_SOME_VALUES | DO_NOT_COMPILE
    assert not audit.passed or (is_only_doubted and any(each.code in DOUBTS for each in audit.warnings))
    result = mended(tmp_path, model, feed)
    assert result.passed, result.manifest["notes"]
    assert fault_of(result.model, model, feed) is None


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3)])
def test_a_vector_made_a_sequence_is_shielded(tmp_path, fault_of, op, gates):
    """The compiler fails on the original in some runs only, so that is not asserted."""
    weights = {"w": normal(1, 2 * gates, 1), "v": normal(1, 2 * gates, 2)}
    model, feed = graph(
        "float[1] x", f"r = Reshape(x, s)  y = {op}<hidden_size=2>(r, w, v)", s=[1, 1, 1], **weights
    )
    audit = convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET)
    assert [each.code for each in audit.warnings] == ["gpu-compile-may-fail"]
    result = mended(tmp_path, model, feed)
    assert result.passed and result.manifest["rewrites"] and fault_of(result.model, model, feed) is None


def test_groups_of_opset_18_get_the_rewrite_that_the_audit_promises(tmp_path, fault_of):
    """The audit only doubts this graph; onnx's inference refuses the operator's form of that opset."""
    model, feed = graph(
        "float[2,4,5,4,5] x", "n = ReduceLogSumExp(x, a)  y = GroupNormalization<num_groups=1>(n, s, s)",
        opset=19, a=[1, 0], s=normal(1),
    )  # fmt: skip
    audit = convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET)
    assert any(it.op == "GroupNormalization" and "optimize rewrites it" in it.fix for it in audit.warnings)
    result = mended(tmp_path, model, feed)
    assert result.passed and "GroupNormalization" in [it["op"] for it in result.manifest["rewrites"]["nodes"]]
    assert fault_of(result.model, model, feed) is None


def test_the_casts_of_fp16_are_kept_apart_from_a_models_own(tmp_path, fault_of):
    model, feed = graph("int8[2,3] n, float[2,2] x", "a = Cast<to=1>(n)  y = Concat<axis=1>(a, x)")
    feed["x"] = np.round(feed["x"])
    assert fault_of(model, model, feed) is None
    plain = mended(tmp_path, model, feed, fp16=True, rewrite=False)
    assert fault_of(plain.model, model, feed).step == "compiler"
    assert [each.code for each in plain.audit.warnings] == ["gpu-compile-may-fail"]
    result = mended(tmp_path, model, feed, fp16=True)
    assert (result.passed, result.precision, result.audit.warnings) == (True, "fp16", ())
    assert fault_of(result.model, model, feed) is None


CONSTANT = {
    "a quantized product": graph(
        "float[2,1,6] x",
        """q = QuantizeLinear(c, s, z)  p = QLinearMatMul(q, s, z, w, sw, zw, so, z)
        d = DequantizeLinear(p, so, z)  y = Add(x, d)""",
        c=normal(2, 1, 6), w=BYTES, **QUANTIZED,
    ),
    "what follows from padding alone": graph(
        "float[1] x", "t = Pad(x, p)  d = Sub(t, c)  y = MatMul(d, w)", p=[1, -1], c=0.8, w=normal(1, 4)
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CONSTANT)
def test_a_fault_that_the_runtime_would_fold_away_is_not_left_in_the_file(tmp_path, fault_of, name):
    model, feed = CONSTANT[name]
    result = mended(tmp_path, model, feed)
    assert result.passed and "is-constant" in [
        each["reason"] for each in result.manifest["rewrites"]["nodes"]
    ]
    assert fault_of(result.model, model, feed) is None


@pytest.mark.parametrize(("offset", "passes"), [(-14, False), (0, True), (100, True)])
def test_a_mish_that_is_left_as_it_is_fails_only_in_its_tail(tmp_path, fault_of, offset, passes):
    model, feed = graph(MATRIX, "s = Softplus(x)  t = Tanh(s)  y = Mul(x, t)", scale=0.5, offset=offset)
    assert (fault_of(model, model, feed) is None) == passes
    assert mended(tmp_path, model, feed, rewrite=False).passed == passes


def test_infinities_are_not_left_to_a_linear_resize(tmp_path, fault_of):
    model, feed = graph(
        MATRIX, 't = Add(x, mask)  y = Resize<mode="linear">(t, , s)',
        mask=np.float32([0, 0, 0, 0, -np.inf, -np.inf]), s=np.float32([0.5, 0.5]),
    )  # fmt: skip
    assert fault_of(model, model, feed).step == "values"
    assert not mended(tmp_path, model, feed, rewrite=False).passed
    result = mended(tmp_path, model, feed)
    assert result.passed and fault_of(result.model, model, feed) is None


def test_a_loop_is_unrolled_for_the_sake_of_a_rule_behind_it(tmp_path, fault_of):
    model, feed = graph(
        "float[8,3] x, float[4] z",
        """t = Loop(n, c, x) <body = b (int64 i, bool k, float[8,3] v) => (bool d, float[8,3] u) {
            d = Identity(k)  u = Tanh(v) }>
        a = ArgMax(z)  e = Add(a, three)  y = Slice(t, a, e, axes)""",
        n=np.int64(2), c=np.bool_(True), three=[3], axes=[0],
    )  # fmt: skip
    result = mended(tmp_path, model, feed)
    assert result.passed and fault_of(result.model, model, feed) is None


def test_no_doubt_that_the_casts_of_fp16_raise_is_left(tmp_path):
    model, feed = graph("float[1,4,1,8] x", "y = ReduceL1<keepdims=0>(x)")
    doubts = [
        [each.op for each in mended(tmp_path, model, feed, **options).audit.warnings if each.code in DOUBTS]
        for options in ({"rewrite": False}, {"fp16": True, "rewrite": False}, {"fp16": True})
    ]
    assert doubts == [[], ["ReduceL1"], []]


def test_an_output_is_not_quantized_with_its_transposed_copy(tmp_path, fault_of):
    text = """g (float[4,6] x) => (float[6,4] y, float[4,6] h) {
        h = Tanh(x)  t = Transpose<perm=[1,0]>(h)  q = QuantizeLinear(t, s, z)
        y = DequantizeLinear(q, s, z) }"""
    model, feed = build(text, s=0.05, z=np.uint8(120)), {"x": normal(4, 6)}
    assert fault_of(model, model, feed).step == "values"
    result = mended(tmp_path, model, feed)
    assert result.passed and fault_of(result.model, model, feed) is None


@pytest.mark.parametrize(
    "layer", ["r = Conv(d, w)", "c = ConvTranspose(d, w)  r = Relu(c)", "r = Gemm(d, w)"]
)
def test_float_weights_between_quantized_tensors_are_not_rounded(tmp_path, fault_of, layer):
    shape, weights = ([12, 6], normal(6, 6)) if "Gemm" in layer else ([1, 2, 6, 6], KERNEL)
    model, feed = graph(
        "uint8[72] x",
        f"""f = DequantizeLinear(x, s, z)  d = Reshape(f, shape)  {layer}
        q = QuantizeLinear(r, so, z)  y = Cast<to=1>(q)""",
        scale=25, offset=120, w=weights, shape=shape, s=0.05, so=0.07, z=np.uint8(120),
    )  # fmt: skip
    assert fault_of(model, model, feed).step == "values"
    plain = mended(tmp_path, model, feed, rewrite=False)
    assert "depends-on-values" in [each.code for each in plain.audit.warnings]
    result = mended(tmp_path, model, feed)
    assert result.passed and fault_of(result.model, model, feed) is None


@pytest.mark.parametrize("test", ["c = Cast<to=9>(r)", "t = Transpose(r)  c = Greater(t, zero)"])
def test_a_resized_mask_keeps_its_zeros(tmp_path, fault_of, test):
    model, _ = graph(
        IMAGE, f'r = Resize<mode="linear">(x, , , s)  {test}  y = Cast<to=1>(c)', s=[1, 2, 2, 2], zero=0.0
    )
    feed = {"x": np.float32(normal(1, 2, 6, 6) > 0)}
    assert fault_of(model, model, feed).step == "values"
    result = mended(tmp_path, model, feed)
    assert result.passed and fault_of(result.model, model, feed) is None


def test_two_quantizations_in_a_row_are_not_merged(tmp_path, fault_of):
    model, feed = graph(
        MATRIX,
        """q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        r = QuantizeLinear(d, t, u)  y = DequantizeLinear(r, t, u)""",
        s=0.05, z=np.int8(0), t=0.07, u=np.int8(5),
    )  # fmt: skip
    assert fault_of(model, model, feed).step == "values"
    plain = mended(tmp_path, model, feed, rewrite=False)
    assert "depends-on-values" in [each.code for each in plain.audit.warnings]
    result = mended(tmp_path, model, feed)
    assert result.passed and fault_of(result.model, model, feed) is None


@pytest.mark.parametrize(
    ("length", "step", "fits"), [(4, 1, True), (5, 1, False), (4, 2, True), (0, 1, False)]
)
def test_only_a_window_that_fits_its_tensor_is_promised_a_rewrite(tmp_path, length, step, fits):
    text = "g (float[2,4] x, int64[1] at) => (float[2,n] y) { e = Add(at, l)  y = Slice(x, at, e, a, s) }"
    model, feed = build(text, l=[length], a=[-1], s=[step]), {"x": normal(2, 4), "at": np.int64([0])}
    audit = convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET)
    assert any("optimize rewrites it" in each for each in audit.failures) == fits
    assert mended(tmp_path, model, feed).passed == fits


def test_an_infinite_scale_is_refused_and_no_rewrite_is_promised(tmp_path, fault_of):
    model, feed = graph(
        MATRIX,
        "e = Exp(x)  q = QuantizeLinear(e, s, z)  y = Cast<to=1>(q)",
        scale=1, offset=200, s=np.inf, z=np.int8(5),
    )  # fmt: skip
    assert fault_of(model, model, feed).step == "values"
    audit = convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET)
    (warning,) = audit.warnings
    assert not audit.passed and "not a finite number" in warning.detail and "optimize" not in warning.fix
    assert not mended(tmp_path, model, feed).passed


@pytest.mark.parametrize("shape", ["1", "3", "2,1"])
@pytest.mark.parametrize("idle", ["Identity(r)", "Dropout(r)", "Cast<to=1>(r)", "Slice(r, a, b, a)"])
def test_a_part_that_is_repeated_behind_an_idle_step_is_copied(tmp_path, fault_of, shape, idle):
    nodes = f"r = Tanh(x)  t = {idle}  y = Concat<axis=0>(r, t)"
    model, feed = graph(f"float[{shape}] x", nodes, a=[0], b=[2**63 - 1])
    result = mended(tmp_path, model, feed)
    assert result.passed and not result.audit.warnings and fault_of(result.model, model, feed) is None


DOUBTED_TOO = {
    "gained an axis": graph(
        "float[2,6,6] x", "a = Add(x, b)  m = Mul(a, n)  y = ConvTranspose(m, w)",
        b=normal(6), n=normal(1, 1, 1, 1), w=KERNEL,
    ),
    "then reduced": graph(
        "float[1,4,6,2] x", "t = Expand(x, s)  m = ReduceMean<axes=[0,2,3]>(t)  d = Sub(t, m)  y = Mul(d, k)",
        s=[2, 1, 6, 2], k=normal(2),
    ),
    "reversed sequences": graph(
        "float[3,17] x",
        "t = Transpose(x)  r = ReverseSequence<batch_axis=0, time_axis=1>(t, n)  y = Reshape(r, s)",
        n=np.arange(17) % 3 + 1, s=[51],
    ),
}  # fmt: skip


@pytest.mark.parametrize("cause", DOUBTED_TOO)
def test_a_doubt_about_a_node_does_not_hide_a_certain_failure(tmp_path, fault_of, cause):
    model, feed = DOUBTED_TOO[cause]
    assert fault_of(model, model, feed).step == "compiler"
    audit = convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET)
    assert not audit.passed and cause in audit.failures[0]


def test_an_idle_slice_that_only_the_runtime_takes_does_not_stay_in_the_file(tmp_path, fault_of):
    model, feed = graph(MATRIX, "r = Tanh(x)  t = Slice(r, a, b)  y = Neg(t)", a=[0], b=[2**63 - 1])
    assert fault_of(model, model, feed).step == "compiler"
    audit = convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET)
    assert audit.passed and [each.op for each in audit.nodes if each.fix] == ["Slice"]
    result = mended(tmp_path, model, feed)
    assert result.passed and fault_of(result.model, model, feed) is None


def test_a_rewrite_leaves_no_omitted_output_to_be_misread(tmp_path, fault_of):
    model, feed = graph(
        "float[6,4,2] x",
        '''"", h = RNN<hidden_size=2>(x, w, w, b, "")  g = RNN<hidden_size=2>(h, w, w, b, "", start)
        y = Selu(g)''',
        w=normal(1, 2, 2), b=normal(1, 4), start=normal(1, 4, 2),
    )  # fmt: skip
    result = mended(tmp_path, model, feed)
    assert result.passed and result.manifest["rewrites"] and fault_of(result.model, model, feed) is None


def test_a_pad_as_wide_as_the_window_is_kept_from_the_pool(tmp_path):
    model, feed = graph(IMAGE, "t = Pad(x, p)  y = AveragePool<kernel_shape=[2,1]>(t)", p=EDGES)
    python, path = computing_python(), save(model, tmp_path / "before.onnx")
    load = [python, "-c", "import onnxruntime as o, sys; o.InferenceSession(sys.argv[1], None, sys.argv[2:])"]
    refusal = subprocess.run([*load, path, "CPUExecutionProvider"], capture_output=True, text=True).stderr
    assert "Pad should be smaller than kernel" in refusal and not convert.audit(path, target=TARGET).passed
    result = mended(tmp_path, model, feed)
    assert result.passed and not subprocess.run([*load, result.model, "CPUExecutionProvider"]).returncode


def test_many_sequences_are_not_left_to_be_unrolled(tmp_path, fault_of):
    lengths = np.arange(540) % 5 + 1
    model, feed = graph("float[540,5] x", "y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)", n=lengths)
    result = mended(tmp_path, model, feed)
    assert result.passed and result.manifest["rewrites"] and fault_of(result.model, model, feed) is None


@pytest.mark.parametrize("name", FOR_SOME_VALUES)
def test_without_rewrites_the_samples_decide(tmp_path, name):
    model, feed = FOR_SOME_VALUES[name]
    large = mended(tmp_path, model, feed, rewrite=False)
    assert not large.passed and "value-out-of-range" in [each.code for each in large.audit.warnings]
    assert mended(tmp_path, model, {"x": feed["x"] / 100}, rewrite=False).passed


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_neighbour_is_left_alone(tmp_path, fault_of, name):
    model, feed = SOUND[name]
    result = mended(tmp_path, model, feed)
    assert (result.passed, result.manifest["rewrites"], fault_of(model, model, feed)) == (True, None, None)


@pytest.mark.parametrize("name", ONLY_FOUND)
def test_a_fault_without_a_rule_fails_and_promises_nothing(tmp_path, fault_of, name):
    model, feed = ONLY_FOUND[name]
    result = mended(tmp_path, model, feed)
    assert fault_of(model, model, feed)
    assert not result.passed and "convert optimize" not in result.audit.failures[0]


def test_a_thin_tensor_and_its_shared_cast_are_not_broadcast_for_one_kernel(tmp_path, fault_of):
    text = """g (float[1,5,3,1] x, float16[3,5,1,2] z) => (float[2,5,3,2] y, float[3,5,3,2] w) {
        h = Cast<to=10>(x)  a = Mul(h, z)  b = Tanh(a)  c = Cast<to=1>(b)  d = Mul(x, c)  e = Tanh(d)
        f = Cast<to=10>(e)  g = Max(h, f)  s = Sign(g)  w = Cast<to=1>(s)
        p, q = Split(s, n)  y = Cast<to=1>(p) }"""
    model, feed = build(text, n=[2, 1]), {"x": normal(1, 5, 3, 1), "z": np.float16(normal(3, 5, 1, 2))}
    assert fault_of(model, model, feed).step == "compiler"
    result = mended(tmp_path, model, feed)
    assert result.passed and fault_of(result.model, model, feed) is None


def test_sequences_of_an_unknown_count_are_optimized(tmp_path):
    text = """g (float[2,8,5] x, int64[1] start) => (float[?,?,?] y) {
        end = Add(start, four)  part = Slice(x, start, end, one)
        turned = ReverseSequence<batch_axis=0, time_axis=1>(part, lengths)  y = Reshape(turned, s) }"""
    constants = {"four": [4], "one": [1], "lengths": [2, 3], "s": [1, -1, 1]}
    model = build(text, **{name: np.array(each) for name, each in constants.items()})
    feed = {"x": normal(2, 8, 5), "start": np.array([3])}
    assert mended(tmp_path, model, feed, simplify=True, placement_gate=False).parity.passed


def test_a_spread_reduction_that_no_kernel_is_fused_with_is_only_doubted(tmp_path, fault_of):
    model, feed = graph(
        "float[4,4,6] x",
        "m = ReduceMax<axes=[2]>(x)  e = Expand(m, s)  y = Gather(e, i)",
        s=[2, 4, 4, 3],
        i=[1],
    )
    audit = convert.audit(save(model, tmp_path / "model.onnx"), target=TARGET)
    assert fault_of(model, model, feed) is None and audit.passed and audit.warnings


def test_a_model_that_is_called_wholly_fp32_computes_no_constant_in_fp16(tmp_path, fault_of):
    body = """g (int64 i, bool go, float[1,2] s) => (bool on, float[1,2] t) {
        p = Pow(s, two)  h = Tanh(p)  n = Cast<to=1>(i)  t = Add(h, n)  on = Identity(go) }"""
    model, feed = graph(
        "float[1,1] x",
        f"e = Pad(x, pads, low)  y = Loop<body={body}>(trips, yes, e)",
        pads=[0, -1, 0, 2], low=-np.inf, two=np.int64(2), trips=np.int64(4), yes=np.True_,
    )  # fmt: skip
    result = mended(tmp_path, model, feed, fp16=True)
    assert result.passed and result.precision == "fp32" and fault_of(result.model, model, feed) is None
