"""Each part of an output has its own scale, and a small part that is sound still passes."""

import numpy as np
import pytest

from convert.parity.channels import worst_channel
from convert.parity.masks import mask_level
from tests.models import build, compare, normal, optimize

WEIGHTS = normal(16, 12, scale=0.25)


def dense(tail, outputs="float[1,12] y", w=WEIGHTS, **constants):
    return build(f"g (float[1,16] x) => ({outputs}) {{ l = MatMul(x, w)  {tail} }}", w=w, **constants)


def in_half(tail):
    return f"{tail}  h = Cast<to=10>(s)  y = Cast<to=1>(h)"


def codes(parity):
    return [failure.code for failure in parity.failures]


@pytest.mark.parametrize("samples", [1, 4])
@pytest.mark.parametrize("factor", [0, 0.8])
def test_scores_beside_boxes_in_one_flat_vector(tmp_path, samples, factor):
    text, sizes = "p = Sigmoid(l)  s = Mul(p, k)", np.float32([640] * 4 + [1] * 8)
    wrong = dense(in_half(text), k=sizes * np.float32([1] * 4 + [factor] * 8))
    right, feed = dense(f"{text}  y = Identity(s)", k=sizes), {"x": normal(samples, 1, 16)}
    (failure,) = compare(tmp_path, wrong, right, feed).failures
    assert (failure.code, "of axis 1" in failure.detail) == ("channel-over-tolerance", True)
    assert compare(tmp_path, dense(in_half(text), k=sizes), right, feed).passed


HEALTHY = {
    "a channel of tiny weights": dense("y = Identity(l)", w=WEIGHTS * np.float32([1e-7, 1e-4, 0] + [1] * 9)),
    "a sharp softmax": dense("s = Mul(l, k)  y = Softmax(s)", k=12.0),
    "a sharp log-softmax": dense("s = Mul(l, k)  y = LogSoftmax(s)", k=40.0),
    "nearly dead units": dense("s = Sub(l, k)  y = Relu(s)", k=np.linspace(0, 2, 12, dtype=np.float32)),
    "a sum that cancels": dense(
        "m = ReduceMean(l)  c = Sub(l, m)  t = ReduceSum(c)  y = Concat<axis=1>(l, t)", "float[1,13] y"
    ),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_small_values_that_are_sound_pass_wholly_in_fp16(tmp_path, name):
    assert optimize(tmp_path, HEALTHY[name], {"x": normal(8, 1, 16)}, fp16_mode="plain").passed


@pytest.mark.parametrize("count", [1, 2, 4, 16, 200])
def test_a_channel_that_is_small_by_chance_raises_no_alarm(count):
    generator = np.random.default_rng(count)
    for channels in [10, 1000] * 20:
        want = generator.normal(size=(count, 1, channels)) + generator.normal(size=channels)
        got = want + generator.normal(size=want.shape) * 3e-3
        assert worst_channel(list(got), list(want), 2e-2).error < 2e-2


@pytest.mark.parametrize("low", [-1e9, -65504.0, -1e4, -1000.0, 1e9])
@pytest.mark.parametrize("how", ["Where(legal, l, low)", "Add(l, bias)"])
def test_a_mask_hides_nothing_and_fails_nothing(tmp_path, low, how):
    legal = np.arange(12)[None] % 3 > 0
    constants = {"legal": legal, "low": low, "bias": np.float32(low) * ~legal}
    right, wrong = (dense(f"y = {how}", w=WEIGHTS * np.float32(k), **constants) for k in (1, 1.05))
    assert codes(compare(tmp_path, wrong, right, tolerance=2e-2)) == ["over-tolerance"]
    assert optimize(tmp_path, right, fp16=True).passed


def test_a_mask_in_another_place_is_a_fault(tmp_path):
    pair = (dense("y = Where(legal, l, low)", legal=np.arange(12)[None] > k, low=-1e9) for k in (0, 1))
    assert codes(compare(tmp_path, *pair)) == ["non-finite"]


@pytest.mark.parametrize("values", [[640, 320, 0.5], [-300, -120, -1e-3], [-3, 2], [-1e9, -1e9]])
def test_large_values_are_not_taken_for_a_mask(values):
    assert mask_level([np.float32(values)]) == np.inf


def test_nan_in_the_same_places_is_agreement(tmp_path):
    def model(threshold):
        return dense(
            "p = Greater(x, t)  y = Where(p, x, none)", "float[1,16] y", t=threshold, none=np.float32("nan")
        )

    same = compare(tmp_path, model(0.0), model(0.0))
    assert same.passed and any("NaN values" in note for note in same.notes)
    assert codes(compare(tmp_path, model(0.5), model(0.0))) == ["non-finite"]


def test_a_constant_beside_a_real_output_passes_with_a_note(tmp_path):
    model = dense("y = Softmax(l)  total = ReduceSum(y)", "float[1,12] y, float[1,1] total")
    parity = compare(tmp_path, model, model)
    assert parity.passed and any("total is the same on every sample" in note for note in parity.notes)
    dead = dense("y = Softmax(l)  z = Mul(l, k)", "float[1,12] y, float[1,12] z", k=0.0)
    assert codes(compare(tmp_path, dead, dead)) == ["uninformative"]


IDLE_HALVES = {
    "an unused tensor": ("y = Identity(l)", "float[1,12] y"),
    "a dead branch": ("h = Cast<to=10>(l)  y = Identity(l)", "float[1,12] y"),
    "a constant": ("c = Cast<to=1>(half)  y = Add(l, c)", "float[1,12] y"),
    "a shape": ("h = Cast<to=10>(l)  s = Shape(h)  y = Reshape(l, s)", "float[1,12] y"),
    "another output": (
        "y = Identity(l)  h = Cast<to=10>(x)  z = Cast<to=1>(h)",
        "float[1,12] y, float[1,16] z",
    ),
}


@pytest.mark.parametrize("name", IDLE_HALVES)
def test_fp16_that_an_output_does_not_pass_through_loosens_nothing(tmp_path, name):
    tail, outputs = IDLE_HALVES[name]
    wrong = dense(tail, outputs, WEIGHTS * np.float32(1.015), half=np.zeros(12, np.float16))
    parity = compare(tmp_path, wrong, dense(tail, outputs, half=np.zeros(12, np.float16)))
    assert (codes(parity), parity.outputs[0].tolerance) == (["over-tolerance"], 1e-4)


def test_weights_that_are_stored_in_fp16_have_its_limit(tmp_path):
    text = "g (float[1,16] x) => (float[1,12] y) { wide = Cast<to=1>(w)  y = MatMul(x, wide) }"
    parity = compare(tmp_path, build(text, w=WEIGHTS.astype(np.float16)), dense("y = Identity(l)"))
    assert (parity.passed, parity.tolerance) == (True, 2e-2)


def test_a_model_that_stayed_in_fp32_is_not_called_fp16(tmp_path):
    result = optimize(tmp_path, dense("y = Relu(l)"), keep_fp32=["*"])
    assert (result.precision, result.parity.basis, result.parity.tolerance) == ("fp32", "cpu", 1e-4)
