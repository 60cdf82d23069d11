import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.passes.rewrites.harness import (
    assert_same,
    float_types,
    generators,
    rewritten,
    single,
    sizes,
    sprinkled,
    why_left,
)

flags = st.sampled_from([0, 1])
PADDINGS = ["zeros", "border", "reflection"]


@settings(max_examples=2 * settings.default.max_examples)
@given(
    generators,
    st.data(),
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(PADDINGS),
    flags,
    float_types,
)
def test_grid_sample(generator, data, mode, padding, align_corners, dtype):
    count = 2 if mode == "cubic" else data.draw(st.integers(2, 3))
    shape = data.draw(sizes(2, high=3)) + data.draw(
        sizes(count, 1 + (padding == "reflection" and align_corners))
    )
    x = generator.normal(size=shape).astype(dtype)
    grid = generator.uniform(-1, 1, (shape[0], *data.draw(sizes(count, high=4)), count))
    grid = (grid * data.draw(st.sampled_from([1, 1.5, 6]))).astype(dtype)
    # On a pixel's very centre a NaN beside it has a weight of 0, and which side that is can differ.
    if data.draw(st.booleans()) and dtype is np.float32:
        x = sprinkled(generator, x)
    else:
        grid = sprinkled(generator, grid, [-1, -0.5, 0, 0.5, 1], 0.3)
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    assert_same(*single("GridSample", {"x": x, "grid": grid}, 20, **attributes))


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("padding", PADDINGS)
def test_wild_coordinates_never_read_outside_the_image(mode, padding):
    wild = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e10, -1e10, 1e4, -1e4])
    grid = np.stack(np.meshgrid(wild, wild), axis=-1)[None]
    x = np.full((1, 2, 3, 4), 5, np.float32)
    (y,) = rewritten(*single("GridSample", {"x": x, "grid": grid}, mode=mode, padding_mode=padding))
    np.testing.assert_allclose(y, 0 if padding == "zeros" else 5, rtol=1e-5)


@given(generators, st.integers(4, 5).flatmap(lambda rank: sizes(rank, 2)), flags, float_types)
def test_affine_grid(generator, size, align_corners, dtype):
    theta = generator.normal(size=(size[0], len(size) - 2, len(size) - 1)).astype(dtype)
    inputs = {"theta": sprinkled(generator, theta, [np.nan]), "SIZE": np.array(size)}
    assert_same(*single("AffineGrid", inputs, 20, align_corners=align_corners))


@given(
    generators,
    st.data(),
    st.sampled_from(["avg", "avg", "max"]),
    st.integers(0, 3),
    st.sampled_from([None, "half_pixel", "output_half_pixel"]),
    float_types,
)
def test_roi_align(generator, data, mode, ratio, transform, dtype):
    shape = data.draw(sizes(2, high=3)) + data.draw(sizes(2, high=9))
    scale, boxes = data.draw(st.sampled_from([1.0, 0.25])), data.draw(st.integers(1, 4))
    corners = generator.uniform(-3, 10, (boxes, 2))
    extents = generator.uniform(-1, data.draw(st.sampled_from([2, 9, 60])), (boxes, 2))
    x = generator.normal(size=shape).astype(dtype)
    inputs = {
        "x": x,
        "boxes": (np.hstack([corners - extents / 2, corners + extents / 2]) / scale).astype(dtype),
        "images": generator.integers(0, shape[0], boxes),
    }
    height, width = data.draw(sizes(2, high=4))
    attributes = {
        "output_height": height,
        "output_width": width,
        "spatial_scale": scale,
        "sampling_ratio": ratio,
    }
    opset = 16 if transform else 13
    case = single(
        "RoiAlign", inputs, opset, mode=mode, coordinate_transformation_mode=transform, **attributes
    )
    assert_same(*case, cheap=data.draw(st.booleans()))


@pytest.mark.parametrize("ratio", [0, 2])
def test_wild_boxes_never_read_outside_the_image(ratio):
    boxes = np.float32([[np.nan] * 4, [-np.inf, 0, np.inf, 3], [1e30, 1e30, 2e30, 2e30], [1, 1, 3, 3]])
    inputs = {"x": np.ones((1, 1, 5, 5), np.float32), "boxes": boxes, "images": np.zeros(4, np.int64)}
    (y,) = rewritten(*single("RoiAlign", inputs, sampling_ratio=ratio))
    np.testing.assert_allclose(y.ravel()[2:], [0, 1], atol=1e-6)


def test_many_boxes_go_through_the_matrices_in_chunks():
    generator = np.random.default_rng(0)
    corners = generator.uniform(0, 30, (300, 2))
    inputs = {
        "x": generator.normal(size=(2, 64, 50, 50)).astype(np.float32),
        "boxes": np.hstack([corners, corners + generator.uniform(1, 25, (300, 2))]).astype(np.float32),
        "images": generator.integers(0, 2, 300),
    }
    assert_same(*single("RoiAlign", inputs, output_height=7, output_width=7))


def test_a_form_that_would_blow_up_memory_is_left():
    inputs = {
        "x": np.ones((1, 64, 50, 50), np.float32),
        "boxes": np.ones((99, 4), np.float32),
        "images": np.zeros(99, np.int64),
    }
    model, _ = single("RoiAlign", inputs, mode="max", output_height=7, output_width=7)
    assert "needs a tensor of" in why_left(model)
