import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models import build
from tests.passes.rewrites.harness import (
    assert_same,
    float_types,
    generators,
    single,
    sizes,
    sprinkled,
    why_left,
)

flags = st.sampled_from([None, 0, 1])
shapes = st.integers(0, 3).flatmap(sizes)


def extremes(generator, shape, dtype):
    info = np.finfo(dtype)
    values = [np.nan, np.inf, -np.inf, 0, 1, -1, info.max, info.min, info.smallest_subnormal]
    return sprinkled(generator, np.asarray(generator.normal(size=shape), dtype), np.array(values, dtype), 0.7)


@given(
    generators, shapes, st.sampled_from([np.float16, np.float32, np.float64]), st.sampled_from([9, 13, 20])
)
def test_is_nan(generator, shape, dtype, opset):
    x = extremes(generator, shape, dtype)
    assert_same(*single("IsNaN", {"x": x}, opset))


@given(generators, shapes, st.sampled_from([np.float16, np.float32, np.float64]), flags, flags)
def test_is_inf(generator, shape, dtype, positive, negative):
    x = extremes(generator, shape, dtype)
    assert_same(*single("IsInf", {"x": x}, 20, detect_positive=positive, detect_negative=negative))


@given(
    generators,
    shapes,
    float_types | st.just(np.int32),
    st.sampled_from([None, 0.25, 1.5]),
    st.sampled_from([None, 0.0, 2.0]),
)
def test_shrink(generator, shape, dtype, bias, lambd):
    x = np.asarray(generator.integers(-12, 12, shape) / 4, dtype)
    x = x if dtype is np.int32 else sprinkled(generator, x, share=0.2)
    assert_same(*single("Shrink", {"x": x}, bias=bias, lambd=lambd), tolerance=0)


@given(generators, st.sampled_from(["And", "Or", "Xor"]), st.sampled_from([2, 3, 6, 7]), st.booleans())
def test_bitwise_operators_on_masks(generator, op, dtype, constant):
    other = "fixed" if constant else "b"
    model = build(
        f"""g (bool[3,4] a, bool[4] b) => (float[3,4] y) {{
            wide = Cast<to={dtype}>(a)  left = Identity(wide)  right = Cast<to={dtype}>({other})
            bits = Bitwise{op}(left, right)  y = Cast<to=1>(bits) }}""",
        opset=18,
        fixed=generator.integers(0, 2, 4),
    )
    feed = {"a": generator.random((3, 4)) < 0.5, "b": generator.random(4) < 0.5}
    assert_same(model, feed, tolerance=0, nodes=["node_bits"])


@given(generators, st.sampled_from([np.int32, np.int64]))
def test_a_mask_and_any_integer(generator, dtype):
    x = generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 16, dtype)
    assert_same(*single("BitwiseAnd", {"x": x, "MASK": generator.integers(0, 2, 16, dtype)}, 18))


@given(generators, st.sampled_from([np.int8, np.uint8, np.int32, np.int64]))
def test_bitwise_not(generator, dtype):
    x = generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 16, dtype, endpoint=True)
    assert_same(*single("BitwiseNot", {"x": x}, 18))


@pytest.mark.parametrize(("op", "other"), [("BitwiseOr", [1, 0]), ("BitwiseAnd", [2, 1])])
def test_integers_that_may_be_no_masks_are_left(op, other):
    model, _ = single(op, {"x": np.array([0, 1]), "OTHER": np.array(other)}, 18)
    assert "other values than 0 and 1" in why_left(model)


@given(generators, st.data(), st.sampled_from(["ArgMax", "ArgMin"]), flags, float_types | st.just(np.int32))
def test_the_last_extreme(generator, data, op, keepdims, dtype):
    shape = data.draw(st.integers(1, 3).flatmap(sizes))
    x = generator.integers(0, 3, shape).astype(dtype)
    x = x if dtype is np.int32 else sprinkled(generator, x, [np.inf, -np.inf], 0.2)
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    assert_same(*single(op, {"x": x}, axis=axis, keepdims=keepdims, select_last_index=1))


@given(generators, st.data(), st.sampled_from([11, 13]), float_types)
def test_hardmax(generator, data, opset, dtype):
    shape = data.draw(st.integers(2, 4).flatmap(sizes))
    x = sprinkled(generator, generator.integers(0, 3, shape).astype(dtype), [np.inf, -np.inf], 0.2)
    axis = data.draw(st.none() | st.integers(-len(shape), len(shape) - 1))
    assert_same(*single("Hardmax", {"x": x}, opset, axis=axis), tolerance=0)
