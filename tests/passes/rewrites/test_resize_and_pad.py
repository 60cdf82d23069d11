import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.passes.rewrites.harness import (
    assert_same,
    by_the_standard,
    expected,
    float_types,
    generators,
    rewritten,
    single,
    sizes,
    sprinkled,
    why_left,
)

TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
flags = st.sampled_from([0, 1])


@settings(max_examples=3 * settings.default.max_examples)
@given(
    generators,
    st.data(),
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(TRANSFORMS),
    float_types,
)
def test_resize(generator, data, mode, transform, dtype):
    shape = data.draw(sizes(2, high=2)) + data.draw(sizes(2, 2, 14))
    axes = data.draw(st.sampled_from([None, [2, 3], [3, 2], [-1]]))
    count = len(axes or [2, 3])
    attributes = {"mode": mode, "coordinate_transformation_mode": transform, "axes": axes}
    inputs = {"x": generator.normal(size=shape).astype(dtype), "ROI": None, "SCALES": None, "SIZES": None}
    if data.draw(st.booleans()):
        inputs["SIZES"] = np.array(([] if axes else shape[:2]) + data.draw(sizes(count, high=20)))
        policies = ["stretch", "not_larger", "not_smaller"] if axes else [None]
        attributes["keep_aspect_ratio_policy"] = data.draw(st.sampled_from(policies))
    else:
        inexact = [] if transform == "tf_crop_and_resize" else [0.6, 2.3]
        scales = generator.choice([0.5, 0.75, 1, 1.5, 2, 3, *inexact], count)
        inputs["SCALES"] = np.array([*([] if axes else [1, 1]), *scales], np.float32)
    if transform == "tf_crop_and_resize":
        starts, ends = generator.uniform(-0.2, 0.4, count), generator.uniform(0.6, 1.2, count)
        inputs["ROI"] = np.array([*starts, *ends] if axes else [0, 0, *starts, 1, 1, *ends], np.float32)
        attributes["extrapolation_value"] = 7.0
    if mode == "nearest":
        attributes["nearest_mode"] = data.draw(st.sampled_from([None, "round_prefer_ceil", "floor", "ceil"]))
        if transform != "tf_crop_and_resize":  # the evaluator below clips infinities
            inputs["x"] = sprinkled(generator, inputs["x"])
    else:
        attributes["antialias"] = data.draw(flags)
        attributes["exclude_outside"] = data.draw(flags) if mode == "cubic" or attributes["antialias"] else 0
        attributes["cubic_coeff_a"] = data.draw(st.sampled_from([None, -0.5]))
    model, feed = single("Resize", inputs, 19, **attributes)
    # The runtime skips a negative axis under a policy, and does not crop an axis that keeps its size.
    want = expected(*single("Resize", inputs, 19, **attributes | {"axes": [3] if axes == [-1] else axes}))
    if transform == "tf_crop_and_resize" and (np.array(want[0].shape[2:]) == shape[2:]).any():
        want = by_the_standard(model, feed)
    assert_same(model, feed, want, cheap=data.draw(st.booleans()))


@given(generators, st.sampled_from([("Upsample", 9), ("Resize", 10)]), st.sampled_from(["nearest", "linear"]))
def test_resizing_before_opset_11(generator, form, mode):
    scales = np.array([1, 1, *generator.choice([0.6, 1, 1.5, 2, 2.3], 2)], np.float32)
    x = generator.normal(size=(1, 2, 5, 6)).astype(np.float32)
    for cheap in (False, True):
        assert_same(*single(form[0], {"x": x, "SCALES": scales}, form[1], mode=mode), cheap=cheap)


@pytest.mark.parametrize(("mode", "reached"), [("linear", 4), ("cubic", 8)])
def test_a_nan_spreads_only_as_far_as_the_filter_reaches(mode, reached):
    x = np.ones((1, 1, 12, 12), np.float32)
    x[..., 6, 6] = np.nan
    (y,) = rewritten(*single("Resize", {"x": x, "ROI": None, "SCALES": np.float32([1, 1, 2, 2])}, mode=mode))
    assert np.isnan(y).sum() == reached**2


def test_scales_that_depend_on_the_data_are_left():
    inputs = {"x": np.ones((1, 1, 4, 4), np.float32), "ROI": None, "scales": np.ones(4, np.float32)}
    assert why_left(single("Resize", inputs, mode="cubic")[0]) == "its scale depends on the data"


@given(
    generators,
    st.data(),
    st.sampled_from(["edge", "wrap", "reflect", "constant"]),
    float_types | st.just(np.int64),
)
def test_pad(generator, data, mode, dtype):
    shape = data.draw(st.integers(1, 4).flatmap(lambda rank: sizes(rank, 3, 5)))
    axes = generator.permutation(len(shape))[: data.draw(st.integers(1, len(shape)))] - data.draw(
        flags
    ) * len(shape)
    axes = axes if mode == "constant" or data.draw(st.booleans()) else None
    x = generator.normal(size=shape) * 9
    inputs = {
        "x": (x if dtype is np.int64 else sprinkled(generator, x)).astype(dtype),
        "PADS": np.array(
            data.draw(sizes(2 * len(shape if axes is None else axes), -1, 2 if mode == "reflect" else 7))
        ),
        "FILL": np.array(3, dtype) if mode == "constant" and dtype is not np.float16 else None,
        "AXES": axes,
    }
    assert_same(*single("Pad", inputs, 19, mode=mode), tolerance=0)
