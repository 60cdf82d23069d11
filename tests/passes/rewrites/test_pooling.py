import math

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.passes.rewrites.harness import (
    EDGES,
    assert_same,
    by_the_standard,
    expected,
    float_types,
    generators,
    single,
    sizes,
    sprinkled,
)

flags = st.sampled_from([0, 1])


@st.composite
def pools(draw, dilated=True):
    """An input's shape, and attributes with which every window holds a real element."""
    count = draw(st.integers(1, 3))
    kernel = draw(sizes(count, high=6 if count == 1 else 3))
    dilations = draw(st.none() | sizes(count, high=2)) if dilated else None
    spans = [(length - 1) * step + 1 for length, step in zip(kernel, dilations or [1] * count, strict=True)]
    shape = draw(sizes(2, high=2)) + [span + draw(st.integers(0, 6)) for span in spans]
    attributes = {
        "kernel_shape": kernel,
        "dilations": dilations,
        "strides": draw(st.none() | sizes(count, high=3)),
    }
    # With dilations or a stride beyond the kernel, the runtime's SAME padding departs from the standard.
    plain = not dilations and all(
        s <= k for s, k in zip(attributes["strides"] or kernel, kernel, strict=True)
    )
    if auto_pad := draw(
        st.sampled_from([None, None, "VALID", *(["SAME_UPPER", "SAME_LOWER"] if plain else [])])
    ):
        return shape, attributes | {"auto_pad": auto_pad}
    pads = [draw(st.integers(0, length - 1)) for length in kernel * 2]
    return shape, attributes | {"pads": pads, "ceil_mode": draw(flags)}


@given(
    generators,
    pools(),
    st.sampled_from([1, 2]),
    flags,
    float_types | st.just(np.int8),
    st.sampled_from([12, 22]),
)
def test_max_pool(generator, pool, outputs, storage_order, dtype, opset):
    shape, attributes = pool
    x = generator.integers(-4, 0, shape).astype(dtype)  # ties, and all below a padding of zeros
    x = x if dtype is np.int8 else sprinkled(generator, x, [np.inf])
    assert_same(
        *single("MaxPool", {"x": x}, opset, outputs, storage_order=storage_order, **attributes), tolerance=0
    )


@given(generators)
def test_max_pool_with_indices_passes_over_nan_as_the_runtime_does(generator):
    x = generator.normal(size=(1, 2, 6, 6)).astype(np.float32)
    x[..., 1::2, generator.integers(2) :: 2] = np.nan
    assert_same(*single("MaxPool", {"x": x}, outputs=2, kernel_shape=[2, 2], strides=[2, 2]), tolerance=0)


@given(generators, pools(), flags, float_types)
def test_average_pool(generator, pool, count_include_pad, dtype):
    shape, attributes = pool
    x = sprinkled(generator, generator.normal(size=shape).astype(dtype), share=0.01)
    assert_same(*single("AveragePool", {"x": x}, 22, count_include_pad=count_include_pad, **attributes))


@given(generators, pools(), st.sampled_from([None, 1, 2, 3]), float_types)
def test_lp_pool(generator, pool, p, dtype):
    shape, attributes = pool
    x = sprinkled(generator, generator.normal(size=shape).astype(dtype), share=0.01)
    assert_same(*single("LpPool", {"x": x}, 22, p=p, **attributes))


@given(
    generators,
    st.integers(3, 5).flatmap(sizes),
    st.sampled_from([None, 1, 3]),
    float_types,
    st.sampled_from([11, 17]),
)
def test_global_lp_pool(generator, shape, p, dtype, opset):
    x = sprinkled(generator, generator.normal(size=shape).astype(dtype), share=0.01)
    scale = 300 if p is None else 1  # its square is beyond FP16
    assert_same(*single("GlobalLpPool", {"x": x * dtype(scale)}, opset, p=p))


@given(generators, pools(dilated=False), st.booleans(), float_types)
def test_max_unpool(generator, pool, states_shape, dtype):
    shape, attributes = pool
    attributes = {name: attributes.get(name) for name in ("kernel_shape", "strides", "pads")}
    attributes["strides"] = attributes["strides"] or [1] * (len(shape) - 2)
    x = sprinkled(generator, generator.normal(size=shape).astype(np.float32), [np.inf])
    values, indices = expected(*single("MaxPool", {"x": x}, outputs=2, **attributes))
    if not states_shape:  # some runtimes abort on an index past the inferred size, where others refuse it
        pads = np.reshape(attributes["pads"] or [0] * 2 * len(shape[2:]), (2, -1)).sum(0)
        inferred = (
            (np.array(values.shape[2:]) - 1) * attributes["strides"] + attributes["kernel_shape"] - pads
        )
        assume(indices.max(initial=0) < math.prod(shape[:2]) * inferred.prod())
    inputs = {"x": values.astype(dtype), "i": indices, "SHAPE": np.array(shape) if states_shape else None}
    assert_same(*single("MaxUnpool", inputs, **attributes), tolerance=0)


@given(generators, pools(), float_types)
def test_col2im(generator, pool, dtype):
    (batch, channels, *image), attributes = pool
    assume("auto_pad" not in attributes)
    del attributes["ceil_mode"]
    (pooled,) = expected(*single("MaxPool", {"x": np.zeros((1, 1, *image), np.float32)}, **attributes))
    block = attributes.pop("kernel_shape")
    x = generator.normal(size=(batch, channels * math.prod(block), pooled.size)).astype(dtype)
    inputs = {"x": sprinkled(generator, x, EDGES, 0.01), "IMAGE": np.array(image), "BLOCK": np.array(block)}
    model, feed = single("Col2Im", inputs, 18, **attributes)
    # The runtime misplaces the channels of a dilated block that is not 2-D.
    assert_same(
        model, feed, by_the_standard(model, feed) if len(image) != 2 and attributes["dilations"] else None
    )
