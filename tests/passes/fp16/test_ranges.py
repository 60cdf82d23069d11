import math

import numpy as np
import pytest

from convert.data.samples import Sample
from convert.graph.store import store_model
from convert.passes.fp16.ranges import scan
from convert.runtime.type_inference import with_types
from tests.models import build


def peaks(folder, model, *inputs):
    samples = [Sample("", "user", {"x": np.float32(values)}) for values in inputs]
    return scan(with_types(store_model(model, folder)), samples)[1]


@pytest.mark.parametrize("opset", [11, 17, 21])
def test_the_peak_is_the_largest_magnitude_over_all_samples(tmp_path, opset):
    model = build("g (float[2] x) => (float[2] y) { scaled = Mul(x, k)  y = Relu(scaled) }", opset, k=10.0)
    assert peaks(tmp_path, model, [1, -7], [3, 2]) == {"x": 7, "scaled": 70, "y": 30}


def test_a_tensor_that_is_always_empty_has_no_range(tmp_path):
    model = build("g (float[2] x) => (float[n] y) { big = Greater(x, k)  y = Compress(x, big) }", k=10.0)
    assert peaks(tmp_path, model, [1, 2]) == {"x": 2}
    assert peaks(tmp_path, model, [1, 2], [1, 20]) == {"x": 20, "y": 20}


@pytest.mark.parametrize("factor", [3.0, -3.0, 0.0, np.float32([[[2]]]), np.float32([1, 5])])
def test_a_peak_that_follows_from_another_is_the_real_one(tmp_path, factor):
    text = "g (float[2] x) => (float[] y) { a = Mul(x, k)  b = Div(a, d)  c = Erf(b)  y = Tanh(c) }"
    x = np.float32([0.5, -0.7])
    a = np.abs(x * factor).max()
    expected = {"x": 0.7, "a": a, "b": a / 4, "c": math.erf(a / 4), "y": math.tanh(math.erf(a / 4))}
    assert peaks(tmp_path, build(text, k=factor, d=4.0), x) == pytest.approx(expected, rel=1e-5)
