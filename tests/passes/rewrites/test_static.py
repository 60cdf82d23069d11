import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models import build, normal
from tests.passes.rewrites.harness import (
    assert_same,
    float_types,
    generators,
    single,
    sizes,
    sprinkled,
    why_left,
)


def untyped_outputs(model):
    for port in model.graph.output:
        port.ClearField("type")
    return model


@given(st.integers(0, 3).flatmap(sizes))
def test_size(shape):
    model = untyped_outputs(build("g (float x) => (int64 y) { n = Size(x)  y = Add(n, n) }"))
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", 1, shape))
    assert_same(model, {"x": np.zeros(shape, np.float32)}, nodes=["node_n"])


@given(
    generators,
    st.data(),
    st.integers(-3, 2),
    st.sampled_from([None, 2, 4, [1, 3, 2]]),
    st.sampled_from([0, 1]),
)
def test_sequences(generator, data, axis, split, keepdims):
    steps, constants = (
        [f"s0 = SplitToSequence<axis={axis}, keepdims={keepdims}>(x{', split' if split else ''})"],
        {},
    )
    for step in range(data.draw(st.integers(0, 3))):
        position = data.draw(st.none() | st.integers(-2, 1))
        at = "" if position is None else f", p{step}"
        constants |= {f"p{step}": position} if at else {}
        insert = f"m{step} = SequenceAt(s{step}, first)  s{step + 1} = SequenceInsert(s{step}, m{step}{at})"
        steps.append(data.draw(st.sampled_from([insert, f"s{step + 1} = SequenceErase(s{step}{at})"])))
    last, joined = f"s{len(steps) - 1}", data.draw(st.integers(-2, 1))
    reader = data.draw(
        st.sampled_from(
            [
                f"SequenceAt({last}, first)",
                f"SequenceAt({last}, end)",
                f"SequenceLength({last})",
                f"ConcatFromSequence<axis={joined}>({last})",
                f"ConcatFromSequence<axis={joined}, new_axis=1>({last})",
            ]
        )
    )
    model = build(
        f"g (float[6,6,6] x) => (float y) {{ {'  '.join(steps)}  y = {reader} }}",
        first=0, end=-1, **constants, **({"split": split} if split else {}),
    )  # fmt: skip
    readers = [node.name for node in model.graph.node if node.output[0][0] in "my"]
    assert_same(
        untyped_outputs(model), {"x": sprinkled(generator, normal(6, 6, 6))}, tolerance=0, nodes=readers
    )


def test_a_position_that_depends_on_the_data_is_left():
    model = build("g (float[4] x, int64 i) => (float[1] y) { s = SplitToSequence(x)  y = SequenceAt(s, i) }")
    assert why_left(model, node="node_y") == "its position depends on the data"


@given(st.integers(1, 3))
def test_a_branch_on_a_shape(rows):
    model = build(
        f"""g (float[{rows},4] x) => (float[{rows},4] y, float[{rows},4] z) {{
            shape = Shape(x)  first = Gather(shape, zero)  single = Equal(first, one)
            y, z = If(single) <
                then_branch = a () => (float[{rows},4] t, float[{rows},4] u) <float k = {{3}}> {{
                    t = Mul(x, k)  u = Identity(x) }},
                else_branch = b () => (float[{rows},4] e, float[{rows},4] f) {{ e = Neg(x)  f = Abs(e) }}
            > }}""",
        zero=0, one=1,
    )  # fmt: skip
    assert_same(model, {"x": normal(rows, 4)}, tolerance=0, nodes=["node_y"])


@given(generators, st.sampled_from(["Sin", "Cos", "Sqrt", "Tanh"]))
def test_float64_between_casts_is_narrowed(generator, op):
    model = build(
        f"g (float[32] x) => (float[32] y) {{ d = Cast<to=11>(x)  r = {op}(d)  y = Cast<to=1>(r) }}"
    )
    x = sprinkled(generator, generator.normal(size=32).astype(np.float32))
    assert_same(model, {"x": x}, nodes=["node_r"], reason="no-provider")


@pytest.mark.parametrize("ending", ["(double[4] y) { Y = Neg(r)", "(int64[4] y) { Y = Cast<to=7>(r)"])
def test_float64_that_is_needed_is_left(ending):
    model = build(f"g (float[4] x) => {ending.replace('Y', 'd = Cast<to=11>(x)  r = Sin(d)  y')} }}")
    assert "reaches an output or becomes an integer" in why_left(model, "no-provider", "node_r")


@given(
    generators,
    float_types,
    st.sampled_from(
        [
            ("Mish", 18, {}),
            ("Gelu", 20, {}),
            ("Gelu", 20, {"approximate": "tanh"}),
            ("Swish", 24, {"alpha": 2.0}),
        ]
    ),
)
def test_function_bodies(generator, dtype, form):
    op, opset, attributes = form
    x = sprinkled(generator, generator.normal(size=(3, 8)).astype(dtype), [np.nan, 0])
    assert_same(*single(op, {"x": x}, opset, **attributes))
