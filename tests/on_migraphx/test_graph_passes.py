"""Graphs that MIGraphX's parser reads rightly, and its GPU compiler then turns into other arithmetic."""

import numpy as np
import pytest

import convert
from convert.targets.reasons import DOUBTS
from tests.amd.oracle import Oracle
from tests.amd.real_migraphx import TARGET
from tests.models import normal, run_plainly, save
from tests.on_migraphx.test_faults import MATRIX, graph, mended


def picks(below, *shape):
    return np.random.default_rng(0).integers(1, below, shape)


def weights(*shapes):
    """Under the names u, v, w and k. No two are equal."""
    return {
        name: normal(*shape, seed=7 + at)
        for at, (name, shape) in enumerate(zip("uvwk", shapes, strict=False))
    }


PICTURES, CUBE = "float[1,4,6,6] x, float[1,4,6,6] z", "float[4,4,4] x"
HALVES, LAYERS = "a, b = Split<axis=1>(x)  c, d = Split<axis=1>(z)", "a = MatMul(x, u)  b = MatMul(x, v)"
ELEMENTS, PARTS = "y = GatherElements<axis=1>(x, i)", "float[4,6] x, float[4,6] z"
EXPANDED_CHANNELS = {"s": [2, 3, 3, 4], **weights((3,), (3,), (3,)), "k": np.float32([0.5, 1, 2])}
CHANGED = {
    "two Casts around a mean of one element": graph(
        "float[4,1] x", "a = Cast<to=6>(x)  m = ReduceMean<axes=[1]>(a)  y = Cast<to=1>(m)"
    ),
    "GatherElements that keeps the shape": graph(MATRIX, ELEMENTS, i=picks(6, 4, 6)),
    "GatherElements by a large table": graph("float[90,80] x", ELEMENTS, i=picks(80, 90, 80)),
    "GatherElements that repeats its picks": graph(MATRIX, ELEMENTS, i=picks(6, 4, 6).repeat(2, 1)),
    "GatherElements that restores a shape": graph(
        MATRIX, "r = Reshape(x, s)  y = GatherElements<axis=1>(r, i)", s=[12, 2], i=picks(2, 4, 6)
    ),
    "GatherElements behind a reshape that is not merged": graph(
        MATRIX, "r = Reshape(x, s)  y = GatherElements<axis=1>(r, i)", s=[6, 4], i=picks(4, 6, 4)
    ),
    "a shuffle of the flattened tensor": graph(
        MATRIX, "r = Reshape(x, s)  y = Gather(r, i)", s=[-1], i=picks(24, 4, 6)
    ),
    "GatherElements of two joined tensors": graph(
        PARTS, "c = Concat<axis=0>(x, z)  y = GatherElements(c, i)", i=picks(8, 4, 6)
    ),
    "columns of two stacked vectors": graph(
        "float[4] x, float[4] z",
        "c = Concat<axis=0>(x, z)  r = Reshape(c, s)  y = Gather<axis=1>(r, i)", s=[2, 4], i=picks(4, 4),
    ),
    "a grouped convolution that is added to itself": graph(
        "float[1,4,5,4] x", "a = Conv<group=4>(x, u)  y = Add(a, a)", **weights((8, 1, 3, 3))
    ),
    "a sum of depthwise convolutions": graph(
        PICTURES, "a = Conv<group=4>(x, u)  b = Conv<group=4>(z, v)  y = Add(a, b)",
        **weights((4, 1, 3, 3), (4, 1, 3, 3)),
    ),
    "two grouped branches with biases": graph(
        "float[1,4,6,6] x", "a = Conv<group=2>(x, u, w)  b = Conv<group=2>(x, v, k)  y = Add(a, b)",
        **weights((4, 2, 3, 3), (4, 2, 3, 3), (4,), (4,)),
    ),
    "interleaved halves": graph(PARTS, f"{HALVES}  y = Concat<axis=1>(a, c, b, d)"),
    "a foreign slice between halves": graph(
        PARTS,
        "a = Slice(x, n, h, e)  b = Slice(x, h, m, e)  c = Slice(z, h, m, e)  y = Concat<axis=1>(a, c, b)",
        n=[0], h=[3], m=[6], e=[-1],
    ),
    "two products with the input of two layers": graph(
        "float[3,4] x, float[2,3] p, float[2,3] q",
        f"{LAYERS}  c = MatMul(p, x)  d = MatMul(q, x)  y = Concat<axis=0>(a, b, c, d)",
        **weights((4, 4), (4, 4)),
    ),
    "a product with reshaped columns": graph(
        "float[4,3,2] x", "r = Reshape(x, s)  y = MatMul(u, r)", s=[2, 3, 4], **weights((5, 3))
    ),
    "two expanded axes of a cube": graph(
        "float[4,1,1] x, float[1,4,1] z", "a = Expand(x, s)  b = Expand(z, s)  y = Add(a, b)", s=[4, 4, 4]
    ),
    "an Expand that a BatchNormalization reads": graph(
        "float[1,3,1,4] x", "a = Expand(x, s)  y = BatchNormalization(a, u, v, w, k)", **EXPANDED_CHANNELS
    ),
    "an Expand that a sum widens further": graph(
        "float[1,1,2] x", "a = Expand(x, s)  y = Add(a, u)", s=[1, 2, 2], **weights((2, 1, 1))
    ),
    "two constants along a cube's first axes": graph(
        CUBE, "a = Add(x, u)  y = Add(a, v)", **weights((4, 1, 1), (1, 4, 1))
    ),
}  # fmt: skip
SHUFFLED = "r = Reshape(a, s)  d = Transpose<perm=[0,2,1]>(r)"
WINDOWS = {"i": [0], "j": [1], "k": [4], "m": [5], "e": [1]}
MASKED = "p = Gemm(x, u, v)  c = Greater(x, least)  m = Cast<to=1>(c)"
HIDDEN = "h = Mul(d, k)  s = Add(p, h)  y = Softmax(s)"
MASK_NUMBERS = {"one": 1.0, "least": -1.0, **weights((6, 6), (6,))}
DOUBTED = {
    # In the first two, the same node may also fail to compile.
    "an Expand that reaches a BatchNormalization": graph(
        "float[1,3,1,4] x",
        "a = Expand(x, s)  b = Relu(a)  y = BatchNormalization(b, u, v, w, k)",
        **EXPANDED_CHANNELS,
    ),
    "a minimum of scalars that gains an axis": graph(
        "float x", "t = Min(x, x)  u = Unsqueeze(t, a)  y = Add(u, u)", a=[-1]
    ),
    "a mean of a tensor and itself before a Transpose of split axes": graph(
        "float[2,12,4] x",
        "b = Mean(x, x)  r = Reshape(b, s)  t = Transpose<perm=[0,2,1,3]>(r)  y = Where(m, k, t)",
        s=[2, 3, 4, 4],
        m=normal(2, 4, 3, 4) > 0,
        k=normal(4, 3, 4),
    ),
    "a tensor that one step reads twice before a shuffle": graph(
        "float[2,12,2,2] x",
        "a = Relu(x)  b = Add(a, a)  d = DepthToSpace<blocksize=2>(b)  y = Where(m, k, d)",
        m=normal(2, 3, 4, 4) > 0,
        k=normal(3, 4, 4),
    ),
    "a scalar that gains an axis between elementwise steps": graph(
        "float x", "t = Sin(x)  u = Unsqueeze(t, a)  y = Add(u, c)", a=[0], c=np.float32(1.5)
    ),
    "a factor behind weights that are shared along a middle axis": graph(
        "float[2,2,3,6,4] x", "p = MatMul(u, x)  y = Mul(p, v)", **weights((2, 1, 3, 4, 6), (1, 1, 1, 4, 1))
    ),
    "a mask less one, scaled and added to a layer": graph(
        MATRIX, f"{MASKED}  d = Sub(m, one)  {HIDDEN}", k=1e9, **MASK_NUMBERS
    ),
    "overlapping windows of a transposed tensor": graph(
        "float[8,3] x",
        "t = Transpose(x)  a = Slice(t, i, k, e)  b = Slice(t, j, m, e)  y = Sub(a, b)", **WINDOWS
    ),
    "overlapping windows that are transposed": graph(
        "float[3,8,2] x",
        """a = Slice(x, i, k, e)  b = Slice(x, j, m, e)  c = Transpose(a)  d = Transpose(b)  f = Softmax(d)
        y = Sub(c, f)""",
        **WINDOWS,
    ),
    "even and odd elements of a transposed tensor": graph(
        "float[8,3] x",
        "t = Transpose(x)  a = Slice(t, i, k, e, s)  b = Slice(t, j, m, e, s)  y = Sub(a, b)",
        s=[2], **WINDOWS,
    ),
    "two coordinates that are flattened": graph(
        "float[8,4,2] x",
        "a, b = Split<axis=2>(x)  c = Flatten(a)  d = Flatten(b)  e = Relu(c)  f = Tanh(d)  y = Sub(e, f)",
    ),
    "picks from two coordinates": graph(
        "float[8,4,2] x",
        "a, b = Split<axis=2>(x)  c = GatherElements(a, i)  d = GatherElements(b, i)  y = Sub(c, d)",
        i=picks(8, 3, 4, 1),
    ),
    "split and transposed axes before a SiLU": graph(
        "float[2,12] x", f"a = Relu(x)  {SHUFFLED}  e = Sigmoid(d)  y = Mul(d, e)", s=[2, 3, 4]
    ),
    "the same, of a tensor that a product reads too": graph(
        "float[2,12] x",
        f"a = Relu(x)  {SHUFFLED}  e = Tanh(d)  f = Flatten(e)  p = MatMul(a, u)  y = Add(f, p)",
        s=[2, 3, 4], **weights((12, 12)),
    ),
    "a factor along the first of two equal batch axes": graph(
        "float[3,3,4,2] x", "a = Mul(x, u)  y = MatMul(a, v)", **weights((3, 1, 1, 1), (2, 5))
    ),
    "a pixel shuffle before a HardSwish": graph(
        "float[1,8,2,2] x", "a = Relu(x)  d = DepthToSpace<blocksize=2>(a)  y = HardSwish(d)"
    ),
    "a bias and a scale around split and transposed axes": graph(
        "float[6,2] x", "a = Add(x, u)  r = Reshape(a, s)  d = Transpose<perm=[2,0,1]>(r)  y = Mul(d, v)",
        s=[2, 3, 2], **weights((2,), (3,)),
    ),
    "an integer sum between two Casts, before a product": graph(
        MATRIX, "a = Abs(x)  b = Cast<to=6>(a)  c = Add(b, n)  d = Cast<to=1>(c)  y = MatMul(d, u)",
        n=np.int32(7), **weights((6, 3)),
    ),
    "a linear Resize along the first axis": graph(
        "float[2,1] x", 'y = Resize<mode="linear", coordinate_transformation_mode="asymmetric">(x, , s)',
        s=np.float32([0.7, 2]),
    ),
    "a nearest Resize that scales an axis and keeps its size": graph(
        MATRIX, 'y = Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(x, , s)',
        s=np.float32([1.2, 2]),
    ),
    "a large table behind a reshape": graph(
        "float[4,4,4,4] x",
        "r = Reshape(x, s)  y = GatherElements<axis=1>(r, i)", s=[16, 2, 4, 2], i=picks(2, 16, 2, 4, 2),
    ),
    "interleaved layers": graph(
        PARTS, f"{LAYERS}  c = MatMul(z, u)  d = MatMul(z, v)  y = Concat<axis=1>(a, c, b, d)",
        **weights((6, 3), (6, 3)),
    ),
    "a scaled sum along a cube's first axes": graph(
        CUBE, "a = Add(x, u)  y = Mul(a, v)", **weights((4, 1, 1), (1, 4, 1))
    ),
    "a bias and an embedding": graph(
        "float[4,3,4,3] x, float[4,3] z", "e = Unsqueeze(z, s)  a = Conv(x, u, v)  y = Add(a, e)",
        s=[2, 3], **weights((3, 3, 1, 1), (3,)),
    ),
    "a row and a column in two sums": graph(
        "float[4,4] x, float[4,4] z, float[4] p, float[4] q",
        "r = Unsqueeze(p, n)  c = Unsqueeze(q, e)  a = Add(x, r)  b = Add(z, c)  y = Add(a, b)", n=[0], e=[1],
    ),
}  # fmt: skip
DO_NOT_COMPILE = {
    "strided convolutions of two sizes": graph(
        "float[1,4,7,7] x, float[1,4,8,8] z",
        "a = Conv<strides=[2,2]>(x, u)  b = Conv<strides=[2,2]>(z, v)  y = Add(a, b)",
        **weights(*[(4, 4, 1, 1)] * 2),
    ),
    "volumes with two strides": graph(
        "float[1,2,6,6,6] x, float[1,2,3,3,3] z",
        "a = Conv<strides=[2,2,2]>(x, u)  b = Conv(z, v)  y = Add(a, b)", **weights(*[(2, 2, 1, 1, 1)] * 2),
    ),
    "linear attention without a query layer": graph(
        "float[3,4] x", f"{LAYERS}  t = Transpose(a)  p = MatMul(t, b)  y = MatMul(x, p)",
        **weights((4, 4), (4, 4)),
    ),
    "a product of two reshaped tensors": graph(
        "float[2,3,4] x, float[2,4,5] z", "a = Reshape(x, s)  b = Reshape(z, t)  y = MatMul(a, b)",
        s=[6, 4], t=[4, 10],
    ),
    "concatenated Expands": graph(
        "float[1,3] x, float[1,3] z", "a = Expand(x, s)  b = Expand(z, s)  y = Concat<axis=2>(a, b)",
        s=[2, 4, 3],
    ),
}  # fmt: skip
ON_SAMPLES = {
    "LayerNormalization": graph(MATRIX, "y = LayerNormalization(x, u)", offset=400, **weights((6,))),
    "InstanceNormalization": graph(
        "float[2,4,16] x", "y = InstanceNormalization(x, u, v)", offset=200, **weights((4,), (4,))
    ),
    "a written-out variance": graph(
        MATRIX,
        "m = ReduceMean<axes=[1]>(x)  d = Sub(x, m)  s = Mul(d, d)  y = ReduceMean<axes=[1]>(s)", offset=500,
    ),
    "a variance that overflows": graph(
        MATRIX,
        "m = ReduceMean<axes=[1]>(x)  d = Sub(x, m)  s = Mul(d, d)  y = ReduceMean<axes=[1]>(s)",
        scale=np.float32([[1e29], [1], [1], [1]]),
    ),
    "integers that wrap round": graph("int32[4,6] x", "a = Cast<to=2>(x)  y = Cast<to=1>(a)", scale=300),
}  # fmt: skip
KEPT = {
    "one less a mask, scaled and added to a layer": graph(
        MATRIX, f"{MASKED}  d = Sub(one, m)  {HIDDEN}", k=-1e9, **MASK_NUMBERS
    ),
    "halves of a transposed tensor": graph(
        "float[8,3] x", "t = Transpose(x)  a, b = Split<axis=1>(t)  y = Sub(a, b)"
    ),
    "halves that are flattened": graph(
        CUBE,
        "a, b = Split<axis=2>(x)  c = Flatten(a)  d = Flatten(b)  e = Relu(c)  f = Tanh(d)  y = Sub(e, f)",
    ),
    "heads that are scaled": graph(
        "float[2,12] x", f"a = Add(x, u)  {SHUFFLED}  y = Mul(d, k)", s=[2, 3, 4], k=0.3, **weights((12,))
    ),
    "a sum of plain convolutions": graph(
        PICTURES, "a = Conv(x, u)  b = Conv(z, v)  y = Add(a, b)", **weights(*[(4, 4, 3, 3)] * 2)
    ),
    "halves side by side": graph(PARTS, f"{HALVES}  y = Concat<axis=1>(a, b, c, d)"),
    "halves along another axis": graph(PARTS, f"{HALVES}  y = Concat<axis=0>(a, c, b, d)"),
    "a product with another input": graph(
        "float[3,4] x, float[4,4] z",
        f"{LAYERS}  c = MatMul(x, z)  y = Concat<axis=0>(a, b, c)",
        **weights((4, 4), (4, 4)),
    ),
    "a product with a reshaped batch": graph(
        "float[2,3,4,5] x", "r = Reshape(x, s)  y = MatMul(u, r)", s=[6, 4, 5], **weights((5, 4))
    ),
    "two constants along a cube's last axes": graph(
        CUBE, "a = Add(x, u)  y = Add(a, v)", **weights((4, 1), (4,))
    ),
    "fewer elements": graph(MATRIX, ELEMENTS, i=picks(6, 4, 5)),
    "more elements, not in blocks": graph(MATRIX, ELEMENTS, i=picks(6, 4, 12)),
    "elements of a vector": graph("float[4] x", "y = GatherElements(x, i)", i=picks(4, 4)),
    "rows by a table": graph(MATRIX, "y = Gather(x, i)", i=picks(4, 4, 6)),
}


def assert_found_and_avoided(tmp_path, fault_of, model, feed, *, is_doubted):
    audit = convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET)
    assert audit.passed == is_doubted and audit.warnings
    assert not is_doubted or any(each.code == "may-be-miscompiled" for each in audit.warnings)
    result = mended(tmp_path, model, feed)
    assert result.passed and not result.audit.warnings and fault_of(result.model, model, feed) is None


def assert_shown_by_the_samples(tmp_path, fault_of, model, feed):
    assert fault_of(model, model, feed).step == "passes"
    plain = mended(tmp_path, model, feed, rewrite=False)
    assert not plain.passed and [each.code for each in plain.audit.warnings] == ["value-out-of-range"]
    result = mended(tmp_path, model, feed)
    assert result.passed and fault_of(result.model, model, feed) is None


def assert_left_alone(tmp_path, fault_of, model, feed):
    audit = convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET)
    assert audit.passed and not audit.warnings and fault_of(model, model, feed) is None


@pytest.mark.parametrize("name", CHANGED | DOUBTED | DO_NOT_COMPILE)
def test_a_change_is_real_and_found_and_avoided(tmp_path, fault_of, name):
    model, feed = (CHANGED | DOUBTED | DO_NOT_COMPILE)[name]
    assert fault_of(model, model, feed).step == ("compiler" if name in DO_NOT_COMPILE else "passes")
    assert_found_and_avoided(tmp_path, fault_of, model, feed, is_doubted=name in DOUBTED)


@pytest.mark.parametrize("name", ON_SAMPLES)
def test_a_shortcut_is_avoided_only_if_the_samples_show_its_harm(tmp_path, fault_of, name):
    model, feed = ON_SAMPLES[name]
    assert_shown_by_the_samples(tmp_path, fault_of, model, feed)
    tame = {"x": np.abs(normal(*feed["x"].shape, scale=9)).astype(feed["x"].dtype)}
    result = mended(tmp_path, model, tame)
    assert result.passed and not result.manifest["rewrites"] and fault_of(result.model, model, tame) is None


@pytest.mark.parametrize("name", KEPT)
def test_a_graph_that_is_left_alone_gets_no_finding(tmp_path, fault_of, name):
    model, feed = KEPT[name]
    assert_left_alone(tmp_path, fault_of, model, feed)


@pytest.mark.parametrize(
    "nodes",
    [
        """a = Slice(x, n, h)  b = Slice(x, h, m)  c = ReduceMax<axes=[1]>(a)  d = ReduceMax<axes=[1]>(b)
        y = Add(c, d)""",
        "a = Tanh(x)  b = Slice(a, n, m, e)  y = Concat<axis=1>(b, x, a)",
    ],
    ids=["reduced blocks", "a part that is repeated behind an idle Slice"],
)
def test_slices_that_the_compiler_sees_through_are_copied(tmp_path, fault_of, nodes):
    model, feed = graph("float[4,4] x", nodes, n=[0, 0], h=[2, 2], m=[4, 4], e=[-2, -1])
    assert fault_of(model, model, feed).step == "compiler"
    assert convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET).warnings
    result = mended(tmp_path, model, feed)
    assert result.passed and fault_of(result.model, model, feed) is None


def test_a_later_release_gathers_rightly(tmp_path):
    model, _ = CHANGED["GatherElements that keeps the shape"]
    assert convert.audit(save(model, tmp_path / "before.onnx"), target="rocm-7.14").passed


def test_a_gather_that_becomes_a_broadcast_compiles_before_a_reduction(tmp_path, fault_of):
    model, feed = graph(
        "float[2,1] x",
        "e = Expand(x, s)  t = GatherElements<axis=1>(e, i)  u = Unsqueeze(t, a)  y = Softmax<axis=1>(u)",
        s=[2, 4], i=picks(4, 2, 4), a=[0],
    )  # fmt: skip
    assert fault_of(model, model, feed).step == "compiler"
    result = mended(tmp_path, model, feed)
    assert result.passed and fault_of(result.model, model, feed) is None


@pytest.mark.parametrize("step", ["MatMul(x, w)", "Mul(x, w)"])
def test_a_relu_that_was_folded_into_a_quantization_is_kept(tmp_path, step):
    model, feed = graph(
        "float[6,6] x",
        f"t = {step}  q = QuantizeLinear(t, s, z)  y = DequantizeLinear(q, s, z)",
        w=normal(6, 6, seed=1), s=0.05, z=np.uint8(0),
    )  # fmt: skip
    audit = convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET)
    assert any("ReLU" in each.detail and (each.code in DOUBTS) == audit.passed for each in audit.warnings)
    result, oracle = mended(tmp_path, model, feed), Oracle(skipped_passes=())
    # The GPU still does not round, which is worth half a step.
    faults = [oracle.fault(each, [feed], [run_plainly(model, feed)], 0.01) for each in (model, result.model)]
    oracle.close()
    assert faults[0].step == "passes" and (result.passed, faults[1]) == (True, None)
