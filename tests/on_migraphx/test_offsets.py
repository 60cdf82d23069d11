"""A mean that a model subtracts from its input, which MIGraphX's GPU compiler moves behind the next step."""

import numpy as np
import pytest

import convert
from tests.amd.oracle import Oracle
from tests.amd.real_migraphx import TARGET
from tests.models import normal, run_plainly, save
from tests.on_migraphx.test_faults import IMAGE, MATRIX, graph, mended
from tests.on_migraphx.test_graph_passes import assert_left_alone, assert_shown_by_the_samples

PRESSURE = np.float32(101_325)
LATITUDE, SPREADS = np.float32([48.85, 0, 0, 0, 0, 0]), np.float32([0.001, 9, 9, 9, 9, 9])


def centred(inputs, nodes, **constants):
    return graph(inputs, f"s = Sub(x, mean)  {nodes}", offset=PRESSURE, mean=PRESSURE, **constants)


BY_STRUCTURE = {
    "a deviation": centred(MATRIX, "y = Div(s, w)", w=np.float32(3)),
    "a factor behind a Transpose": centred(MATRIX, "t = Transpose(s)  y = Mul(w, t)", w=normal(4)),
    "a product": centred(MATRIX, "y = MatMul(s, w)", w=normal(6, 3)),
    "a product from the left": centred(MATRIX, "y = MatMul(w, s)", w=normal(3, 4)),
    "a linear layer": centred(MATRIX, "y = Gemm<transB=1>(s, w, c)", w=normal(3, 6), c=normal(3)),
    "a convolution": centred(IMAGE, "y = Conv<pads=[1,1,1,1]>(s, w)", w=normal(4, 2, 3, 3)),
    "a factor that meets its offset only behind a Transpose": graph(
        "float[2,2] x",
        "s = Sub(x, mean)  t = Transpose(s)  y = Div(t, w)",
        scale=np.float32([[1, 0.001], [1, 1]]),
        offset=np.float32([[0, 48.85], [0, 0]]),
        mean=np.float32([[0, 48.85], [0, 0]]),
        w=np.float32([[9, 9], [0.001, 9]]),
    ),
    "one narrow feature among wide ones": graph(
        MATRIX,
        "s = Sub(x, mean)  y = Div(s, w)",
        scale=SPREADS,
        offset=LATITUDE,
        mean=LATITUDE,
        w=SPREADS,
    ),
}
MEAN_IMAGE = PRESSURE + normal(90, 80, seed=5)
BY_SAMPLES = {
    "an offset that is stored among the weights": graph(
        "float[90,80] x", "s = Sub(x, k)  y = HardSigmoid(s)", offset=MEAN_IMAGE, k=MEAN_IMAGE
    ),
    "a small factor": centred(MATRIX, "y = Mul(s, w)", w=np.float32(1e-3)),
    "a second offset": centred(MATRIX, "t = Add(s, w)  y = Relu(t)", w=normal(6)),
    "an activation with a factor": centred(MATRIX, "y = HardSigmoid(s)"),
    "a batch normalisation": centred(
        IMAGE, "y = BatchNormalization(s, w, w, w, v)", w=normal(2), v=normal(2) ** 2
    ),
    "ratios near 1": graph(
        MATRIX, "s = Add(k, x)  y = MatMul(s, w)", scale=1e-4, offset=1, k=np.float32(-1), w=normal(6, 3)
    ),
}
HARMLESS = {
    "pixels": graph(
        IMAGE,
        "s = Sub(x, mean)  y = Conv(s, w)",
        scale=58,
        offset=124,
        mean=np.float32(124),
        w=normal(4, 2, 3, 3) / 4,
    ),
    "positions on a grid": graph(MATRIX, "s = Add(x, k)  y = Mul(s, w)", k=np.float32(159), w=np.float32(8)),
    "a constant minuend": graph(
        MATRIX, "s = Sub(k, x)  y = Mul(s, w)", offset=PRESSURE, k=PRESSURE, w=normal(6)
    ),
    "an activation without a factor": centred(MATRIX, "y = Relu(s)"),
}


@pytest.mark.parametrize("name", BY_STRUCTURE)
def test_a_large_offset_is_kept_in_place_even_if_the_samples_are_far_from_it(tmp_path, fault_of, name):
    model, feed = BY_STRUCTURE[name]
    assert fault_of(model, model, feed).step == "passes"
    audit = convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET)
    assert [each.code for each in audit.warnings] == ["may-be-miscompiled"]
    for sample in (feed, {"x": normal(*feed["x"].shape)}):
        result = mended(tmp_path, model, sample)
        assert result.passed and not result.audit.warnings and fault_of(result.model, model, feed) is None


@pytest.mark.parametrize("name", BY_SAMPLES)
def test_an_offset_that_cancels_on_the_samples_is_kept_in_place(tmp_path, fault_of, name):
    model, feed = BY_SAMPLES[name]
    assert_shown_by_the_samples(tmp_path, fault_of, model, feed)


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_offset_is_left_alone(tmp_path, fault_of, name):
    model, feed = HARMLESS[name]
    assert_left_alone(tmp_path, fault_of, model, feed)
    result = mended(tmp_path, model, feed)
    assert result.passed and not result.manifest["rewrites"]


def test_a_product_of_a_small_difference_does_not_overflow_in_fp16(tmp_path):
    mean, weights = np.float32(400), np.abs(normal(64, 3)) + 4
    model, feed = graph(
        "float[4,64] x", "s = Sub(x, k)  y = MatMul(s, w)", scale=40, offset=mean, k=mean, w=weights
    )
    feed = {"x": feed["x"].round()}  # the reference kernels would cut the fractions off
    plain = mended(tmp_path, model, feed, fp16=True, rewrite=False, output=tmp_path / "plain")
    result = mended(tmp_path, model, feed, fp16=True)
    oracle, expected = Oracle(), [run_plainly(model, feed)]
    faults = [oracle.fault(each.model, [feed], expected, 2e-2) for each in (plain, result)]
    oracle.close()
    assert faults[0].step == "passes" and plain.audit.warnings
    assert (result.passed, result.precision, faults[1]) == (True, "fp16", None)
